"""How long a step's record may still arrive in a run. A write that is on its way outlives its worker."""

from __future__ import annotations

from typing import NamedTuple

from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._store import LEASE_GRACE, RunRecord
from crux_cloud._util import current_clock, now_millis


def _longest_delay() -> int:
    """Where time stands still, one function runs at a time, and no write is late."""
    return COMMIT_WINDOW if current_clock().runs_by_itself else 0


def was_just_interrupted(run: RunRecord) -> bool:
    """Return whether a write may yet land from a worker that no longer has the run."""
    return run.interrupted_at is not None and now_millis() < run.interrupted_at + _longest_delay()


class Writers(NamedTuple):
    """The workers that could write to a run when an erasure read it."""

    lease: str
    """This is empty if no worker had the run."""
    done_at: int
    """By then, all their writes have landed."""

    @classmethod
    def of(cls, run: RunRecord) -> Writers | None:
        if not (run.lease or was_just_interrupted(run)):
            return None
        last_sent_at = max(run.lease_until or 0, run.interrupted_at or 0) + LEASE_GRACE
        return cls(run.lease or "", last_sent_at + _longest_delay())

    @classmethod
    def read(cls, text: str) -> Writers:
        lease, _, done_at = text.partition(" ")
        return cls(lease, int(done_at))

    def write(self) -> str:
        return f"{self.lease} {self.done_at}"

    def may_still_write_to(self, run: RunRecord) -> bool:
        return now_millis() <= self.done_at and (run.lease == self.lease or was_just_interrupted(run))

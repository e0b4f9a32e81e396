"""The run item, and the item that holds an input which is too large for it, or is in a newer format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from crux_cloud.values import _clock
from crux_cloud.values._durations import SECOND
from crux_cloud.values._json import digest
from crux_cloud.values._records import LIVE, Status

from ._items import Key, Record, stored_as

# The hosts' clocks may differ by this much, so a lease is respected for this much longer.
LEASE_GRACE = 5 * SECOND


@dataclass(frozen=True, slots=True)
class RunRecord(Record):
    kind: ClassVar[str] = "run"

    id: str = stored_as("id")
    workflow: str = stored_as("workflow")
    status: Status = stored_as("status")
    version: int = stored_as("version", absent=1)
    input: str | None = stored_as("input", absent=None)
    event: str | None = stored_as("event", absent=None)
    """The event that triggered it, which is then its input."""
    candidate: bool = stored_as("candidate", absent=False)
    """A predicate has yet to accept that event."""
    tick: int | None = stored_as("tick", absent=None)
    not_before: int | None = stored_as("not_before", absent=None)
    parent: str | None = stored_as("parent", absent=None)
    parent_position: str = stored_as("parent_position", absent="")
    depth: int = stored_as("depth", absent=0)
    cause: str | None = stored_as("cause", absent=None)
    key_hash: str | None = stored_as("key_hash", absent=None)
    lock: str | None = stored_as("lock", absent=None)
    """The hash of its `key=`, once it holds that."""

    touched: frozenset[int] = stored_as("touched", absent=frozenset())
    """The slots of the steps for which it was woken since the last claim."""
    woken_at: int | None = stored_as("woken_at", absent=None)
    lease: str | None = stored_as("lease", absent=None)
    lease_until: int | None = stored_as("lease_until", absent=None)
    parked_by: str | None = stored_as("parked_by", absent=None)
    """The last lease, if it ended in good order: then `touched` tells all that has changed since."""
    wake_at: int | None = stored_as("wake_at", absent=None)
    open_from: str | None = stored_as("open_from", absent=None)
    """Where its journal has waits or children for the watchdog to check."""
    due_at: int | None = stored_as("due_at", absent=None)
    watchdog: int | None = stored_as("watchdog", absent=None)
    """A copy of `due_at` while that is near. A wake-up then needn't move it."""
    checks: int = stored_as("checks", absent=0)
    resends: int = stored_as("resends", absent=0)
    stalls: int = stored_as("stalls", absent=0)
    stalled_since: int | None = stored_as("stalled_since", absent=None)
    stall_mark: int = stored_as("stall_mark", absent=0)
    stall_reason: str | None = stored_as("stall_reason", absent=None)
    epoch: int = stored_as("epoch", absent=0)
    """How often it was retried."""

    ended: str | None = stored_as("ended", absent=None)
    output: str | None = stored_as("output", absent=None)
    error: str | None = stored_as("error", absent=None)
    failed_at: str | None = stored_as("failed_at", absent=None)
    """The position of the step whose failure ended it."""
    closing: str | None = stored_as("closing", absent=None)
    """Set on a run that has ended but may still have waiters or children."""
    expiring: bool = stored_as("expiring", absent=False)
    """Retention has begun to remove it."""

    @property
    def key(self) -> Key:
        return run_key(self.id)

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def created_at(self) -> int:
        return _clock.time_of(self.id)

    @property
    def is_fresh(self) -> bool:
        """No worker has had it, so it has no steps: every way out of a claim leaves one of these."""
        return not (self.lease or self.parked_by or self.stalls or self.epoch)

    def leased(self, now: int) -> bool:
        return self.lease_until is not None and self.lease_until + LEASE_GRACE >= now

    def needs_worker_since(self, now: int) -> int | None:
        """None if it is parked, has a worker, or is finished."""
        if self.due_at is None or self.leased(now):
            return None
        if self.status == "waiting":
            return self.wake_at if self.wake_at is not None and self.wake_at <= now else None
        return _clock.time_of(self.ended) if self.ended else self.lease_until or self.woken_at or self.created_at

    @staticmethod
    def derive_id(event_id: str, purpose: str) -> str:
        """The id of a run that an event causes: whoever creates it arrives at the same one."""
        return event_id[:16] + digest([event_id, purpose])[:16]


@dataclass(frozen=True, slots=True)
class InputRecord(Record):
    kind: ClassVar[str] = "input"

    run: str = stored_as("run")
    input: str = stored_as("input")
    exact: bool = stored_as("exact", absent=False)
    """It has types that JSON lacks."""

    @property
    def format_version(self) -> int:
        return 2 if self.exact else 1

    @property
    def key(self) -> Key:
        return input_key(self.run)


def run_key(run_id: str) -> Key:
    return (f"run#{run_id}", "run")


def input_key(run_id: str) -> Key:
    return (f"run#{run_id}", "input")

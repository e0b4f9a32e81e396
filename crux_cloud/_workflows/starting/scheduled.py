"""What a run gets from the schedule that starts it."""

from __future__ import annotations

from typing import NamedTuple

from crux_cloud._store import RunRecord, copy_with
from crux_cloud._util import id_bound, new_token


class Scheduled(NamedTuple):
    put_at: str | None
    """The schedule was put at this stamp. One of `cron=` has none."""
    early_for: tuple[int, int] | None
    """If the run is stored before its tick, this is that tick and the one after it."""


def as_scheduled(run: RunRecord, scheduled: Scheduled) -> RunRecord:
    """Mark a new run as a schedule's. An early one counts as created at its tick, and needs no worker until then."""
    run = copy_with(run, schedule_put_at=scheduled.put_at)
    if not scheduled.early_for:
        return run
    tick, next_tick = scheduled.early_for
    id_ = f"{id_bound(tick)}0000{new_token()[:16]}"
    return copy_with(run, id=id_, status="waiting", wake_at=tick, superseded_at=next_tick)

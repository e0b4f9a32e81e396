"""What a run gets from the schedule that starts it, and what a run that was stored early still needs of it."""

from __future__ import annotations

from typing import NamedTuple

from crux_cloud._observer import ScheduleFailed, tell
from crux_cloud._store import RunRecord, ScheduleRecord, Store, copy_with
from crux_cloud._util import id_bound, new_token, now_millis


class Scheduled(NamedTuple):
    schedule: ScheduleRecord
    """It has moved past the run's tick."""
    is_early: bool
    """The run is stored before that tick."""


def as_scheduled(run: RunRecord, scheduled: Scheduled) -> RunRecord:
    """Mark a new run as a schedule's. An early one counts as created at its tick, and needs no worker until then."""
    schedule = scheduled.schedule
    run = copy_with(run, schedule_put_at=schedule.put_at or None)
    if not scheduled.is_early:
        return run
    tick = schedule.spent_until
    id_ = f"{id_bound(tick)}0000{new_token()[:16]}"
    return copy_with(run, id=id_, status="waiting", wake_at=tick, superseded_at=schedule.due_at, early_for=schedule.id)


def is_superseded(store: Store, run: RunRecord) -> bool:
    """Return whether an early run has had no worker until the sweeper was late for the next tick, as in an outage.

    The sweeper then starts the latest tick, whose run isn't early and so is never skipped. A backlog of the workers
    alone skips nothing.
    """
    now = now_millis()
    has_had_a_worker = run.queue_state or run.stalls
    if not run.early_for or not run.superseded_at or now < run.superseded_at or has_had_a_worker:
        return False
    schedule = store.schedules.get(run.early_for)
    if schedule is None or schedule.is_deleted:
        return False
    return schedule.due_at <= now or schedule.started_tick >= run.superseded_at


def report_to_schedule(store: Store, run: RunRecord, problem: str) -> None:
    """Note on its schedule what has gone wrong since an early run was stored."""
    read = store.schedules.get(run.early_for) if run.early_for else None
    if read and read.early_run == run.id and read.workflow == run.workflow and read.problem != problem:
        schedule = copy_with(read, problem=problem)
        if store.commit_if(*store.schedules.replace(read, schedule)):
            tell(ScheduleFailed(schedule))

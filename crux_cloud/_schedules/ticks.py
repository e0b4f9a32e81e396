"""The due check of schedules, which starts a run for each tick that has come.

More ticks may fall on one minute than the table can store runs in a minute. The sweeper then has their runs stored
*early*, as runs that wait for a timer. Until its tick such a run isn't listed, and a change to its schedule withdraws
it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from crux_cloud._codec import decode_input
from crux_cloud._errors import ConfigError, StoreError
from crux_cloud._events import NewRun, Origin
from crux_cloud._observer import ScheduleFailed, ScheduleUnreadable, tell
from crux_cloud._store import RunRecord, ScheduleRecord, Store, Write, copy_with
from crux_cloud._user_code import try_briefly
from crux_cloud._util import HOUR, in_parallel, now_millis, to_datetime
from crux_cloud._workflows import Cron, Definition, Scheduled, Workflows, key_of, lacks_own_tags, new_run

from .declared import is_as_declared, lock_of_ticks, note_in_lock, spent_by_lock
from .problems import Problem


def check_due_schedules(workflows: Workflows, ids: Sequence[str], early_by: int = 0) -> None:
    """Start the runs of the ticks that have come, and store those of the ticks that come within `early_by`.

    This is safe to repeat. A schedule that meets a fault holds up no other, and the fault is raised at the end.
    """
    found, unreadable = workflows.bus.store.schedules.get_readable(ids)
    for id_ in unreadable:
        tell(ScheduleUnreadable(id_))
    in_parallel(partial(_check, workflows, early_by), found)


def _check(workflows: Workflows, early_by: int, read: ScheduleRecord) -> None:
    store = workflows.bus.store
    now = now_millis()
    # It has one early run at most. The schedules of `cron=` are few, and a deploy must be free to change them.
    may_be_early = not (read.is_deleted or read.is_declared or read.early_tick(after=now))
    if read.due_at > now + (early_by if may_be_early else 0):  # The index may lag.
        return
    if read.is_deleted:
        store.commit_if(*store.schedules.remove(read))
        return
    if read.is_declared and not is_as_declared(workflows, read):  # A deploy is under way.
        return
    try:
        cron = Cron(read.cron, read.timezone)
    except ConfigError:  # Whoever put it knew a zone that this function doesn't.
        _commit(store, read, copy_with(read, due_at=now + HOUR, problem=Problem.INVALID_CRON), [])
        return
    try:
        _tick(workflows, read, cron, now)
    except StoreError:
        current = store.schedules.get(read.id)
        if current and current.revision == read.revision:  # Otherwise a `put` may have removed its input meanwhile.
            raise


def _tick(workflows: Workflows, read: ScheduleRecord, cron: Cron, now: int) -> None:
    """Start the run of the latest tick that has come, or else of the next, and move the schedule past that tick."""
    store = workflows.bus.store
    lock = lock_of_ticks(store, read.workflow) if read.is_declared else None
    spent_until = spent_by_lock(lock, cron) if lock else read.spent_until
    is_early = read.due_at > now
    tick = read.due_at if is_early else cron.latest_tick(spent_until, now)
    definition = workflows.definitions.get(read.workflow)
    can_start = definition is not None and not definition.bundling
    if is_early and not can_start:  # A deploy may yet mend that in time.
        return
    if is_early and tick != cron.next_tick(spent_until):  # The zone's rules have changed, or the zone was unknown.
        return

    spent_until = tick or spent_until
    schedule = copy_with(read, spent_until=spent_until, due_at=cron.next_tick(spent_until))
    run = None
    if tick and definition and can_start:
        schedule, run = _with_run(store, schedule, definition, tick, is_early=is_early)
    elif tick:
        schedule = copy_with(schedule, problem=Problem.INVALID_WORKFLOW if definition else Problem.UNKNOWN_WORKFLOW)
    writes = list(run.writes) if run else []
    if lock:
        writes.append(note_in_lock(store, lock, schedule, cron))
    is_stored = _commit(store, read, schedule, writes)
    if run and not is_stored and store.values.in_s3(run.record.input) and not store.runs.get(run.record.id):
        store.values.discard(run.record.input)


def _with_run(
    store: Store, schedule: ScheduleRecord, definition: Definition, tick: int, *, is_early: bool
) -> tuple[ScheduleRecord, NewRun]:
    """Build the tick's run, and return it with the schedule as that leaves it.

    The run is started even if it is bound to fail, since it can then be retried once the code is mended.
    """
    text = store.values.read(schedule.input) if schedule.input else None
    run = new_run(
        store,
        definition,
        Origin(schedule.cause, confinement=schedule.confinement),
        input_text=text,
        tick=None if text else tick,
        given_tags=schedule.tags_given,
        scheduled=Scheduled(schedule, is_early),
    )
    record = run.record
    if is_early:
        schedule = copy_with(schedule, last_run=schedule.early_run or schedule.last_run, early_run=record.id)
    else:
        schedule = copy_with(schedule, last_run=record.id, early_run=None, started_tick=tick)
    if text and record.has_own_tags:  # A deploy may have changed the workflow's `tags=`.
        schedule = copy_with(schedule, tags_text=record.tags_text, has_own_tags=True)
    return copy_with(schedule, problem=_problem_with(definition, record, text, tick)), run


def _problem_with(definition: Definition, run: RunRecord, text: str | None, tick: int) -> str | None:
    read_input = partial(decode_input, text) if text else partial(to_datetime, tick)
    if text and not try_briefly(lambda: definition.typed_input(read_input())):
        return Problem.INVALID_INPUT
    if lacks_own_tags(run, definition):
        return Problem.INVALID_TAGS
    if definition.key and run.key_shown is None and not try_briefly(lambda: key_of(definition, read_input())):
        return Problem.INVALID_KEY
    return None


def _commit(store: Store, read: ScheduleRecord, schedule: ScheduleRecord, writes: Sequence[Write]) -> bool:
    is_stored = store.commit_if(*store.schedules.replace(read, schedule), *writes)
    if is_stored and schedule.problem:
        tell(ScheduleFailed(schedule))
    return is_stored

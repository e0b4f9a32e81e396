"""The schedules of `cron=`, which every sweep brings in line with the deployed code.

Release 0.2 has no schedules' items, and keeps a workflow's last tick in a lock. Each write to such a schedule takes
that lock too, and goes by it. So neither an upgrade nor a rollback loses or repeats a tick.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from crux_cloud._store import LockRecord, ScheduleRecord, Store, Write, copy_with
from crux_cloud._util import RESERVED, in_parallel, now_millis
from crux_cloud._workflows import Cron, Workflows

ID_PREFIX = f"{RESERVED}cron."


def follow_the_code(workflows: Workflows, check_due: Callable[[Sequence[str]], None]) -> None:
    """Add, change and remove the schedules of `cron=`.

    One that is added with a tick that has come is given to `check_due`, since the index may not show it in time.
    """
    store = workflows.bus.store
    stored_ids = list(store.schedules.declared())
    readable, unreadable = store.schedules.get_readable(stored_ids)
    stored = {schedule.id: schedule for schedule in readable}

    def follow(id_: str) -> None:
        if _follow(workflows, id_, stored.get(id_)):
            check_due([id_])

    ids = {*stored_ids, *(ID_PREFIX + name for name in workflows.schedules)}
    in_parallel(follow, sorted(ids.difference(unreadable)))


def _follow(workflows: Workflows, id_: str, read: ScheduleRecord | None) -> bool:
    """Bring one schedule in line with the code. Return whether that has left it with a tick that has come."""
    store = workflows.bus.store
    name = id_.removeprefix(ID_PREFIX)
    cron = workflows.schedules.get(name)
    if cron is None:
        if read:
            store.commit_if(*store.schedules.remove(read), store.locks.forget(_lock_name(name)))
        return False
    lock = lock_of_ticks(store, name)
    if read and is_as_declared(workflows, read) and lock.cursor == cron.identity:
        return False
    spent_until = spent_by_lock(lock, cron)
    schedule = ScheduleRecord(id_, cron.next_tick(spent_until), spent_until, workflow=name, is_declared=True)
    schedule = copy_with(schedule, cron=cron.expression, timezone=cron.timezone, last_run=lock.run)
    is_stored = store.commit_if(*store.schedules.replace(read, schedule), note_in_lock(store, lock, schedule, cron))
    return is_stored and schedule.due_at <= now_millis()


def is_as_declared(workflows: Workflows, schedule: ScheduleRecord) -> bool:
    cron = workflows.schedules.get(schedule.workflow)
    return cron is not None and (cron.expression, cron.timezone) == (schedule.cron, schedule.timezone)


def _lock_name(workflow: str) -> str:
    return f"cron#{workflow}"


def lock_of_ticks(store: Store, workflow: str) -> LockRecord:
    return store.locks.get(_lock_name(workflow))


def spent_by_lock(lock: LockRecord, cron: Cron) -> int:
    """Return the time up to which no tick gets a run any more. New times count only from now."""
    if lock.tick is not None and lock.cursor == cron.identity:
        return lock.tick
    return max(lock.tick or 0, now_millis())


def note_in_lock(store: Store, lock: LockRecord, schedule: ScheduleRecord, cron: Cron) -> Write:
    return store.locks.take(lock, schedule.last_run, schedule.spent_until, cron.identity)

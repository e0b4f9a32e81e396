"""`cron=`: one run a tick."""

from __future__ import annotations

from crux_cloud._events import Origin
from crux_cloud._store import Store
from crux_cloud._util import now_millis
from crux_cloud._workflows import Definition, Schedule, new_run


def start_due_tick(store: Store, definition: Definition, schedule: Schedule) -> None:
    """Start the latest tick that has come since the last one. A schedule begins when it is new or changed."""
    lock = store.locks.get(f"cron#{definition.name}")
    now = now_millis()
    if lock.tick is None or lock.cursor != schedule.identity:
        store.commit_if(store.locks.take(lock, None, now, schedule.identity))
        return
    latest = None
    for tick in schedule.ticks_after(lock.tick):
        if tick > now:
            break
        latest = tick
    if latest is not None:
        run = new_run(store, definition, Origin(), tick=latest)
        store.commit_if(store.locks.take(lock, run.record.id, latest, schedule.identity), *run.writes)

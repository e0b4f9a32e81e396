"""Every minute: long timers, and runs whose record, message or worker was lost."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from itertools import islice

from crux_cloud.events._settling import Settling
from crux_cloud.store import WATCHDOG, Queue, RunRecord, Store
from crux_cloud.values import _clock, _parallel
from crux_cloud.values._durations import DAY, HOUR, MINUTE, SECOND
from crux_cloud.values._errors import StoreError
from crux_cloud.values._safeguards import SWITCHED_OFF, Safeguard

from ._cron import start_due_tick
from ._dispatch import message_for
from ._engine import Engine
from ._retention import apply_retention

logger = logging.getLogger("crux_cloud")

# A minute between sweeps, and half as much again for one that starts late.
LOOK_AHEAD = 90 * SECOND
OVERDUE = 2 * MINUTE
_BATCH = 100
_TIME_TO_STOP = 10 * SECOND


def sweep(engine: Engine, queue: Queue, time_left: Callable[[], int], retention: int = 0) -> int:
    """Returns how many runs it found overdue."""
    store, late = engine.bus.store, 0
    store.table.calibrate()
    store.catalog.note("workflows", engine.workflows)
    for name, schedule in engine.schedules.items():
        start_due_tick(store, name, engine.workflows[name].version, schedule)
    due = store.runs.due(_clock.now() + LOOK_AHEAD)
    while time_left() > _TIME_TO_STOP and (batch := dict(islice(due, _BATCH))):
        store.catalog.note("workflows", batch.values())
        now = _clock.now()
        # The index may lag, so only the items themselves are believed.
        runs = [run for run in store.runs.get_many(batch) if run.due_at is not None]
        overdue = [run for run in runs if _is_due(run, now) and _needs_worker(run, now)]
        timers = [run for run in runs if _timer_is_near(run, now)]
        # Sent before anything is postponed: a crash in between then repeats a message rather than losing one.
        queue.send(map(message_for, overdue))
        queue.send_in_parallel([message_for(run, run.wake_at) for run in timers])
        _parallel.each(partial(_postpone, store, now), [run for run in runs if _is_due(run, now)])
        late += sum((run.needs_worker_since(now) or now) < now - OVERDUE for run in overdue)
    if retention:
        apply_retention(store, retention, lambda: time_left() > _TIME_TO_STOP)
    return late


def _is_due(run: RunRecord, now: int) -> bool:
    return run.due_at is not None and run.due_at <= now


def _needs_worker(run: RunRecord, now: int) -> bool:
    return run.needs_worker_since(now) is not None and Safeguard.WATCHDOG not in SWITCHED_OFF


def _timer_is_near(run: RunRecord, now: int) -> bool:
    if run.status != "waiting" or run.wake_at is None or not now < run.wake_at <= now + LOOK_AHEAD:
        return False
    # Otherwise the timer was a short one, and the relay has sent its message.
    return run.wake_at == run.due_at or _is_due(run, now)


def _postpone(store: Store, now: int, run: RunRecord) -> None:
    try:
        if run.leased(now):
            write = store.runs.postpone(run, (run.lease_until or now) + MINUTE)
        elif _needs_worker(run, now):
            # Sending every minute would turn a backlog of hours into one that never clears.
            write = store.runs.postpone(run, now + min(2 * HOUR * (run.resends + 1), 6 * HOUR), resends=run.resends + 1)
        else:
            _check_waits(store, run)
            watchdog = now + min(WATCHDOG * 4 ** min(run.checks + 1, 10), 30 * DAY)
            timer = run.wake_at or watchdog
            write = store.runs.postpone(run, min(timer, watchdog) if run.open_from else timer, checks=run.checks + 1)
        store.table.commit_if(write)
    except StoreError as error:
        # It stays due for the next sweep, and must not hold up the others.
        logger.warning("A run could not be swept: %s", error, extra={"run_id": run.id})
        if not error.transient:
            raise


def _check_waits(store: Store, run: RunRecord) -> None:
    """Do what settling would have done, in case its stream records were lost."""
    if run.open_from is None:
        return
    records = [record for record in store.steps.read(run.id, run.open_from) if not record.finished]
    waiters = store.channels.current(waiter for record in records for waiter in record.waiters())
    Settling(store).waiters(waiters, with_log=True)
    positions = {record.child: record.position for record in records if record.child}
    if ended := [positions[child.id] for child in store.runs.get_many(positions) if not child.live]:
        store.table.commit_if(store.runs.wake(run.id, ended))

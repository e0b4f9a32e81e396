"""Every minute: long timers, and runs whose record, message or worker was lost."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice

from crux_cloud._errors import StoreError
from crux_cloud._events import Reconciler
from crux_cloud._observer import SweepEnded, SweepFailed, tell
from crux_cloud._services import Queue
from crux_cloud._store import WATCHDOG, RunRecord, Store, Write
from crux_cloud._util import DAY, HOUR, MINUTE, SECOND, SWITCHED_OFF, Backoff, Safeguard, in_parallel, now_millis
from crux_cloud._workflows import Workflows

from .cron import start_due_tick
from .messages import message_for
from .retention import apply_retention

# A minute between sweeps, and half as much again for one that starts late.
LOOK_AHEAD = 90 * SECOND
OVERDUE = 2 * MINUTE
_BATCH = 100
# Sending every minute would turn a backlog of hours into one that never clears.
_BETWEEN_RESENDS = Backoff(first=2 * HOUR, longest=6 * HOUR)
_BETWEEN_CHECKS = Backoff(first=4 * WATCHDOG, longest=30 * DAY, factor=4)
_TIME_TO_STOP = 10 * SECOND


def sweep(workflows: Workflows, queue: Queue, time_left: Callable[[], int], retention: int = 0) -> None:
    store, late = workflows.bus.store, 0
    store.table.calibrate()
    store.catalog.note("workflows", workflows.definitions)
    for name, schedule in workflows.schedules.items():
        start_due_tick(store, workflows.definitions[name], schedule)
    due = store.runs.due(now_millis() + LOOK_AHEAD)
    while time_left() > _TIME_TO_STOP and (batch := dict(islice(due, _BATCH))):
        store.catalog.note("workflows", batch.values())
        now = now_millis()
        # The index may lag, so only the items themselves are believed.
        runs = [run for run in store.runs.get_many(batch) if run.due_at is not None]
        overdue = [run for run in runs if _is_due(run, now) and _needs_worker(run, now)]
        timers = [run for run in runs if _timer_is_near(run, now)]
        # Sent before anything is postponed: a crash in between then repeats a message rather than losing one.
        queue.send(map(message_for, overdue))
        queue.send_in_parallel([message_for(run, run.wake_at) for run in timers])
        in_parallel(partial(_postpone, store, now), [run for run in runs if _is_due(run, now)])
        late += sum((run.needs_worker_since(now) or now) < now - OVERDUE for run in overdue)
    if retention:
        apply_retention(store, retention, lambda: time_left() > _TIME_TO_STOP)
    tell(SweepEnded(late))


def _is_due(run: RunRecord, now: int) -> bool:
    return run.due_at is not None and run.due_at <= now


def _needs_worker(run: RunRecord, now: int) -> bool:
    return run.needs_worker_since(now) is not None and Safeguard.WATCHDOG not in SWITCHED_OFF


def _timer_is_near(run: RunRecord, now: int) -> bool:
    if run.status != "waiting" or run.wake_at is None or not now < run.wake_at <= now + LOOK_AHEAD:
        return False
    # The relay has sent a short timer's message already.
    is_long_timer = run.wake_at == run.due_at
    return is_long_timer or _is_due(run, now)


def _postpone(store: Store, now: int, run: RunRecord) -> None:
    try:
        store.table.commit_if(_next_visit(store, now, run))
    except StoreError as error:
        tell(SweepFailed(run, error))  # It stays due for the next sweep, and must not hold up the others.
        if not error.transient:
            raise


def _next_visit(store: Store, now: int, run: RunRecord) -> Write:
    if run.leased(now):
        return store.runs.postpone(run, (run.lease_until or now) + MINUTE)
    if _needs_worker(run, now):
        resends = run.resends + 1
        return store.runs.postpone(run, now + int(_BETWEEN_RESENDS.delay(resends)), resends=resends)
    _check_waits(store, run)
    checks = run.checks + 1
    watchdog = now + int(_BETWEEN_CHECKS.delay(checks))
    timer = run.wake_at or watchdog
    has_waits_or_children = run.open_from is not None
    return store.runs.postpone(run, min(timer, watchdog) if has_waits_or_children else timer, checks=checks)


def _check_waits(store: Store, run: RunRecord) -> None:
    """Do what reconciling would have done, in case its stream records were lost."""
    if run.open_from is None:
        return
    records = [record for record in store.steps.read(run.id, run.open_from) if not record.finished]
    waiters = store.channels.current(waiter for record in records for waiter in record.waiters())
    Reconciler(store).waiters(waiters, with_log=True)
    positions = {record.child: record.position for record in records if record.child}
    if ended := [positions[child.id] for child in store.runs.get_many(positions) if not child.live]:
        store.table.commit_if(store.runs.wake(run.id, ended))

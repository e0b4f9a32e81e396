"""A visit to runs and lines that are due: it sends timers, and makes up for any record or message that was lost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice

from crux_cloud._errors import StoreError
from crux_cloud._events import COMMIT_WINDOW, Reconciler
from crux_cloud._limits import audit
from crux_cloud._observer import DueCheckFailed, DueRunsChecked, RunUnreadable, tell
from crux_cloud._services import MAX_DELAY, Queue
from crux_cloud._store import WATCHDOG, BundleEntry, QueueKind, RunRecord, Store, WaitQueue, Write, due_key, is_run
from crux_cloud._util import DAY, END_OF_TIME, HOUR, MINUTE, SWITCHED_OFF, Backoff, Safeguard, in_parallel, now_millis
from crux_cloud._workflows import Journal, Workflows, check_due_bundle, has_started

from .messages import message_for

LOOK_AHEAD = 5 * MINUTE
"""A run is visited up to this long before it is due, so that very many timers for one moment are all sent in time."""
OVERDUE = 2 * MINUTE
# Sending every time would turn a backlog of hours into one that never clears.
_BETWEEN_RESENDS = Backoff(first=2 * HOUR, longest=6 * HOUR)
_LAST_RESORT = 30 * DAY  # For what no protocol covers, such as a fan-out that an operator has cancelled.


def check_due(workflows: Workflows, run_queue: Queue, due_ids: Sequence[str]) -> None:
    """It is safe to repeat. A run that meets a fault holds up no other, and the fault is raised at the end."""
    try:
        _check_runs(workflows.bus.store, run_queue, list(filter(is_run, due_ids)))
    finally:
        _check_queues(workflows, [due_key(each) for each in due_ids if not is_run(each)])


def _check_queues(workflows: Workflows, keys: list[tuple[str, str]]) -> None:
    store, bundles, limited = workflows.bus.store, defaultdict[WaitQueue, list[BundleEntry]](list), []
    headers, entries = store.wait_queues.get_due(keys)
    for header in headers:
        if header.queue_kind in (QueueKind.BATCH, QueueKind.DEBOUNCE):
            bundles[header.queue] += []
        else:
            limited.append(header)
    for entry in entries:
        bundles[entry.queue].append(entry)
    checks = [partial(audit, store, workflows.limits, header, partial(_has_started, store)) for header in limited]
    checks += [
        partial(check_due_bundle, store, workflows.definitions.get(queue.name), queue, due)
        for queue, due in bundles.items()
    ]
    in_parallel(lambda check: check(), checks)


def _has_started(store: Store, run: RunRecord) -> bool:
    journal = Journal(run.id)
    journal.add_all(islice(store.steps.read(run.id), 1))
    return has_started(run, journal.has_steps_of_the_body)


def _check_runs(store: Store, run_queue: Queue, run_ids: Sequence[str]) -> None:
    now = now_millis()
    found, unreadable = store.runs.get_readable(run_ids)
    for run_id in unreadable:
        tell(RunUnreadable(run_id))
    # The index may lag, so only the items themselves are believed. The minute is for the sweeper's clock.
    runs = [run for run in found if run.due_at is not None and run.due_at <= now + LOOK_AHEAD + MINUTE]
    overdue = [run for run in runs if _is_overdue(run, now)]
    timers = [run for run in runs if _timer_is_near(run, now) and not _is_overdue(run, now)]
    # Sent before anything is postponed: a crash in between then repeats a message rather than losing one.
    run_queue.send_in_parallel([*(message_for(run, run.wake_at) for run in timers), *map(message_for, overdue)])
    tell(DueRunsChecked(overdue=len(overdue)))
    store.catalog.note("workflows", (run.workflow for run in runs))
    # A timer's entry stays as it is, since its worker is about to move it.
    watched = [run for run in runs if not run.is_due_for_its_timer or _is_overdue(run, now)]
    in_parallel(partial(_watch, store, Reconciler(store), now), watched)


def _is_overdue(run: RunRecord, now: int) -> bool:
    since = run.needs_worker_since(now)
    return since is not None and since < now - OVERDUE and Safeguard.WATCHDOG not in SWITCHED_OFF


def _timer_is_near(run: RunRecord, now: int) -> bool:
    return run.status == "waiting" and run.wake_at is not None and run.wake_at <= now + MAX_DELAY


def _watch(store: Store, reconciler: Reconciler, now: int, run: RunRecord) -> None:
    try:
        _check_waits(store, reconciler, run)
        far_off = _next_check_if_far_off(store, now, run)
        if not (far_off and store.commit_if(far_off)):
            store.commit_if(store.runs.keep_watch(run))
    except StoreError as error:
        tell(DueCheckFailed(run, error))
        if error.code != "newer_format":
            raise


def _next_check_if_far_off(store: Store, now: int, run: RunRecord) -> Write | None:
    if _is_overdue(run, now):
        resends = run.resends + 1
        return store.runs.postpone(run, now + int(_BETWEEN_RESENDS.delay(resends)), resends)
    # Only an emit that crossed the arming can have missed a waiter, and by now it has committed or never will.
    check_was_final = run.open_from is None or (run.suspended_at or now) + 2 * COMMIT_WINDOW < now
    timer = run.wake_at or END_OF_TIME
    if run.open_from is not None:
        timer = min(timer, now + _LAST_RESORT)
    if run.status == "waiting" and check_was_final and timer > now + WATCHDOG:
        return store.runs.postpone(run, timer)
    return None


def _check_waits(store: Store, reconciler: Reconciler, run: RunRecord) -> None:
    """Do what reconciling would have done, in case its stream records were lost."""
    if run.open_from is None:
        return
    records = [record for record in store.steps.read(run.id, run.open_from) if not record.finished]
    waiters = store.channels.current(waiter for record in records for waiter in record.waiters())
    reconciler.waiters(waiters, with_log=True)
    positions = {record.child: record.position for record in records if record.child}
    if ended := [positions[child.id] for child in store.runs.get_many(positions) if not child.live]:
        store.commit_if(store.runs.wake(run.id, ended))

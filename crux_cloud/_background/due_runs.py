"""The due check of runs: it sends timers and overdue messages, checks waits, and sets the next check."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from crux_cloud._errors import StoreError
from crux_cloud._events import COMMIT_WINDOW, Reconciler
from crux_cloud._observer import DueCheckFailed, DueRunsChecked, RunUnreadable, tell
from crux_cloud._services import MAX_DELAY, Queue
from crux_cloud._store import WATCHDOG, RunRecord, Store, Write
from crux_cloud._util import DAY, END_OF_TIME, HOUR, MINUTE, SWITCHED_OFF, Backoff, Safeguard, in_parallel, now_millis

from .messages import message_for

LOOK_AHEAD = 5 * MINUTE
"""A run is checked up to this long before it is due, so that very many timers for one moment are all sent in time."""
OVERDUE = 2 * MINUTE
"""A run that has needed a worker for this long is sent its message again."""
# Sending every time would turn a backlog of hours into one that never clears.
_BETWEEN_RESENDS = Backoff(first=2 * HOUR, longest=6 * HOUR)
_LAST_RESORT = 30 * DAY  # For what no protocol covers, such as a fan-out that an operator has cancelled.


def check_due_runs(store: Store, run_queue: Queue, run_ids: Sequence[str]) -> None:
    now = now_millis()
    found, unreadable = store.runs.get_readable(run_ids)
    for run_id in unreadable:
        tell(RunUnreadable(run_id))
    # The index may lag, so only the items themselves are believed. The minute is for the sweeper's clock.
    runs = [run for run in found if run.due_at is not None and run.due_at <= now + LOOK_AHEAD + MINUTE]

    timers = [message_for(run, run.wake_at) for run in runs if _timer_is_near(run, now) and not _is_overdue(run, now)]
    resends = [message_for(run) for run in runs if _is_overdue(run, now)]
    # Sent before anything is postponed: a crash in between then repeats a message rather than losing one.
    run_queue.send_in_parallel([*timers, *resends])
    tell(DueRunsChecked(overdue=len(resends)))
    store.catalog.note("workflows", (run.workflow for run in runs))

    # A run that is due for its timer stays where it is in the index, since its worker is about to move it.
    to_reschedule = [run for run in runs if not run.is_due_for_its_timer or _is_overdue(run, now)]
    in_parallel(partial(_check_and_reschedule, store, Reconciler(store), now), to_reschedule)


def _is_overdue(run: RunRecord, now: int) -> bool:
    since = run.needs_worker_since(now)
    return since is not None and since < now - OVERDUE and Safeguard.WATCHDOG not in SWITCHED_OFF


def _timer_is_near(run: RunRecord, now: int) -> bool:
    return run.status == "waiting" and run.wake_at is not None and run.wake_at <= now + MAX_DELAY


def _check_and_reschedule(store: Store, reconciler: Reconciler, now: int, run: RunRecord) -> None:
    """Check the run's waits. Then postpone its next check if that is safe, and otherwise set its watchdog again."""
    try:
        _check_waits(store, reconciler, run)
        postponement = _postponement(store, now, run)
        is_postponed = postponement is not None and store.commit_if(postponement)
        if not is_postponed:
            store.commit_if(store.runs.keep_watch(run))
    except StoreError as error:
        tell(DueCheckFailed(run, error))
        if error.code != "newer_format":
            raise


def _postponement(store: Store, now: int, run: RunRecord) -> Write | None:
    """Return the write that puts the run's next check off beyond the watchdog, or None if it is needed sooner."""
    if _is_overdue(run, now):
        resends = run.resends + 1
        return store.runs.postpone(run, now + int(_BETWEEN_RESENDS.delay(resends)), resends)
    if run.status != "waiting":
        return None
    next_check = run.wake_at or END_OF_TIME
    has_open_steps = run.open_from is not None
    if has_open_steps:
        # Only an emit that crossed the arming can have missed a waiter. By then it has committed or never will.
        crossing_emits_end = (run.suspended_at or now) + 2 * COMMIT_WINDOW
        if now <= crossing_emits_end:
            return None
        next_check = min(next_check, now + _LAST_RESORT)
    return store.runs.postpone(run, next_check) if next_check > now + WATCHDOG else None


def _check_waits(store: Store, reconciler: Reconciler, run: RunRecord) -> None:
    """Wake the run for any event or child's end that it has missed, in case stream records were lost."""
    if run.open_from is None:
        return
    open_steps = [step for step in store.steps.read(run.journal_id, run.open_from) if not step.finished]
    waiters = store.channels.current(waiter for step in open_steps for waiter in step.waiters())
    reconciler.waiters(waiters, with_log=True)
    position_of_child = {step.child: step.position for step in open_steps if step.child}
    children = store.runs.get_many(position_of_child)
    if positions := [position_of_child[child.id] for child in children if not child.live]:
        store.commit_if(store.runs.wake(run.id, positions))

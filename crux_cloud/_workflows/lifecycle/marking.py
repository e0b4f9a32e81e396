"""The first half of cancelling many runs at once.

A cancelled run's slots and key go to the next run that waits, which would start a step before its own cancel came. So
every run is *marked* before any is cancelled. A mark is a run's `stopping` with one more field, the time at which the
mark runs out. A marked run begins no step, and keeps its places until it is cancelled. If that never happens, because
its canceller has died, the run ends by itself at that time.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from crux_cloud._store import RunRecord, StepRecord, Store, copy_with
from crux_cloud._types import Failure
from crux_cloud._util import MINUTE, SECOND, in_parallel, now_millis
from crux_cloud._workflows.journal import ANCESTOR_STOPPED, Cancelled, Journal, parent_stopped, request_by, write_stop

from .loose_runs import children_of_a_cancel, children_of_ended
from .reopening import has_halted_stopping, reopen_to_stop

_MARK_LASTS = 10 * MINUTE
_LONGER_FOR_EACH_RUN = SECOND


def mark_for_cancel(
    store: Store, run: RunRecord, reason: Failure, request: str | None = None, runs_to_come: int = 0
) -> RunRecord:
    """Mark a run, or its last successor, and its descendants. Return that run as it then stands.

    It takes the runs that `cancel_run` would, and `request` is as for that. The mark lasts longer for each of the
    `runs_to_come`, which the caller has yet to cancel.
    """
    until = now_millis() + _MARK_LASTS + runs_to_come * _LONGER_FOR_EACH_RUN
    run = _mark(store, run, _write_mark(reason, request, until))
    if marked_until(run):
        children = children_of_a_cancel(store, run, Journal.read(store, run))
        mark_children(store, children, parent_stopped(run.id, has_failed=False), request_by(run), runs_to_come)
    return run


def mark_children(
    store: Store, steps: Sequence[StepRecord], reason: Failure, request: str, runs_to_come: int = 0
) -> None:
    """Mark the children that these steps invoked, and their descendants."""
    children = list(store.runs.get_many(step.child for step in steps if step.child))
    runs_to_come += len(children)

    def mark(child: RunRecord) -> None:
        child = mark_for_cancel(store, child, reason, request, runs_to_come)
        if child.has_loose_runs and not (child.live or has_halted_stopping(child)):
            mark_children(store, children_of_ended(store, child), ANCESTOR_STOPPED, request, runs_to_come)

    in_parallel(mark, children)


def marked_until(run: RunRecord) -> int:
    """Return when the run's mark runs out, or 0 if it has none."""
    if not run.stopping:
        return 0
    match json.loads(run.stopping):
        case [*_stop_fields, {"until": until}]:
            return int(until)
        case _:
            return 0


def _write_mark(reason: Failure, request: str | None, until: int) -> str:
    stop_fields = json.loads(write_stop(Cancelled(reason), request))
    return json.dumps([*stop_fields, {"until": until}])


def _mark(store: Store, run: RunRecord, mark: str) -> RunRecord:
    """Mark the last run of this one's chain, unless that is stopping or can't be stopped. Return it as it stands."""
    while True:
        run = store.runs.latest(run)
        if run.stopping:
            return run
        if not run.live:
            if not reopen_to_stop(store, run, mark):
                return run
            run = store.runs.require(run.id)
            continue
        before = store.runs.stop(run.id, mark)
        if before is None:  # It has ended, and retention has removed it.
            run = copy_with(run, status="cancelled")
        elif before.live:
            run = copy_with(before, stopping=before.stopping or mark)
        else:  # It has just ended, and may have continued.
            run = before

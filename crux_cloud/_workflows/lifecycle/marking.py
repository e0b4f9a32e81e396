"""The first half of cancelling many runs at once.

A cancelled run hands its slots and its key to the next in line, which would start a step before its own cancel came. So
every run is marked before any is cancelled. A marked run begins no step, and keeps its places until it is cancelled. If
that never happens, because its canceller has died, it ends by itself once its mark runs out.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from crux_cloud._store import RunRecord, StepRecord, Store
from crux_cloud._types import Failure
from crux_cloud._util import MINUTE, SECOND, in_parallel, now_millis
from crux_cloud._workflows.journal import Cancelled, Journal, children_to_cancel, parent_stopped, request_by, write_stop

from .reopening import reopen_to_stop

_MARK_LASTS = 10 * MINUTE
_LONGER_FOR_EACH_RUN = SECOND


def mark_for_cancel(
    store: Store, run: RunRecord, reason: Failure, request: str | None = None, runs_to_come: int = 0
) -> RunRecord:
    """Mark a run, or its last successor, and its descendants. Returns that run as it then stands.

    It takes the runs that `cancel_run` would, and `request` is as for that. The mark lasts for the `runs_to_come`.
    """
    until = now_millis() + _MARK_LASTS + runs_to_come * _LONGER_FOR_EACH_RUN
    mark = json.dumps([*json.loads(write_stop(Cancelled(reason), request)), {"until": until}])
    while not (run := store.runs.latest(run)).stopping:
        if run.live:
            before = store.runs.stop(run.id, mark) or replace(run, status="cancelled")  # Retention has removed it.
            run = replace(before, stopping=before.stopping or mark) if before.live else before
        elif reopen_to_stop(store, run, mark):
            run = store.runs.require(run.id)
        else:
            break
    if marked_until(run):
        children = children_to_cancel(Journal.read(store, run.id))
        reason = parent_stopped(run.id, has_failed=False)
        mark_children(store, children, reason, request_by(run), runs_to_come)
    return run


def mark_children(
    store: Store, steps: Sequence[StepRecord], reason: Failure, request: str, runs_to_come: int = 0
) -> None:
    children = list(store.runs.get_many(step.child for step in steps if step.child))
    in_parallel(lambda child: mark_for_cancel(store, child, reason, request, runs_to_come + len(children)), children)


def marked_until(run: RunRecord) -> int:
    """When the run's mark runs out, or 0 if it has none."""
    last = json.loads(run.stopping)[-1] if run.stopping else None
    return int(last["until"]) if isinstance(last, dict) else 0

"""Choosing the runs for a bulk cancel or retry, and telling truly what became of each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from crux_cloud._errors import RunError
from crux_cloud._store import RunRecord, Store, is_run
from crux_cloud._types import LIVE, Failure
from crux_cloud._util import in_parallel
from crux_cloud._workflows import Journal, RunFilter, Workflows, all_runs, mark_for_cancel, marked_until, status_of

from ._target import Json
from ._undoing import what_a_cancel_does


def live_runs(workflows: Workflows, wanted: RunFilter) -> Iterator[RunRecord]:
    """Those that can be cancelled, in one pass. A pass for each status would miss a run whose status changed."""
    store = workflows.bus.store
    if wanted.tags:
        runs = all_runs(workflows, wanted)
    else:
        due = (entry for entry in store.indexes.due() if is_run(entry.id) and wanted.takes_workflow(entry.workflow))
        runs = store.runs.get_many(dict.fromkeys(entry.id for entry in due))
    return (run for run in runs if status_of(run) in LIVE or marked_until(run))


def cancel_of_ended(store: Store, runs: Sequence[RunRecord]) -> Json:
    """What cancelling them does for those that have ended: how often each of the `undos` runs, and the `children`."""
    ended = [run for run in runs if not run.live]
    plans = in_parallel(lambda run: what_a_cancel_does(store, Journal.read(store, run.id), run), ended)
    undos = Counter(name for plan in plans if plan for name in plan["undos"])
    return {"undos": dict(undos.most_common()), "children": sum(plan["children"] for plan in plans if plan)}


def begin_cancel(store: Store, run: RunRecord, runs_to_come: int) -> None:
    """Mark the run, or raise `RunError` with the reason why it can't be cancelled."""
    found = mark_for_cancel(
        store, run, Failure("cancelled", "It was cancelled on request."), runs_to_come=max(runs_to_come, 0)
    )
    if not marked_until(found):
        message = f"Run {run.id} can't be cancelled: {_why_not_cancellable(found)}."
        raise RunError(message, code="not_cancellable", run_id=run.id)


def _why_not_cancellable(run: RunRecord) -> str:
    if not run.live:
        has_nothing_left = ", and has nothing left to undo" if run.status == "failed" and not run.erased_by else ""
        return f"it has already ended as {run.status}{has_nothing_left}"
    return "it is already being cancelled" if status_of(run) == "cancelled" else "it is already stopping, and will fail"

"""Cancelling the runs that are one person's alone, before they are erased."""

from __future__ import annotations

from collections.abc import Sequence

from crux_cloud._builtins.erasure.judging import is_owned
from crux_cloud._builtins.erasure.worklist import Worklist
from crux_cloud._builtins.names import TIMER
from crux_cloud._events import chain_of_causes
from crux_cloud._store import Judgement, RunRecord, Store
from crux_cloud._types import Failure
from crux_cloud._util import in_parallel
from crux_cloud._workflows import CANCELLED_BY_ERASURE, Workflows, cancel_run, mark_for_cancel


def open_owned_runs(store: Store, judgements: Sequence[Judgement]) -> list[RunRecord]:
    """Read the owned runs that could still go on when they were judged, apart from the runs of timers."""
    ids = [each.id for each in judgements if each.subject == RunRecord.kind and each.was_open and not each.is_shared]
    return [run for run in store.runs.get_many(ids) if run.workflow != TIMER]


def mark_all(store: Store, worklist: Worklist, runs: Sequence[RunRecord], runs_to_come: int) -> None:
    """Keep the runs from beginning more steps. Otherwise a cancel would free a slot, and another run would use it."""

    def mark(run: RunRecord) -> None:
        mark_for_cancel(store, run, _reason(worklist, run), worklist.job, runs_to_come)

    in_parallel(mark, _to_be_cancelled(store, worklist, runs))


def cancel_all(workflows: Workflows, worklist: Worklist, runs: Sequence[RunRecord]) -> bool:
    """Cancel the runs, and return whether all that were cancelled have ended."""

    def cancel(run: RunRecord) -> bool:
        return cancel_run(workflows.bus, run, _reason(worklist, run), request=worklist.job).has_ended

    return all(in_parallel(cancel, _to_be_cancelled(workflows.bus.store, worklist, runs)))


def has_waiting_parent(store: Store, child: RunRecord) -> bool:
    """Return whether a live parent has yet to read the run's outcome."""
    if not child.parent or child.continued_as:
        return False
    parent = store.runs.get(child.parent)
    if parent is None or not parent.live:
        return False
    return any(not step.finished for step in store.steps.get_many(parent.journal_id, [child.parent_position]))


def _to_be_cancelled(store: Store, worklist: Worklist, runs: Sequence[RunRecord]) -> list[RunRecord]:
    return [run for run in runs if run.may_go_on and not _handles_a_cancel(store, worklist.job, run)]


def _handles_a_cancel(store: Store, job: str, run: RunRecord) -> bool:
    """Return whether the run came of another's end since the erasure began. That is the app's way to clean up."""
    return run.id > job and any(name.startswith("crux.run.") for name in chain_of_causes(store, run.cause))


def _reason(worklist: Worklist, run: RunRecord) -> Failure:
    has_anothers_parent = run.parent and not is_owned(worklist.judgement(run.parent))
    code = CANCELLED_BY_ERASURE if has_anothers_parent else "cancelled"
    return Failure(code, f"Erasure {worklist.job} cancelled it.")

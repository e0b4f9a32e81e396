"""Cancelling the runs that are one person's alone, before they are erased."""

from __future__ import annotations

from collections.abc import Sequence

from crux_cloud._builtins.names import TIMER
from crux_cloud._events import chain_of_causes
from crux_cloud._store import Judgement, RunRecord, Store
from crux_cloud._types import Failure
from crux_cloud._util import in_parallel
from crux_cloud._workflows import CANCELLED_BY_ERASURE, Workflows, cancel_run, mark_for_cancel

from .worklist import Worklist


def owned_runs(store: Store, judgements: Sequence[Judgement]) -> list[RunRecord]:
    """Return those that could still go on when they were judged."""
    ids = [each.id for each in judgements if each.subject == RunRecord.kind and each.was_open and not each.is_shared]
    return [run for run in store.runs.get_many(ids) if run.workflow != TIMER]


def _handles_a_cancel(store: Store, job: str, run: RunRecord) -> bool:
    """Whether it came of the end of another run since the erasure began. That is the app's way to clean up."""
    return run.id > job and any(name.startswith("crux.run.") for name in chain_of_causes(store, run.cause))


def mark_all(store: Store, worklist: Worklist, runs: Sequence[RunRecord], runs_to_come: int) -> None:
    """Have them begin no more steps. Otherwise one would hand its slot to another, which would start a step."""
    going = _to_be_cancelled(store, worklist, runs)
    in_parallel(lambda run: mark_for_cancel(store, run, _reason(worklist, run), worklist.job, runs_to_come), going)


def cancel_all(workflows: Workflows, worklist: Worklist, runs: Sequence[RunRecord]) -> bool:
    """Returns whether they have all ended."""

    def has_ended(run: RunRecord) -> bool:
        return cancel_run(workflows.bus, run, _reason(worklist, run), request=worklist.job).has_ended

    return all(in_parallel(has_ended, _to_be_cancelled(workflows.bus.store, worklist, runs)))


def _to_be_cancelled(store: Store, worklist: Worklist, runs: Sequence[RunRecord]) -> list[RunRecord]:
    return [run for run in runs if run.may_go_on and not _handles_a_cancel(store, worklist.job, run)]


def is_awaited(store: Store, child: RunRecord) -> bool:
    """Whether a live parent has yet to read its outcome."""
    parent = store.runs.get(child.parent) if child.parent and not child.continued_as else None
    steps = store.steps.get_many(parent.id, [child.parent_position]) if parent and parent.live else ()
    return any(not step.finished for step in steps)


def _reason(worklist: Worklist, run: RunRecord) -> Failure:
    parent = worklist.judgement(run.parent)
    has_anothers_parent = run.parent and (parent is None or parent.is_shared)
    return Failure(
        CANCELLED_BY_ERASURE if has_anothers_parent else "cancelled", f"Erasure {worklist.job} cancelled it."
    )

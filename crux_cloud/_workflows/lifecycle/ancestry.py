"""Keeping a retry from having a child go on beside the run that repeats its work.

The two would have the same attempt keys, so an undo by either would take back the work of both.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from crux_cloud._errors import RunError
from crux_cloud._store import MAX_WRITES, RunRecord, StepRecord, Store, Write
from crux_cloud._workflows.keys import ancestors, not_retryable

from .loose_runs import unfinished_run
from .status import status_of

_MOST_GUARDED = MAX_WRITES // 2


def ancestors_that_allow_a_retry(store: Store, run: RunRecord) -> list[RunRecord]:
    """Read an ended run's ancestors, its parent first. Raise `RunError` if one of them is against its retry."""
    found = list(ancestors(store, run))
    cancelled = None
    for child, parent in pairwise([run, *found]):
        if parent.pending_repair and parent.may_go_on:
            raise not_retryable(
                run, f"run {_shown(parent)}, above it, is being taken back. Wait for that, or retry it if it has failed"
            )
        if parent.stopping:
            raise not_retryable(run, f"run {_shown(parent)}, above it, is stopping its children. Wait until it has")
        if _has_replaced(store, parent, child):
            raise not_retryable(
                run, f"run {_shown(parent)}, above it, has been taken back or retried, and no longer waits for it"
            )
        if status_of(child) == "cancelled" and not child.map_terms:  # A retry reopens a map's root and pages.
            cancelled = child
        if cancelled and parent.may_go_on:
            raise not_retryable(
                run,
                f"run {cancelled.id}, above it, was cancelled. Retry or repair run {_shown(parent)} to start that anew",
            )
    return found


def check_may_be_repeated(store: Store, child: RunRecord) -> None:
    """Raise `RunError` if a retry can't yet start a new child in place of this one, which was cancelled."""
    if run := unfinished_run(store, child):
        remedy = "Wait until it has ended, or cancel it" if run.live else "Cancel it to have those run"
        state = "is still live" if run.live else "has undos that a bug has held up"
        message = f"The retry would repeat the work of run {run.id}, which {state}. {remedy}, and then retry."
        raise RunError(message, code="not_retryable", run_id=run.id)


def guards_of(store: Store, ancestors_read: Sequence[RunRecord]) -> list[Write]:
    """Return the checks that keep a retry from crossing a cancel or a repair of one of these runs."""
    return [store.runs.still_as_read(run) for run in ancestors_read[:_MOST_GUARDED]]


def has_invoked(store: Store, step: StepRecord, child: RunRecord) -> bool:
    """Return whether the step's child is this run, or one of its predecessors or successors."""
    invoked = child if step.child == child.id else store.runs.get(step.child) if step.child else None
    return invoked is not None and (invoked.first or invoked.id) == (child.first or child.id)


def _has_replaced(store: Store, parent: RunRecord, child: RunRecord) -> bool:
    if parent.erased_by or not (parent.retries or parent.edition):
        return False
    steps = store.steps.get_many(parent.journal_id, [child.parent_position])
    return not any(has_invoked(store, step, child) for step in steps)


def _shown(run: RunRecord) -> str:
    """Users don't see a map's root and pages, but the run that took the step."""
    return (run.mapped_by if run.map_terms else None) or run.id

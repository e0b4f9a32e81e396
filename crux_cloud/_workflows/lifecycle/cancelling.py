"""Cancelling a run and its descendants, from any process."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._events import Bus
from crux_cloud._store import RunRecord, StepRecord, Store, copy_with
from crux_cloud._types import Failure
from crux_cloud._util import in_parallel, now_millis
from crux_cloud._workflows.journal import (
    ANCESTOR_STOPPED,
    Cancelled,
    Journal,
    children_to_cancel,
    kept_children,
    parent_stopped,
    request_by,
    write_stop,
)

from .ending import CleanUp, close_run, end_run
from .loose_runs import children_of_a_cancel, children_of_ended
from .marking import mark_children, marked_until
from .reopening import has_halted_stopping, reopen_to_stop
from .status import reason_of


class Cancellation(NamedTuple):
    runs: int
    """How many were told to stop, descendants included."""
    has_ended: bool
    completed: RunRecord | None = None
    """The run, or its last successor, if that had completed before it could be told."""
    obstacle: Failure | None = None
    """The bug that has kept it from being undone."""
    left_by_bug: str | None = None
    """The id of the run, or of a loose one below it, if a bug has left undos that a later cancel would run."""
    has_kept_work: bool = False
    """Whether it is a map's root or page, some of whose children had completed work that had undos."""
    has_loose_runs: bool = False
    """Whether it had ended already, with a note of loose runs below it."""


def cancel_run(
    bus: Bus, run: RunRecord, reason: Failure, replaced_by: str | None = None, request: str | None = None
) -> Cancellation:
    """Tell a run, or its last successor, and its descendants to stop.

    One with nothing left to wait for or to undo is ended at once. Any other is ended by a worker.

    A run that a bug has left with undos or children is made live again for that, unless it is only being replaced.
    That happens once for each `request`, so a caller that repeats itself until the run has ended must give one.
    """
    store = bus.store
    stopping = write_stop(Cancelled(reason), request)
    before = _tell_to_stop(store, run, stopping, replaced_by)
    if before.status == "completed":
        return Cancellation(runs=0, has_ended=True, completed=before, has_loose_runs=before.has_loose_runs)
    if not before.live:
        return Cancellation(
            runs=0,
            has_ended=True,
            obstacle=reason_of(before) if has_halted_stopping(before) else None,
            left_by_bug=before.id if before.left_by_bug and not before.erased_by else None,
            has_kept_work=before.has_kept_work,
            has_loose_runs=before.has_loose_runs,
        )

    if marked_until(before) and store.commit_if(store.runs.unmark(before, stopping)):
        before = copy_with(before, stopping=stopping)
    # An unanswered try of this very call may have stored `stopping` already.
    was_stopped_by_another = before.stopping not in (None, stopping)
    if was_stopped_by_another:
        return Cancellation(runs=0, has_ended=False)

    told = copy_with(before, stopping=stopping)
    journal = Journal.read(store, told)
    records = children_of_a_cancel(store, told, journal)
    children = cancel_children_of(bus, told, records, parent_stopped(told.id, has_failed=False))
    can_end = not (_needs_a_worker(journal, children) or before.leased(now_millis()))
    if can_end:
        end_run(bus, told, Cancelled(reason), journal, clean_up=None)
    elif before.lease is None:
        store.dispatcher.send_for(before)
    has_kept_work = bool(before.map_terms and kept_children(journal))
    return Cancellation(_count(before, children.values()), has_ended=can_end, has_kept_work=has_kept_work)


def cancel_on_request(bus: Bus, run: RunRecord, reason: Failure) -> int:
    """Cancel a run, or the loose runs below it if it has failed or was cancelled. Return how many runs that stopped."""
    cancellation = cancel_run(bus, run, reason)
    if cancellation.completed or not cancellation.has_loose_runs:
        return cancellation.runs
    ended = bus.store.runs.latest(bus.store.runs.require(run.id))
    return sum(each.runs for each in _cancel_each(bus, ended, children_of_ended(bus.store, ended), ANCESTOR_STOPPED))


def _count(run: RunRecord, children: Iterable[Cancellation]) -> int:
    """Count a run and its descendants, but not the roots and pages of maps, which users didn't start."""
    return (0 if run.map_terms else 1) + sum(child.runs for child in children)


def _tell_to_stop(store: Store, run: RunRecord, stopping: str, replaced_by: str | None) -> RunRecord:
    """Tell the last run of this one's chain to stop, and return it as it stood before.

    If it can't be told, because it has ended for good, it is returned as it stands.
    """
    while True:
        run = store.runs.latest(run)
        if not run.live:
            if replaced_by or not reopen_to_stop(store, run, stopping):
                return run
            run = store.runs.require(run.id)
            continue
        before = store.runs.stop(run.id, stopping, replaced_by)
        if before is None:  # It has ended, and retention has removed it.
            return copy_with(run, status="cancelled")
        if before.live:
            return before
        run = before  # It has just ended, and may have continued.


def _needs_a_worker(journal: Journal, children: dict[str, Cancellation]) -> bool:
    """Return whether a cancelled run has something to undo, or a child to wait for or to account for."""
    if journal.to_undo():
        return True
    return any(
        child.obstacle or not child.has_ended or _has_left_work(journal.records[position], child)
        for position, child in children.items()
    )


def cancel_children_of(
    bus: Bus, parent: RunRecord, records: list[StepRecord], reason: Failure
) -> dict[str, Cancellation]:
    """Cancel the children of these steps. Return how that went, by the steps' positions."""
    cancellations = _cancel_each(bus, parent, records, reason)
    return {record.position: each for record, each in zip(records, cancellations, strict=True)}


def _cancel_each(bus: Bus, parent: RunRecord, records: list[StepRecord], reason: Failure) -> list[Cancellation]:
    if len(records) > 1:  # Or one child's slot would go to another, which would start a step.
        mark_children(bus.store, records, reason, request_by(parent))
    return in_parallel(partial(cancel_child, bus, parent, reason), [record.child or "" for record in records])


def cancel_child(bus: Bus, parent: RunRecord, reason: Failure, child_id: str) -> Cancellation:
    """Cancel one child of a run. If it has ended, it stays as it is, and stands for any loose runs below it."""
    store = bus.store
    child = _cancel_child_itself(bus, parent, reason, child_id)
    # If only the parent has the note, it may have come from one of the child's predecessors.
    if not child.has_ended or child.obstacle or not (child.has_loose_runs or parent.has_loose_runs):
        return child
    ended = store.runs.require(child_id)
    below = _cancel_each(bus, parent, children_of_ended(store, ended), ANCESTOR_STOPPED)
    has_left_work = any(each.has_kept_work or (each.completed and each.completed.had_undos) for each in below)
    return child._replace(
        runs=child.runs + sum(each.runs for each in below),
        has_ended=all(each.has_ended for each in below),
        obstacle=next((each.obstacle for each in below if each.obstacle), None),
        left_by_bug=next((each.left_by_bug for each in [child, *below] if each.left_by_bug), None),
        has_kept_work=child.has_kept_work or bool(ended.map_terms and has_left_work),
    )


def _cancel_child_itself(bus: Bus, parent: RunRecord, reason: Failure, child_id: str) -> Cancellation:
    """It counts as cancelled also if another caller did that for the same reason."""
    runs = bus.store.runs
    cancellation = cancel_run(bus, runs.require(child_id), reason, request=request_by(parent))
    if cancellation.runs or cancellation.completed:
        return cancellation
    # A worker that is stopping the same parent may have been quicker. The child counts all the same.
    child = runs.latest(runs.require(child_id))
    if reason_of(child) != reason or child.map_terms:
        return cancellation
    records = children_to_cancel(Journal.read(bus.store, child))
    asking = child if child.live else parent  # One that has ended no longer has its request.
    descendants = _cancel_each(bus, asking, records, parent_stopped(child.id, has_failed=False))
    return cancellation._replace(runs=_count(child, descendants), has_ended=cancellation.has_ended and not child.live)


def what_a_child_left(store: Store, record: StepRecord, cancellation: Cancellation) -> dict[str, Any]:
    """Return the changes to a step whose child completed before it could be cancelled, if that work may need undoing.

    The step keeps its status, because the body never got the output.
    """
    if not _has_left_work(record, cancellation):
        return {}
    child = cancellation.completed
    if child is None or record.result is not None:
        return {"child_had_undos": True}
    output = store.values.keep(store.values.read(child.output or "null"), record.run)
    had_undos = child.had_undos or cancellation.has_kept_work
    return {"child": child.id, "result": output, "after": child.ended, "child_had_undos": had_undos}


def _has_left_work(record: StepRecord, cancellation: Cancellation) -> bool:
    """Return whether the step's child completed work that has an undo, and the step doesn't show that yet."""
    if cancellation.has_kept_work:
        return not record.child_had_undos
    child = cancellation.completed
    return child is not None and record.result is None and (record.can_undo or child.had_undos)


def finish_closing(bus: Bus, run: RunRecord, clean_up: CleanUp) -> None:
    """Close a run that has ended, and that is still due because its closing may have been cut short."""
    journal = Journal.read(bus.store, run)
    if run.status == "cancelled":  # Release 0.1 ended a run before its children.
        step_of_child = {record.child or "": record for record in children_to_cancel(journal)}
        children = bus.store.runs.get_many(step_of_child)
        live = [step_of_child[child.id] for child in children if bus.store.runs.latest(child).live]
        cancel_children_of(bus, run, live, parent_stopped(run.id, has_failed=False))
    clean_up(run, journal)
    close_run(bus.store, run, journal.waiters())

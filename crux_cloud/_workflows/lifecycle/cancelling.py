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
    Cancelled,
    Failed,
    Journal,
    children_to_cancel,
    kept_children,
    parent_stopped,
    request_by,
    write_stop,
)

from .ending import CleanUp, close_run, end_run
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
    has_kept_work: bool = False
    """Whether it is a map's root or page, some of whose children had completed work that had undos."""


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
        return Cancellation(runs=0, has_ended=True, completed=before)
    if not before.live:
        obstacle = reason_of(before) if has_halted_stopping(before) else None
        return Cancellation(runs=0, has_ended=True, obstacle=obstacle, has_kept_work=before.has_kept_work)

    if marked_until(before) and store.commit_if(store.runs.unmark(before, stopping)):
        before = copy_with(before, stopping=stopping)
    # An unanswered try of this very call may have stored `stopping` already.
    was_stopped_by_another = before.stopping not in (None, stopping)
    if was_stopped_by_another:
        return Cancellation(runs=0, has_ended=False)

    journal = Journal.read(store, before)
    children = cancel_children(bus, before, journal, Cancelled(reason))
    can_end = not (_needs_a_worker(journal, children) or before.leased(now_millis()))
    if can_end:
        end_run(bus, copy_with(before, stopping=stopping), Cancelled(reason), journal, clean_up=None)
    elif before.lease is None:
        store.dispatcher.send_for(before)
    has_kept_work = bool(before.map_terms and kept_children(journal))
    return Cancellation(_count(before, children.values()), has_ended=can_end, has_kept_work=has_kept_work)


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


def cancel_children(bus: Bus, parent: RunRecord, journal: Journal, stop: Failed | Cancelled) -> dict[str, Cancellation]:
    """Cancel the children of a run that is stopping. Return how that went, by the positions of their steps."""
    reason = parent_stopped(parent.id, has_failed=isinstance(stop, Failed))
    return cancel_children_of(bus, parent, children_to_cancel(journal), reason)


def cancel_children_of(
    bus: Bus, parent: RunRecord, records: list[StepRecord], reason: Failure
) -> dict[str, Cancellation]:
    """Cancel the children of these steps. Return how that went, by the steps' positions."""
    if len(records) > 1:  # Or one child's slot would go to another, which would start a step.
        mark_children(bus.store, records, reason, request_by(parent))
    cancel = partial(cancel_child, bus, reason, request_by(parent))
    cancellations = in_parallel(cancel, [record.child or "" for record in records])
    return {record.position: each for record, each in zip(records, cancellations, strict=True)}


def cancel_child(bus: Bus, reason: Failure, request: str, child_id: str) -> Cancellation:
    """Cancel one child of a run. It counts as cancelled also if another caller did that for the same reason."""
    runs = bus.store.runs
    cancellation = cancel_run(bus, runs.require(child_id), reason, request=request)
    if cancellation.runs or cancellation.completed:
        return cancellation
    # A worker that is stopping the same parent may have been quicker. The child counts all the same.
    child = runs.latest(runs.require(child_id))
    if reason_of(child) != reason or child.map_terms:
        return cancellation
    descendants = cancel_children(bus, child, Journal.read(bus.store, child), Cancelled(reason)).values()
    return Cancellation(_count(child, descendants), has_ended=not child.live)


def what_a_child_left(store: Store, record: StepRecord, cancellation: Cancellation) -> dict[str, Any]:
    """Return the changes to a step whose child completed before it could be cancelled, if that work may need undoing.

    The step keeps its status, because the body never got the output.
    """
    if not _has_left_work(record, cancellation):
        return {}
    child = cancellation.completed
    if child is None:
        return {"child_had_undos": True}
    output = store.values.keep(store.values.read(child.output or "null"), record.run)
    return {"child": child.id, "result": output, "after": child.ended, "child_had_undos": child.had_undos}


def _has_left_work(record: StepRecord, cancellation: Cancellation) -> bool:
    """Return whether the step's child completed work that has an undo, and the step doesn't show that yet."""
    if cancellation.has_kept_work:
        return not record.child_had_undos
    child = cancellation.completed
    return child is not None and record.result is None and (record.can_undo or child.had_undos)


def finish_closing(bus: Bus, run: RunRecord, clean_up: CleanUp) -> None:
    """Close a run that has ended, and that is still due because its closing may have been cut short."""
    journal = Journal.read(bus.store, run)
    reason = reason_of(run) if run.status == "cancelled" else None
    if reason:  # Release 0.1 ended a run before its children.
        cancel_children(bus, run, journal, Cancelled(reason))
    clean_up(run, journal)
    close_run(bus.store, run, journal.waiters())

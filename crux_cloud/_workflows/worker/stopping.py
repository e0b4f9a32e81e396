"""A run that is cancelled, times out or fails: its children stop, its steps are undone, and only then does it end.

A bug stops nothing. If a bug keeps the undos from being found, the run fails with them pending, for a later cancel.
"""

from __future__ import annotations

from typing import TypeGuard

from crux_cloud._events import Bus
from crux_cloud._store import RunRecord
from crux_cloud._util import now_millis
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import (
    MAIN,
    Cancelled,
    Ended,
    Failed,
    Journal,
    Outcome,
    Suspended,
    children_to_cancel,
    parent_stopped,
    read_stop,
)
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.lifecycle import children_of_a_cancel, marked_until

from .fit_check import unknown_workflow
from .undoing import UndoFinder, end_children, give_up_lost_attempts, leave_wait_queues, run_undos


def must_stop_first(outcome: Ended, run: RunRecord, journal: Journal) -> TypeGuard[Failed | Cancelled]:
    """Tell whether a run with this outcome has children to cancel or steps to undo before it can end."""
    is_a_stop = isinstance(outcome, Cancelled) or (isinstance(outcome, Failed) and not outcome.reason.is_bug)
    may_have_loose_runs = run.has_loose_runs and _rules_out_a_retry(outcome, run, journal)
    return is_a_stop and bool(children_to_cancel(journal) or journal.to_undo() or may_have_loose_runs)


def _rules_out_a_retry(stop: Ended, run: RunRecord, journal: Journal) -> bool:
    """Any other stop leaves a child that has been retried by itself, since a retry of the run would wait for that."""
    return isinstance(stop, Cancelled) or bool(journal.to_undo()) or run.is_past_deadline(now_millis())


def stop_run(bus: Bus, lease: Lease, definition: Definition | None, stopping: str) -> Outcome:
    """Take a stopping run towards its end, which is returned once there is nothing left to do or to wait for.

    No step of the body's is under way.
    """
    journal = lease.journal
    stop = read_stop(stopping)
    lease.deferred.forget(MAIN)
    until = marked_until(lease.run)
    if until > now_millis():  # The runs that are cancelled with it must be marked first.
        return Suspended(wake_at=until, open_from=None, has_work_left=False)
    leave_wait_queues(lease)
    is_for_good = _rules_out_a_retry(stop, lease.run, journal)
    records = children_of_a_cancel(lease.store, lease.run, journal) if is_for_good else children_to_cancel(journal)
    reason = parent_stopped(lease.run.id, has_failed=isinstance(stop, Failed))
    if outcome := end_children(bus, lease, records, reason):
        return outcome
    give_up_lost_attempts(lease, journal.undoable())
    to_undo = journal.to_undo()
    if not to_undo:
        return stop
    if definition is None:
        return unknown_workflow(lease.run)
    return run_undos(lease, definition, UndoFinder(bus, lease, definition), to_undo) or stop

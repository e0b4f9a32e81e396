"""A run that is cancelled, times out or fails: its children stop, its steps are undone, and only then does it end.

A bug stops nothing. If a bug keeps the undos from being found, the run fails with them pending, for a later cancel.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._events import Bus
from crux_cloud._limits import leave_queues_of_steps
from crux_cloud._store import RefusedError, StepRecord, Store
from crux_cloud._types import Failure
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
    is_undo,
    read_stop,
    save_step,
    undo_branch,
)
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.lifecycle import cancel_children, marked_until, what_a_child_left
from crux_cloud._workflows.replay import Branch, Replay
from crux_cloud._workflows.steps import follow_undo, result_to_undo
from crux_cloud._workflows.unwinding import Abort, EngineFault, LeaseLost, Suspend

from .dry_replay import DryReplay, run_dry_replay


def must_stop_first(outcome: Ended, journal: Journal) -> TypeGuard[Failed | Cancelled]:
    """Tell whether a run with this outcome has children to cancel or steps to undo before it can end."""
    is_a_stop = isinstance(outcome, Cancelled) or (isinstance(outcome, Failed) and not outcome.reason.is_bug)
    return is_a_stop and bool(children_to_cancel(journal) or journal.undoable())


def stop_run(bus: Bus, lease: Lease, definition: Definition | None, stopping: str) -> Outcome | None:
    """Take a stopping run towards its end, which is returned once there is nothing left to do or to wait for.

    No step of the body's is under way. It returns None if there are undos, and no `definition` to find them in.
    """
    journal = lease.journal
    stop = read_stop(stopping)
    lease.deferred.forget(MAIN)
    until = marked_until(lease.run)
    if until > now_millis():  # The runs that are cancelled with it must be marked first.
        return Suspended(wake_at=until, open_from=None, has_work_left=False)
    queued_steps = [record for record in journal.in_wait_queues() if not is_undo(record.position)]
    leave_queues_of_steps(lease.store, lease.limits, queued_steps)  # An undo or a child may need their slots.
    if outcome := _stop_children(bus, lease, stop):
        return outcome
    for record in journal.undoable():
        if record.begun:  # Its worker has died. Should that yet record a result first, it is undone like any other.
            _save(lease, record.cancelled())
    if not journal.undoable():
        return stop
    if definition is None:
        return None
    return _run_undos(bus, lease, definition) or stop


def _stop_children(bus: Bus, lease: Lease, stop: Failed | Cancelled) -> Suspended | Failed | None:
    """Cancel the run's children. Returns None once all have ended, and what they left is recorded."""
    children = cancel_children(bus, lease.run, lease.journal, stop)
    if live := [position for position, each in children.items() if not each.has_ended]:
        return Suspended(wake_at=None, open_from=min(live), has_work_left=False)
    for position, each in children.items():
        record = lease.journal.records[position]
        if each.obstacle:  # A child's steps are undone first.
            return Failed(_cannot_undo(record, each.obstacle))
        if left := what_a_child_left(lease.store, record, each):
            _save(lease, record.revised(**left))
    return None


def _run_undos(bus: Bus, lease: Lease, definition: Definition) -> Suspended | Failed | None:
    """Undo the run's steps, the last first. Returns None once every undo has ended."""
    dry_replay = run_dry_replay(bus, lease.store, lease.run, lease.journal, definition, lease.build)
    for record in lease.journal.undoable():
        if obstacle := obstacle_to_undoing(lease.store, record, dry_replay):  # The earlier steps must wait for this.
            return Failed(obstacle)
        branch = Branch(Replay(lease), undo_branch(record.position))
        match follow_undo(branch, record, dry_replay.undos[record.position], definition.retry):
            case Suspend():
                return branch.replay.suspended()
            case Abort(failure=failure):
                return Failed(failure)
            case EngineFault() | LeaseLost() as unwinding:
                raise unwinding
    return None


def obstacle_to_undoing(store: Store, record: StepRecord, dry_replay: DryReplay) -> Failure | None:
    """Find why the code can't run a step's undo."""
    if _can_be_undone(store, record, dry_replay):
        return None
    cause = dry_replay.failure or Failure("code_changed", "The workflow's code no longer reaches it for the same work.")
    return _cannot_undo(record, cause)


def _cannot_undo(record: StepRecord, cause: Failure) -> Failure:
    remedy = "Once the code fits, cancel the run to have its undos run."
    message = f"Step {record.name!r} can't be undone. {cause.message.removesuffix(remedy).rstrip('. ')}. {remedy}"
    return replace(cause, message=message, step=record.name, is_bug=True)


def _can_be_undone(store: Store, record: StepRecord, dry_replay: DryReplay) -> bool:
    undo = dry_replay.undos.get(record.position)
    if undo is None:
        return False
    try:
        if dry_replay.failure:  # It may have stopped at this very result.
            result_to_undo(store, record, undo)
    except (SignalError, ConfigError):
        return False
    return True


def _save(lease: Lease, record: StepRecord) -> None:
    save = save_step(lease.store, record)
    try:
        lease.store.commit(save)
    except RefusedError as refusal:
        record = refusal.found(save, StepRecord) or record
    lease.journal.add(record)

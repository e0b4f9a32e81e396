"""What stopping a run and repairing it share: ending its steps' children, and running its steps' undos."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._events import Bus
from crux_cloud._limits import leave_queues_of_steps
from crux_cloud._store import RefusedError, StepRecord
from crux_cloud._types import Failure
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import Failed, Suspended, Undo, is_undo, own_position, save_step, undo_branch
from crux_cloud._workflows.lease import Lease, commit_record
from crux_cloud._workflows.lifecycle import cancel_children_of, what_a_child_left
from crux_cloud._workflows.replay import Branch, Replay
from crux_cloud._workflows.steps import follow_undo, result_to_undo
from crux_cloud._workflows.unwinding import Abort, EngineFault, LeaseLost, Suspend

from .dry_replay import DryReplay, run_dry_replay


class UndoFinder:
    """Finds the undos of a run's steps, by a dry replay of each edition of its journal that has one of them."""

    def __init__(self, bus: Bus, lease: Lease, definition: Definition) -> None:
        self._bus = bus
        self._lease = lease
        self._definition = definition
        self._dry_replays: dict[int, DryReplay] = {}

    def find(self, record: StepRecord) -> Undo | Failed:
        """Return the step's undo, or else the run's outcome for want of it."""
        dry_replay = self._dry_replay(record.edition)
        undo = dry_replay.undos.get(own_position(record.position))
        # A replay that has failed may have stopped at this very result.
        if undo and not (dry_replay.failure and self._refuses_its_result(record, undo)):
            return undo
        cause = dry_replay.failure or Failure(
            "code_changed", "The workflow's code no longer reaches it for the same work."
        )
        misfit = f"it no longer reaches the undo of step {record.name!r}"
        return Failed(_cannot_undo(self._lease, record, cause), misfit=misfit)

    def obstacle(self, records: Sequence[StepRecord]) -> Failed | None:
        """Return the run's outcome if the undo of any of these steps can't be found."""
        return next((found for found in map(self.find, records) if isinstance(found, Failed)), None)

    def _dry_replay(self, edition: int) -> DryReplay:
        if edition not in self._dry_replays:
            lease = self._lease
            journal = [*lease.journal.earlier, lease.journal][edition]
            found = run_dry_replay(self._bus, lease.store, lease.run, journal, self._definition, lease.code.id)
            self._dry_replays[edition] = found
        return self._dry_replays[edition]

    def _refuses_its_result(self, record: StepRecord, undo: Undo) -> bool:
        try:
            result_to_undo(self._lease.store, record, undo)
        except (SignalError, ConfigError):
            return True
        return False


def leave_wait_queues(lease: Lease) -> None:
    """Give up the places of the body's steps, since an undo or a child may need their slots."""
    queued_steps = [record for record in lease.journal.in_wait_queues() if not is_undo(record.position)]
    leave_queues_of_steps(lease.store, lease.limits, queued_steps)


def end_children(bus: Bus, lease: Lease, records: list[StepRecord], reason: Failure) -> Suspended | Failed | None:
    """Cancel these steps' children. Returns None once all have ended, and what they left is recorded."""
    children = cancel_children_of(bus, lease.run, records, reason)
    if live := [position for position, each in children.items() if not each.has_ended]:
        return Suspended(wake_at=None, open_from=min(live), has_work_left=False)
    for position, each in children.items():
        record = lease.journal.records[position]
        if each.obstacle:  # A child's steps are undone first.
            return Failed(_cannot_undo(lease, record, each.obstacle))
        if each.left_by_bug and not lease.run.stopping:  # Its undo would later take back the work of its repeat.
            cause = Failure("run_failed", f"An undo of run {each.left_by_bug} has failed by a bug.")
            return Failed(_cannot_undo(lease, record, cause))
        if left := what_a_child_left(lease.store, record, each):
            _save(lease, record.revised(**left))
    return None


def give_up_lost_attempts(lease: Lease, records: Sequence[StepRecord]) -> None:
    """Record which of these steps' workers have died. Should one yet record a result first, it is undone as usual."""
    for record in records:
        if record.begun and record.can_undo:
            _save(lease, record.cancelled())


def run_undos(
    lease: Lease, definition: Definition, finder: UndoFinder, records: Sequence[StepRecord]
) -> Suspended | Failed | None:
    """Undo these steps, in this order. Returns None once every undo has ended."""
    for record in records:
        undo = finder.find(record)
        if isinstance(undo, Failed):  # The earlier steps must wait for this.
            return undo
        branch = Branch(Replay(lease), undo_branch(record.position))
        match follow_undo(branch, record, undo, definition.retry):
            case Suspend():
                return branch.replay.suspended()
            case Abort(failure=failure):
                return Failed(failure)
            case EngineFault() | LeaseLost() as unwinding:
                raise unwinding
    return None


_AFTER_A_STOP = "Once the code fits, cancel the run to have its undos run."
_AFTER_A_REPAIR = "Once the code fits, retry the run to finish taking it back."


def _cannot_undo(lease: Lease, record: StepRecord, cause: Failure) -> Failure:
    is_for_a_repair = lease.run.pending_repair and not lease.run.stopping
    remedy = _AFTER_A_REPAIR if is_for_a_repair else _AFTER_A_STOP
    message = (
        f"Step {record.name!r} can't be undone. {cause.message.removesuffix(_AFTER_A_STOP).rstrip('. ')}. {remedy}"
    )
    return replace(cause, message=message, step=record.name, is_bug=True)


def _save(lease: Lease, record: StepRecord) -> None:
    save = save_step(lease.store, record)
    try:
        commit_record(lease, record, save)
    except RefusedError as refusal:
        record = refusal.found(save, StepRecord) or record
    lease.journal.add(record)

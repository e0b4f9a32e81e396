"""A run that is cancelled, times out or fails: its children stop, its steps are undone, and only then does it end."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeGuard

from crux_cloud._codec import decode_result
from crux_cloud._errors import StoreError
from crux_cloud._events import Bus
from crux_cloud._flow import leave_lines_of_steps
from crux_cloud._store import RefusedError, StepRecord
from crux_cloud._user_code import NonRetryableError
from crux_cloud._util import MAX_NAME

from .branch import Branch, Replay, Undo
from .cancelling import cancel_children
from .definition import Definition
from .driver import drive
from .journal import MAIN, Journal, is_undo, save_step, undo_branch
from .lease import Lease
from .options import Retry, StepOptions, declared_options
from .outcomes import Cancelled, Ended, Failed, Outcome, Suspended
from .replaying import survey_run
from .steps import plan_run
from .unwinding import EngineFault, LeaseLost, Suspend

# The code is at fault, and the run can go on once that is mended. An undo would rule that out.
_MENDABLE = ("ambiguous_wait", "code_changed", "event_expired", "not_awaited", "not_durable")
_LEAST_ATTEMPTS = 3


def must_stop_first(outcome: Ended, journal: Journal) -> TypeGuard[Failed | Cancelled]:
    if isinstance(outcome, Cancelled) or (isinstance(outcome, Failed) and outcome.reason.code == "timed_out"):
        return bool(journal.children() or journal.undoable())
    if isinstance(outcome, Failed) and outcome.reason.code not in _MENDABLE:
        return bool(journal.undoable()) or any(record.child_was_stopping for record in journal.records.values())
    return False


def stop_run(bus: Bus, lease: Lease, definition: Definition | None, outcome: Failed | Cancelled) -> Outcome:
    """No step of the body's is under way. Returns `outcome` once there is nothing left to do or to wait for."""
    lease.forget(MAIN)
    in_line = [record for record in lease.journal.in_line() if not is_undo(record.position)]
    leave_lines_of_steps(lease.store, lease.limits, in_line)  # An undo or a child may need their slots.
    if live_children := cancel_children(bus, lease.journal)[1]:
        return Suspended(wake_at=None, open_from=min(live_children), has_work_left=False)
    for record in lease.journal.undoable():
        if record.begun:
            _give_up_on(lease, record)
    if not (completed := lease.journal.undoable()):
        return outcome
    if definition is None:
        raise EngineFault(StoreError(f"The deployed code has no workflow named {lease.run.workflow!r}."))
    undos = survey_run(bus, lease.store, lease.run, lease.journal, definition).undos
    for record in completed:
        branch = Branch(Replay(lease), undo_branch(record.position))
        match branch.follow(partial(_undo, branch, record, undos.get(record.position), definition.retry)):
            case Suspend():
                return branch.replay.suspended()
            case EngineFault() | LeaseLost() as unwinding:
                raise unwinding
    return outcome


def _give_up_on(lease: Lease, record: StepRecord) -> None:
    """Its worker has died. Should that yet record a result first, the step is undone like any other."""
    save = save_step(lease.store, cancelled := record.cancelled())
    try:
        lease.store.table.commit(save)
    except RefusedError as refusal:
        cancelled = refusal.found(save, StepRecord) or cancelled
    lease.journal.add(cancelled)


def _undo(branch: Branch, record: StepRecord, undo: Undo | None, default: Retry) -> None:
    fn = undo.options.undo if undo else None

    def with_result(function: Callable[..., Any] | None) -> object:
        if undo is None or function is None:
            raise NonRetryableError(f"The workflow's code no longer reaches step {record.name!r} with an undo=.")
        return function(
            decode_result(branch.store.values.read(record.result or "null"), "Its result", undo.result_type)
        )

    own, steps = declared_options(fn), (undo and undo.options.retries) or default
    patient = Retry(max(steps.attempts, _LEAST_ATTEMPTS), steps.first, steps.factor, steps.longest)
    options = StepOptions(own.retries, own.timeout, at_most_once=own.at_most_once, limit=own.limit)
    drive(
        branch,
        plan_run(
            branch, f"undo {record.name}"[:MAX_NAME], partial(with_result, fn), options, patient, "undo", with_result
        ),
    )

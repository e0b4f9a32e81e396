"""Carrying out a repair: the later steps' children are cancelled, any undos run, and the journal gets a new edition.

Nothing that a replay reads changes before the last write, so a worker that is cut short leaves it all to the next.
"""

from __future__ import annotations

from dataclasses import replace

from crux_cloud._events import Bus
from crux_cloud._observer import RunTakenBack, telling
from crux_cloud._services import batches
from crux_cloud._store import JournalId, Repair, RunRecord, StepRecord, Write, copy_with
from crux_cloud._util import in_parallel, now_millis
from crux_cloud._workflows.admission import take_key_in_turn
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import (
    CANCEL_ON,
    MAIN,
    Failed,
    Suspended,
    as_bug,
    describe_failure,
    input_reader,
    parent_taken_back,
    read_failure,
)
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.lifecycle import with_children_to_end
from crux_cloud._workflows.repair import Scope, scope_of
from crux_cloud._workflows.starting import deadline_from
from crux_cloud._workflows.unwinding import LeaseLost

from .fit_check import unknown_workflow
from .undoing import UndoFinder, end_children, give_up_lost_attempts, leave_wait_queues, run_undos

_RECORDS_AT_ONCE = 25  # A transaction takes 4 MB.


def repair_run(bus: Bus, lease: Lease, definition: Definition | None, repair: Repair) -> Suspended | Failed | None:
    """Take the run towards its next edition. Returns None once it has that, and has been queued to go on."""
    store, journal = lease.store, lease.journal
    lease.deferred.forget(MAIN)
    journal.add_all(store.steps.read(journal.id))  # The request may have reopened failed undos.
    scope = scope_of(store, lease.run, journal, repair)
    while undone := scope.undone_but_kept():  # A `step.undo` has crossed the request.
        scope.take_back(undone[0])
        scope.take_up_stopped_branches()

    leave_wait_queues(lease)
    with_children = with_children_to_end(store, lease.run, journal, scope.taken_back)
    if outcome := end_children(bus, lease, with_children, parent_taken_back(lease.run.id)):
        return outcome
    give_up_lost_attempts(lease, scope.taken_back)
    if outcome := _undo(bus, lease, definition, scope, repair):
        return outcome
    _begin_next_edition(lease, definition, scope, repair)
    return None


def _undo(
    bus: Bus, lease: Lease, definition: Definition | None, scope: Scope, repair: Repair
) -> Suspended | Failed | None:
    if to_undo := scope.to_undo(repair):
        if definition is None:
            return unknown_workflow(lease.run)
        finder = UndoFinder(bus, lease, definition)
        outcome = (
            finder.obstacle(to_undo) or _take_key(lease, definition) or run_undos(lease, definition, finder, to_undo)
        )
        if outcome:
            return outcome
    failed_undos = scope.failed_undos() if repair.undo else []
    return _failed_to_undo(failed_undos[0], repair) if failed_undos else None


def _take_key(lease: Lease, definition: Definition) -> Suspended | Failed | None:
    """An undo is the run's work too, so it mustn't overlap with that of another run of its key."""
    try:
        blocked = take_key_in_turn(lease, definition, input_reader(lease.store, lease.run))
    except Exception as error:
        return Failed(as_bug(describe_failure(error, f"Workflow {definition.name!r} failed", "workflow_failed")))
    return Suspended(wake_at=blocked.until, open_from=None, has_work_left=False) if blocked else None


def _failed_to_undo(undo: StepRecord, repair: Repair) -> Failed:
    """To go on would do that step's work a second time."""
    cause = read_failure(undo.error or "{}")
    message = (
        f"The run can't be taken back to step {repair.step!r}. {cause.message.rstrip('.')}. "
        "Mend that, then retry the run to finish taking it back."
    )
    return Failed(replace(cause, message=message, is_bug=True))


def _begin_next_edition(lease: Lease, definition: Definition | None, scope: Scope, repair: Repair) -> None:
    store, run = lease.store, lease.run
    secrets = [record.secret for record in scope.taken_back if record.secret]
    in_parallel(lambda secret: store.commit_if(store.questions.withdraw(run.id, secret)), secrets)

    edition = JournalId(run.id, run.edition + 1)
    records = [*scope.next_edition(), *(_watching_on(record, repair) for record in lease.journal.under(CANCEL_ON))]
    wanted = {record.position: copy_with(record, edition=edition.edition) for record in records}
    copied = {record.position: record for record in store.steps.read(edition)}  # By a worker that was cut short.
    writes: list[Write] = [store.steps.copy(each) for position, each in wanted.items() if copied.get(position) != each]
    writes += [store.steps.remove(each) for position, each in copied.items() if position not in wanted]
    writes += map(store.channels.disarm, lease.journal.waiters())
    for batch in batches(writes, _RECORDS_AT_ONCE):
        if not store.commit_if(store.runs.check_lease(run), *batch):
            raise LeaseLost

    # The deployed code may fit what is left, and has the fix.
    repaired = copy_with(run.unpinned(), edition=edition.edition, deadline=_new_deadline(run, definition))
    switch = store.runs.begin_edition(repaired, has_chunks=lease.chunks.stored.entries > 0)
    if not store.commit_if(telling(RunTakenBack(repaired, repair), switch)):
        raise LeaseLost


def _watching_on(cancel_on: StepRecord, repair: Repair) -> StepRecord:
    """Return the wait of a `cancel_on` for the next edition. An event that came after the run's end cancels nothing."""
    if repair.was != "completed" or cancel_on.finished:
        return cancel_on
    return copy_with(cancel_on, after=repair.stamp, cursor="")


def _new_deadline(run: RunRecord, definition: Definition | None) -> int | None:
    """Give a run that has a timeout all its time again."""
    if run.deadline is None:
        return None
    if definition is None:
        return now_millis() + run.deadline - run.created_at
    return deadline_from(definition, now_millis())

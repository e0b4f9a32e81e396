"""`app.runs.retry(from_step=)`: check that a run can be taken back, and ask its next worker to do that.

The request is one write to the run's item. So it is there whole or not at all, and a repeat finds it there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from crux_cloud._errors import ConfigError, RunError, quote
from crux_cloud._observer import RepairAsked, telling
from crux_cloud._store import MAX_WRITES, Repair, RunRecord, StepRecord, Store, Write, copy_with, write_repairs
from crux_cloud._util import RESERVED, new_id
from crux_cloud._workflows.journal import CANCEL_ON, Journal, save_step
from crux_cloud._workflows.keys import keep_key_if_last_holder, not_retryable
from crux_cloud._workflows.lifecycle import (
    ancestors_that_allow_a_retry,
    guards_of,
    has_halted_stopping,
    has_invoked,
    later_step,
    note_loose_run_below,
    retry_run,
    status_of,
    was_undone_by_a_stop,
)

from .finding import NoSuchStep, find_step, full_name
from .scope import Scope, scope_of

MAX_REPAIRS = 20
_LONGEST_NAME_NOTED = 200


FindMisfit = Callable[[RunRecord, Journal], str | None]
"""It says why the code at hand doesn't fit this journal of a run, if it doesn't."""


class RepairPlan(NamedTuple):
    repair: Repair
    journal: Journal
    scope: Scope
    guards: list[Write]
    """The writes that go with the request, which keep the run's ancestors and its key as they were found."""
    keeps_key: bool
    above: Sequence[RunRecord] = ()
    """These are the ancestors of a run that has ended, to which it will be a loose run."""


def check_repair_options(from_step: object, undo: object) -> None:
    if type(undo) is not bool:
        raise ConfigError(f"undo must be True or False, not {quote(undo)}.")
    if from_step is None and undo:
        raise ConfigError("undo is for the steps from a given one on. Give from_step too, or cancel the run.")
    if from_step is not None and not (isinstance(from_step, str) and from_step):
        raise ConfigError(f"from_step must be the name of a step, not {quote(from_step)}.")


def retry_or_repair(
    store: Store, run: RunRecord, find_misfit: FindMisfit, from_step: str | None = None, *, undo: bool = False
) -> None:
    """Have a failed run go on or, with `from_step`, have any run taken back."""
    if from_step is None:
        retry_run(store, run)
    else:
        ask_for_repair(store, run, find_misfit, from_step, undo=undo)


def ask_for_repair(
    store: Store, run: RunRecord, find_misfit: FindMisfit, from_step: str, *, undo: bool, job: str | None = None
) -> None:
    """Have the run taken back to just before a step. Raise `RunError` if it can't be."""
    budget = store.budget()
    stamp = new_id()
    while not _was_asked_before(run, stamp, job):
        try:
            plan = plan_repair(store, run, find_misfit, from_step, undo=undo)
        except NoSuchStep:
            if _has_yet_to_get_back_to(run, from_step, undo=undo):
                return
            raise
        if run.live and run.pending_repair:  # It is this very repair.
            return
        note_loose_run_below(store, plan.above)
        if store.commit_if(*_request(store, run, plan, plan.repair._replace(stamp=stamp, job=job))):
            store.values.discard(run.output)
            return
        budget.wait("the run kept changing")
        run = store.runs.get(run.id) or copy_with(run, expiring=True)


def plan_repair(store: Store, run: RunRecord, find_misfit: FindMisfit, from_step: str, *, undo: bool) -> RepairPlan:
    """Work out what a repair would do, and change nothing. Raise `RunError` if the run can't have it."""
    _check_has_its_data(run)
    journal = Journal.read(store, run)
    step = find_step(run, journal, from_step)
    _check_status(run)
    name = full_name(journal, step)[:_LONGEST_NAME_NOTED]
    repair = Repair(new_id(), step.position, name, undo, run.status if run.ended else "live", run.failed_at)
    if pending := run.pending_repair:
        if run.live and (pending.position, pending.undo) != (step.position, undo):
            raise not_retryable(run, f"it is being taken back to step {pending.step!r}. Wait until that is done")
        repair = repair._replace(was=pending.was, failed_at=pending.failed_at)  # That one has failed.

    scope = scope_of(store, run, journal, repair)
    if undone := scope.undone_but_kept():
        first = full_name(journal, undone[0])
        raise not_retryable(run, f"its earlier step {first!r} has been undone. Retry it from that step")
    _check_events_are_kept(store, run, scope)
    if not (run.pinned_to or pending):  # A pinned run is known to be on old code, and a repair that has begun must end.
        _check_code_fits(run, journal, scope, find_misfit)
    if run.live:
        return RepairPlan(repair, journal, scope, [], keeps_key=True)
    key_writes = keep_key_if_last_holder(store, run)
    above = ancestors_that_allow_a_retry(store, run)
    guards = [*_guard_of_its_step(store, run, above), *guards_of(store, above), *key_writes]
    return RepairPlan(repair, journal, scope, guards, bool(key_writes), above)


def can_be_taken_back(run: RunRecord) -> bool:
    """Return whether the run's own item allows a repair. Its journal, its parent or its key may yet refuse one."""
    try:
        _check_has_its_data(run)
        _check_status(run)
    except RunError:
        return False
    return True


def _request(store: Store, run: RunRecord, plan: RepairPlan, repair: Repair) -> list[Write]:
    repairs = write_repairs([*run.repairs[: run.edition], repair]) or ""
    if run.live:
        request = store.runs.ask_for_repair(run, repairs)
    else:
        request = store.runs.reopen(copy_with(run, repairs_text=repairs), keeps_key=plan.keeps_key)
    failed_undos = plan.scope.failed_undos() if repair.undo else []
    tried_again = [save_step(store, undo.to_be_tried_again()) for undo in failed_undos]
    # Any undos that don't fit fail this repair, and are tried again by the next.
    return [telling(RepairAsked(run, repair), request), *plan.guards, *tried_again][:MAX_WRITES]


def _was_asked_before(run: RunRecord, stamp: str, job: str | None) -> bool:
    """Return whether an unanswered try of this call has stored the request, or an earlier try of the job's page."""
    return any(repair.stamp == stamp or (job and repair.job == job) for repair in run.repairs)


def _has_yet_to_get_back_to(run: RunRecord, from_step: str, *, undo: bool) -> bool:
    """Return whether the last repair was this one, so that the step is missing only because it was taken back."""
    if not (run.live and run.repairs) or run.stopping:
        return False
    last = run.repairs[-1]
    return last.undo == undo and (last.step == from_step or last.step.endswith(f"].{from_step}"))


def _check_has_its_data(run: RunRecord) -> None:
    if run.workflow.startswith(RESERVED):
        raise not_retryable(run, "it is one of the library's own, and can't be taken back to a step")
    if run.erased_by or run.expiring:
        raise not_retryable(run, "its data has been erased. Start a new run")


def _check_status(run: RunRecord) -> None:
    if status_of(run) in ("cancelled", "skipped"):
        raise not_retryable(run, f"it is {status_of(run)}, and only a live, failed or completed run can be taken back")
    if run.stopping:
        raise not_retryable(run, "it is failing, and its steps are being undone. Wait until it has ended")
    if has_halted_stopping(run):
        raise not_retryable(run, "it was being stopped. Retry it without a step, to finish that")
    if run.continued_as:
        raise not_retryable(run, f"it has continued as run {run.continued_as}, which has gone on from its work")
    if run.edition >= MAX_REPAIRS:
        raise not_retryable(run, f"it has been taken back {MAX_REPAIRS} times, which is the limit. Start a new run")


def _check_code_fits(run: RunRecord, journal: Journal, scope: Scope, find_misfit: FindMisfit) -> None:
    """Otherwise the run would be pinned, and repeat its work with the code that the repair is meant to replace."""
    staying = Journal(run)
    staying.add_all([*scope.next_edition(), *journal.under(CANCEL_ON)])
    if misfit := find_misfit(run, staying):
        raise not_retryable(
            run,
            f"the code doesn't fit the steps that would stay, so its fix wouldn't reach the run: {misfit}. "
            "Go back to a step from before that change, or guard the change with step.version",
        )


def _check_events_are_kept(store: Store, run: RunRecord, scope: Scope) -> None:
    """Retention keeps no events for the waits of a run that has completed."""
    waits = [*(record for record in scope.kept if record.result is None), *scope.taken_back]
    needed = {record.event: record for record in waits if record.event}
    kept = {event.id for event in store.events.get_many(needed) if not event.gone}
    for event_id, record in needed.items():
        if event_id not in kept:
            raise not_retryable(
                run, f"the event that step {record.name!r} received is no longer stored. Start a new run"
            )


def _guard_of_its_step(store: Store, run: RunRecord, above: list[RunRecord]) -> list[Write]:
    """Return the writes that keep an ended child's parent from using its outcome. Refuse if it has done so already."""
    if not run.parent:
        return []
    if not above:
        raise not_retryable(run, f"its parent, run {run.parent}, has ended and been removed")
    parent = above[0]
    journal = Journal.read(store, parent)
    step = journal.records.get(run.parent_position)
    if step is None or not has_invoked(store, step, run):
        raise not_retryable(run, f"its parent, run {parent.id}, has been taken back, and no longer waits for it")
    if parent.live and not parent.stopping and not step.finished:
        return [store.steps.save(step.revised())]
    if parent.status == "failed" and (not step.has_result if parent.map_terms else _would_wait_again(journal, step)):
        return []
    if parent.map_terms:
        raise not_retryable(
            run, f"a step.map of run {run.mapped_by} has used its outcome. Retry that run from that step"
        )
    name = full_name(journal, step)
    raise not_retryable(
        run, f"its parent, run {parent.id}, has used its outcome in step {name!r}. Retry the parent from that step"
    )


def _would_wait_again(journal: Journal, step: StepRecord) -> bool:
    """Return whether a retry of a failed parent would wait for the child of this step."""
    has_gone_on = step.has_result or step.status == "cancelled" or later_step(journal, step.position)
    return not (has_gone_on or was_undone_by_a_stop(journal))

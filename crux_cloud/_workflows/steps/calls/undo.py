"""`step.undo`, and the undo of one step, which a stopping run takes too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from crux_cloud._codec import decode_result
from crux_cloud._store import StepRecord, Store, copy_with
from crux_cloud._user_code import mocked
from crux_cloud._util import MAX_NAME, new_id, observe_id
from crux_cloud._workflows.declaring import Retry, StepOptions, declared_options
from crux_cloud._workflows.journal import (
    MAIN,
    UNDO_ALL,
    Journal,
    Undo,
    error_of,
    key_of_attempts,
    key_of_undo,
    undo_branch,
)
from crux_cloud._workflows.replay import (
    Begin,
    Branch,
    Ending,
    Follow,
    Plan,
    Returned,
    Save,
    StoreWork,
    drive,
    precedent_of,
    reach,
)
from crux_cloud._workflows.unwinding import Unwind

from .run import plan_run
from .slots import arguments_of

_LEAST_ATTEMPTS = 3


def plan_undo_all(branch: Branch, name: str, scope: str, default: Retry) -> Plan[None]:
    """Undo the steps that the branch `scope` has completed, the last first."""
    journal = branch.lease.journal
    record = reach(branch, name, UNDO_ALL)
    while not record.finished:
        yield Begin()
        if not record.is_stored:
            record = yield Save(record.revised(after=new_id(), scope=scope))
            continue
        observe_id(record.after)
        # Where the body has only now come to give up, it also gives up what it had done before a repair.
        for step in journal.undoable(scope) if precedent_of(branch, record) else journal.to_undo(scope):
            if step.has_result:
                yield from _undo_one(branch, step, default)
        # An undo's stamp lacks the random half of an id, and may be the one that this step began with.
        failed = [each for each in journal.failed_undos(scope) if each.after >= record.after[:16]]
        ended = record.revised(status="failed" if failed else "completed", after=new_id())
        record = yield Save(copy_with(ended, error=failed[0].error) if failed else ended)
    observe_id(record.after)
    if record.status == "failed":
        raise error_of(record)


def _undo_one(branch: Branch, step: StepRecord, default: Retry) -> Plan[None]:
    undo = branch.replay.undos.get(step.position)
    if undo is None:
        branch.code_changed(step.name, f"step {step.name!r} is no longer reached with its undo=")
    own_branch = Branch(branch.replay, undo_branch(step.position), branch)
    (ending,) = yield Follow([partial(follow_undo, own_branch, step, undo, default)], limit=1, may_work=True)
    if isinstance(ending, Unwind):
        raise ending
    precedents = branch.lease.journal.precedents
    if precedents is not None and isinstance(ending, Returned):
        precedents.note_undone(step)


def follow_undo(branch: Branch, record: StepRecord, undo: Undo, default: Retry) -> Ending:
    """Undo the step of `record`, by a step in the undo's own branch."""
    fn = undo.options.undo
    assert fn

    def with_result(function: Callable[..., Any]) -> object:
        return function(result_to_undo(branch.store, record, undo))

    own = declared_options(fn)
    of_its_step = undo.options.retries or default
    attempts = max(of_its_step.attempts, _LEAST_ATTEMPTS)
    patient = Retry(attempts, of_its_step.first, of_its_step.factor, of_its_step.longest)
    limit = own.limit or undo.options.limit
    # The key function of the step's limit was written for the step's arguments.
    for_keys = arguments_of(undo.call) if undo.call and not own.limit else with_result
    options = StepOptions(retries=own.retries, timeout=own.timeout, at_most_once=own.at_most_once, limit=limit)
    name = f"undo {record.name}"[:MAX_NAME]
    plan = plan_run(
        branch,
        name,
        lambda: with_result(mocked(name, fn)),
        options,
        patient,
        "undo",
        for_keys,
        key_of_undo(record, name),
    )
    was_taken_back = record.edition < branch.lease.run.edition
    if was_taken_back:
        plan = _unless_its_child_has_undone(branch, record, name, plan)
    return branch.follow(partial(undo.context.copy().run, drive, branch, plan))


def _unless_its_child_has_undone(branch: Branch, taken_back: StepRecord, name: str, plan: Plan[Any]) -> Plan[Any]:
    """Leave the undo of a child's work as uncertain, if the child that repeats it has undone some of that."""
    has_begun = branch.unreached is not None
    if has_begun or not (taken_back.child and (yield StoreWork(partial(_repeat_has_undone, branch, taken_back)))):
        return (yield from plan)
    record = reach(branch, name, "undo")
    yield Begin()
    yield Save(record.revised(status="cancelled", in_doubt=True, after=new_id()))


def _repeat_has_undone(branch: Branch, taken_back: StepRecord) -> bool:
    store, journal = branch.store, branch.lease.journal
    later = (
        record for edition in [*journal.earlier, journal][taken_back.edition + 1 :] for record in edition.under(MAIN)
    )
    repeats = [each.child or each.repeats for each in later if each.attempt_key == key_of_attempts(taken_back)]
    children = store.runs.get_many(child for child in dict.fromkeys(repeats) if child and child != taken_back.child)
    return any(Journal.read(store, store.runs.latest(child)).undos() for child in children)


def result_to_undo(store: Store, record: StepRecord, undo: Undo) -> Any:
    return decode_result(store.values.read(record.result or "null"), "Its result", undo.result_type)

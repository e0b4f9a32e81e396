"""`app.runs.retry`: a failed run goes on from the failure that ended it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from crux_cloud._errors import RunError
from crux_cloud._observer import RunRetried, telling
from crux_cloud._store import RunRecord, StepRecord, Store, Write
from crux_cloud._util import now_millis
from crux_cloud._workflows.journal import (
    MAIN,
    UNDO_ALL,
    Journal,
    parent_stopped,
    read_failure,
    read_stop,
    undo_all_for,
    write_stop,
)
from crux_cloud._workflows.keys import keep_key_if_last_holder, not_retryable, retake_key

from .ancestry import ancestors_that_allow_a_retry, check_may_be_repeated, guards_of
from .failed_steps import failed_steps_to_retry, groups_around, later_step
from .loose_runs import note_loose_run_below
from .reopening import has_halted_stopping, reopen, reopen_to_stop
from .status import reason_of, status_of

RetryChild = Callable[[RunRecord], None]


def retry_run(store: Store, run: RunRecord) -> None:
    """Reopen a failed run, and the steps that are to be tried again. Raise `RunError` if it can't be retried."""
    _check_run(run)
    budget = store.budget()
    while True:
        above = [] if has_halted_stopping(run) else ancestors_that_allow_a_retry(store, run)
        try:
            return _retry(store, run, above)
        except RunError:
            if not above or store.commit_if(*guards_of(store, above)):
                raise
        budget.wait("the runs above it kept changing")


def retry_awaited_child(store: Store, child: RunRecord) -> None:
    """Retry a run, as the worker of the parent that waits for it."""
    _retry(store, child, above=[])


def _retry(store: Store, run: RunRecord, above: list[RunRecord]) -> None:
    """Retry a run. It is a loose one to the ancestors `above`, at least until they are reopened in turn."""
    _check_run(run)
    if run.last_stop and has_halted_stopping(run):  # It goes on stopping.
        reopen_to_stop(store, run, write_stop(read_stop(run.last_stop)))
        return
    journal = Journal.read(store, run)
    if run.pending_repair:
        _resume_repair(store, run, journal, above)
        return
    _check_can_go_on(run, journal)
    key_writes = retake_key(store, run)
    _steps_to_reopen(store, run, journal, retry_child=lambda _child: None)  # It may refuse, before any child goes on.

    above = note_loose_run_below(store, above)
    steps = _steps_to_reopen(store, run, journal, partial(_retry, store, above=[run, *above]))
    _reopen(store, run, steps, key_writes, above)


def _steps_to_reopen(store: Store, run: RunRecord, journal: Journal, retry_child: RetryChild) -> list[StepRecord]:
    steps = _reopen_failed_steps(store, journal, run.failed_at, retry_child)
    steps += _reopen_cancelled_steps(store, journal, reopened=_positions(steps))
    steps += _resume_children(store, run, journal, retry_child, reopened=_positions(steps))
    steps += _renew_open_questions(journal, reopened=_positions(steps))
    return steps


def _resume_repair(store: Store, run: RunRecord, journal: Journal, above: list[RunRecord]) -> None:
    """Have a run that failed while it was being taken back go on with that."""
    undos = [record.to_be_tried_again() for record in journal.failed_undos()]
    _reopen(store, run, undos, keep_key_if_last_holder(store, run), note_loose_run_below(store, above))


def _reopen(
    store: Store, run: RunRecord, steps: list[StepRecord], key_writes: list[Write], above: list[RunRecord]
) -> None:
    reopen_run = telling(RunRetried(run), store.runs.reopen(run, keeps_key=bool(key_writes)))
    if not reopen(store, run, steps, [reopen_run, *key_writes, *guards_of(store, above)]):
        was_retried_meanwhile = store.runs.require(run.id).retries != run.retries
        if not was_retried_meanwhile:
            raise not_retryable(run, "it changed meanwhile. Try again")


def was_undone_by_a_stop(journal: Journal) -> bool:
    """Return whether stopping the run has undone any step.

    What the body's own `step.undo` has undone doesn't count: the body knows of that, and can go on from there.
    """
    records = journal.under(MAIN)
    undo_alls = [record for record in records if record.method == UNDO_ALL]
    last_undo_all = max((record.after for record in undo_alls), default="")
    if any(not undo.finished or undo.after > last_undo_all for undo in journal.undos_of_taken_back()):
        return True
    return any(
        record.can_undo and journal.undo_of(record) and not undo_all_for(record, undo_alls) for record in records
    )


def _check_run(run: RunRecord) -> None:
    if run.status != "failed":
        raise not_retryable(
            run, f"it is {status_of(run)}, and only a failed run can be, unless a step is given to go back to"
        )
    if run.map_terms:
        raise not_retryable(run, f"it is part of a step.map. Retry run {run.mapped_by}, which took that step")
    if run.erased_by:
        raise not_retryable(run, "its data has been erased. Start a new run")
    if run.has_worklist:
        raise not_retryable(run, "it has let go of its arguments. Start it again")


def _check_can_go_on(run: RunRecord, journal: Journal) -> None:
    if was_undone_by_a_stop(journal):
        raise not_retryable(run, "some of its steps have been undone. Start a new run")
    if run.is_past_deadline(now_millis()):
        raise not_retryable(run, "its timeout= has passed. Start a new run")
    if not run.failed_at:
        return
    if later := later_step(journal, run.failed_at):
        raise not_retryable(run, f"its body caught the failure and went on to step {later.name!r}. Start a new run")
    if _was_answered_with_an_error(journal.records[run.failed_at]):
        raise not_retryable(run, "its question was answered with an error, and that answer stays. Start a new run")


def _was_answered_with_an_error(record: StepRecord) -> bool:
    return record.question is not None and read_failure(record.error or "{}").code == "step_failed"


def _positions(records: list[StepRecord]) -> set[str]:
    return {record.position for record in records}


def _reopen_failed_steps(
    store: Store, journal: Journal, failed_at: str | None, retry_child: RetryChild
) -> list[StepRecord]:
    """Return new records for the failed steps that are to be tried again, and retry those steps' children."""
    positions = failed_steps_to_retry(journal, failed_at)
    steps = _reopen_step(store, journal.records[failed_at], retry_child) if failed_at else []
    for position in positions:
        if position != failed_at:
            with contextlib.suppress(RunError):  # Another child that can't be retried stays failed.
                steps += _reopen_step(store, journal.records[position], retry_child)
    undo_alls = [record for record in steps if record.method == UNDO_ALL]
    for undo_all in undo_alls:
        steps += [undo.to_be_tried_again() for undo in journal.failed_undos(undo_all.scope or MAIN)]
    one_for_each_position = {record.position: record for record in steps}
    return list(one_for_each_position.values())


def _reopen_step(store: Store, record: StepRecord, retry_child: RetryChild) -> list[StepRecord]:
    """Return the step's new record, or none if the step is still open. A child that has failed is retried."""
    if not record.finished:
        return []
    if record.method == "run":
        return [record.to_be_tried_again()]
    changes: dict[str, Any] = {"status": "running", "error": None, "result": None, "finished_at": None}
    if record.branches:
        changes["winner"] = None
    elif record.method == "wait_for_answer":
        changes |= _waiting_anew()
    elif record.method == "map":  # Its worker takes up the children, as there is room for them.
        changes["status"] = "waiting"
    elif record.child:
        child = store.runs.get(record.child)
        if child and child.status == "failed":
            retry_child(child)
        needs_new_child = child is None or child.status in ("cancelled", "skipped")
        record = _to_start_anew(store, record) if needs_new_child else record
        changes["status"] = "waiting"
    return [record.revised(**changes)]


def _reopen_cancelled_steps(store: Store, journal: Journal, reopened: set[str]) -> Iterator[StepRecord]:
    """Yield new records for the steps that the failure cancelled, so that their branches go on from where they were.

    What the body had itself given up stays cancelled: a task's step, or a step in a group that stays decided.
    """
    for record in journal.under(MAIN):
        if record.status != "cancelled" or record.order:
            continue
        groups = [group for group in groups_around(journal, record.position) if group.position not in reopened]
        if any(group.winner is not None or group.status in ("completed", "failed") for group in groups):
            continue
        changes = _waiting_anew() if record.question else {}
        to_go_on = record if record.has_result or record.method == "map" else _to_start_anew(store, record)
        yield to_go_on.revised(status="running", finished_at=None, child_was_stopping=False, **changes)


def _resume_children(
    store: Store, run: RunRecord, journal: Journal, retry_child: RetryChild, reopened: set[str]
) -> Iterator[StepRecord]:
    """Retry the children that a bug has failed meanwhile.

    Yield new records for the steps whose children the run's failure has cancelled, so that they start new ones.
    """
    open_steps = [journal.records[position] for position in sorted(journal.open - reopened)]
    step_of_child = {record.child: record for record in open_steps if record.child and record.method != "map"}
    for first in store.runs.get_many(step_of_child):
        child = store.runs.latest(first)
        reason = reason_of(child)
        if reason == parent_stopped(run.id, has_failed=True):
            yield _to_start_anew(store, step_of_child[first.id]).revised(status="running")
        elif reason and reason.is_bug:
            with contextlib.suppress(RunError):  # One that can't be retried stays failed.
                retry_child(child)


def _to_start_anew(store: Store, record: StepRecord) -> StepRecord:
    child = store.runs.get(record.child) if record.child else None
    if child:
        check_may_be_repeated(store, child)
    return record.without_child()


def _renew_open_questions(journal: Journal, reopened: set[str]) -> Iterator[StepRecord]:
    """Yield new records that give each open question its whole time for a heartbeat, since a failed run takes none."""
    for position in journal.open - reopened:
        record = journal.records[position]
        if record.question:
            yield record.revised(**_waiting_anew())


def _waiting_anew() -> dict[str, Any]:
    """Return the changes that have a wait for an answer count its time from now."""
    return {"wake_at": 0, "retried_at": now_millis()}

"""`app.runs.retry`: a failed run goes on from the failure that ended it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator
from typing import Any

from crux_cloud._errors import RunError
from crux_cloud._observer import RunRetried, telling
from crux_cloud._store import RunRecord, StepRecord, Store
from crux_cloud._util import now_millis
from crux_cloud._workflows.journal import (
    MAIN,
    UNDO_ALL,
    Journal,
    body_of,
    branch_of,
    failed_by_a_bug,
    is_in_a_task,
    parent_stopped,
    read_failure,
    read_stop,
    undo_all_for,
    write_stop,
)
from crux_cloud._workflows.keys import not_retryable, retake_key

from .reopening import has_halted_stopping, reopen, reopen_to_stop
from .status import reason_of, status_of


def retry_run(store: Store, run: RunRecord) -> None:
    if run.status != "failed":
        raise not_retryable(run, f"it is {status_of(run)}, and only a failed run can be")
    if run.erased_by:
        raise not_retryable(run, "its data has been erased. Start a new run")
    if run.has_worklist:
        raise not_retryable(run, "it has let go of its arguments. Start it again")
    if run.last_stop and has_halted_stopping(run):  # It goes on with that.
        reopen_to_stop(store, run, write_stop(read_stop(run.last_stop)))
        return
    journal = Journal.read(store, run.id)
    if was_undone_by_a_stop(journal):
        raise not_retryable(run, "some of its steps have been undone. Start a new run")
    if run.is_past_deadline(now_millis()):
        raise not_retryable(run, "its timeout= has passed. Start a new run")
    if run.failed_at and (later := _later_step(journal, run.failed_at)):
        raise not_retryable(run, f"its body caught the failure and went on to step {later.name!r}. Start a new run")
    if run.failed_at and _was_answered_with_an_error(journal.records[run.failed_at]):
        raise not_retryable(run, "its question was answered with an error, and that answer stays. Start a new run")
    readmission = retake_key(store, run)
    reopened = _reopened_steps(store, journal, run.failed_at)
    reopened += _stopped_by_the_failure(journal, {record.position for record in reopened})
    reopened += _resume_children(store, run, journal, {record.position for record in reopened})
    reopened += _waits_for_answers(journal, {record.position for record in reopened})
    if not reopen(store, run, reopened, [telling(RunRetried(run), store.runs.reopen(run)), *readmission]):
        was_retried_meanwhile = store.runs.require(run.id).retries != run.retries
        if not was_retried_meanwhile:
            raise not_retryable(run, "it changed meanwhile. Try again")


def was_undone_by_a_stop(journal: Journal) -> bool:
    """The body knows of what its own `step.undo` has undone, and can go on from there."""
    records = journal.under(MAIN)
    undo_alls = [record for record in records if record.method == UNDO_ALL]
    return any(
        record.can_undo and journal.undo_of(record) and not undo_all_for(record, undo_alls) for record in records
    )


def _was_answered_with_an_error(record: StepRecord) -> bool:
    return record.question is not None and read_failure(record.error or "{}").code == "step_failed"


def _waits_for_answers(journal: Journal, reopened: set[str]) -> Iterator[StepRecord]:
    """A failed run takes no heartbeats, so those that are still open get the whole time for one again."""
    for position in journal.open - reopened:
        if journal.records[position].question:
            yield journal.records[position].revised(**_waiting_anew())


def _waiting_anew() -> dict[str, Any]:
    return {"wake_at": 0, "retried_at": now_millis()}


def _reopened_steps(store: Store, journal: Journal, failed_at: str | None) -> list[StepRecord]:
    culprits = dict.fromkeys(_culprits(journal, failed_at) if failed_at else ())
    for position in list(_bugs_yet_to_be_raised(journal, culprits)):
        culprits |= dict.fromkeys(_culprits(journal, position))
    reopened = _reopened(store, journal.records[failed_at]) if failed_at else []
    for position in (each for each in culprits if each != failed_at):
        with contextlib.suppress(RunError):  # Another child that can't be retried stays failed.
            reopened += _reopened(store, journal.records[position])
    for undo_all in [each for each in reopened if each.method == UNDO_ALL]:
        reopened += [undo.to_be_tried_again() for undo in journal.failed_undos(undo_all.scope or MAIN)]
    return list({record.position: record for record in reopened}.values())


def _bugs_yet_to_be_raised(journal: Journal, reopened: Collection[str]) -> Iterator[str]:
    """Find the steps that a bug has failed in branches whose groups are open, or will be. One retry takes them all."""
    for record in filter(failed_by_a_bug, journal.under(MAIN)):
        groups = [
            journal.records[each] for each in _with_ancestors(journal, record.position)[1:] if each not in reopened
        ]
        is_open = not any(group.finished or group.winner is not None for group in groups)
        if is_open and not is_in_a_task(record.position) and _later_step(journal, record.position) is None:
            yield record.position


def _stopped_by_the_failure(journal: Journal, reopened: set[str]) -> Iterator[StepRecord]:
    """The other branches go on from where they were, less what the body had itself given up."""
    for record in journal.under(MAIN):
        if record.status == "cancelled" and not record.order:
            groups = (journal.records[each] for each in _with_ancestors(journal, record.position)[1:])
            around = (group for group in groups if group.position not in reopened)
            if not any(group.winner is not None or group.status in ("completed", "failed") for group in around):
                anew = _waiting_anew() if record.question else {}
                child = record.child if record.has_result else None
                yield record.revised(status="running", finished_at=None, child=child, child_was_stopping=False, **anew)


def _resume_children(store: Store, run: RunRecord, journal: Journal, reopened: set[str]) -> Iterator[StepRecord]:
    """Retry the children that a bug has failed meanwhile. Yields the steps whose children the failure has cancelled."""
    records = (journal.records[position] for position in sorted(journal.open - reopened))
    by_child = {record.child: record for record in records if record.child}
    for first in store.runs.get_many(by_child):
        child = store.runs.latest(first)
        reason = reason_of(child)
        if reason == parent_stopped(run.id, has_failed=True):
            yield by_child[first.id].revised(status="running", child=None)
        elif reason and reason.is_bug:
            with contextlib.suppress(RunError):  # One that can't be retried stays failed.
                retry_run(store, child)


def _with_ancestors(journal: Journal, position: str) -> list[str]:
    """The step, and each group around it."""
    parts = position.split(".")
    return [each for length in range(len(parts), 0, -2) if (each := ".".join(parts[:length])) in journal.records]


def _later_step(journal: Journal, position: str) -> StepRecord | None:
    for each in _with_ancestors(journal, position):
        last = journal.last(branch_of(each))
        if last and last.position != each:
            return last
        # A task's cancellation is recorded only if the body has gone on from it.
        if cancelled := next((other for other in _ended_after(journal, each) if other.status == "cancelled"), None):
            return journal.last(branch_of(cancelled.position))
    return None


def _ended_after(journal: Journal, position: str) -> list[StepRecord]:
    """The steps of the same body's other tasks that ended after this one."""
    order, body = journal.records[position].order, body_of(position)
    records = journal.under(body) if order else []
    return [record for record in records if record.order > order and body_of(record.position) == body]


def _culprits(journal: Journal, position: str) -> Iterator[str]:
    """The failed step, each group around it, and whatever ended those groups' other failed branches."""
    for each in _with_ancestors(journal, position):
        yield from _with_failed_branches(journal, each)


def _with_failed_branches(journal: Journal, position: str) -> Iterator[str]:
    """With the failures of other tasks too, which the body never got to see."""
    yield from _with_culprits_within(journal, position)
    for other in _ended_after(journal, position):
        if other.status == "failed" and journal.last(branch_of(other.position)) is other:
            yield from _with_culprits_within(journal, other.position)


def _with_culprits_within(journal: Journal, position: str) -> Iterator[str]:
    yield position
    record = journal.records[position]
    if record.method in ("all", "race") and record.status == "failed":
        for inner in json.loads(record.result or "[]"):
            if _later_step(journal, inner) is None:
                for each in _with_ancestors(journal, inner):
                    if len(each) > len(position):
                        yield from _with_failed_branches(journal, each)


def _reopened(store: Store, record: StepRecord) -> list[StepRecord]:
    if not record.finished:
        return []
    if record.method == "run":
        return [record.to_be_tried_again()]
    changes: dict[str, Any] = {"status": "running", "error": None, "result": None}
    if record.branches:
        changes["winner"] = None
    elif record.method == "wait_for_answer":
        changes |= _waiting_anew()
    elif record.child:
        child = store.runs.get(record.child)
        if child and child.status == "failed":
            retry_run(store, child)
        keeps_child = child is not None and child.status not in ("cancelled", "skipped")
        changes |= {"status": "waiting", "child": record.child if keeps_child else None}
    return [record.revised(finished_at=None, **changes)]

"""`app.runs.retry`: a failed run goes on from the failure that ended it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from crux_cloud._errors import RunError
from crux_cloud._observer import RunRetried, telling
from crux_cloud._store import MAX_WRITES, RefusedError, RunRecord, StepRecord, Store
from crux_cloud._util import now_millis

from .failures import read_failure
from .journal import Journal, body_of, branch_of, save_step
from .keys import not_retryable, readmit
from .report import status_of


def retry_run(store: Store, run: RunRecord) -> None:
    if run.status != "failed":
        raise not_retryable(run, f"it is {status_of(run)}, and only a failed run can be")
    if run.erased_by:
        raise not_retryable(run, "its data has been erased. Start a new run")
    if run.has_worklist:
        raise not_retryable(run, "it has let go of its arguments. Start it again")
    journal = Journal.read(store, run.id)
    if journal.undos():
        raise not_retryable(run, "some of its steps have been undone. Start a new run")
    if run.is_past_deadline(now_millis()):
        raise not_retryable(run, "its timeout= has passed. Start a new run")
    if run.failed_at and (later := _later_step(journal, run.failed_at)):
        raise not_retryable(run, f"its body caught the failure and went on to step {later.name!r}. Start a new run")
    if run.failed_at and _was_answered_with_an_error(journal.records[run.failed_at]):
        raise not_retryable(run, "its question was answered with an error, and that answer stays. Start a new run")
    readmission = readmit(store, run)
    reopened = _reopened_steps(store, journal, run.failed_at) if run.failed_at else []
    reopened += _waits_for_answers(journal, {record.position for record in reopened})
    # Innermost first, so that if this is cut short, the next retry still finds the rest.
    saves = [save_step(store, record) for record in sorted(reopened, key=lambda record: -len(record.position))]
    while len(saves) > MAX_WRITES - 2:
        store.table.commit_if(store.runs.still_ended(run), *saves[: MAX_WRITES - 2])
        del saves[: MAX_WRITES - 2]
    try:
        store.table.commit(telling(RunRetried(run), store.runs.reopen(run)), *saves, *readmission)
    except RefusedError:
        was_retried_meanwhile = store.runs.require(run.id).retries != run.retries
        if not was_retried_meanwhile:
            raise not_retryable(run, "it changed meanwhile. Try again") from None


def _was_answered_with_an_error(record: StepRecord) -> bool:
    return record.question is not None and read_failure(record.error or "{}").code == "step_failed"


def _waits_for_answers(journal: Journal, reopened: set[str]) -> Iterator[StepRecord]:
    """A failed run takes no heartbeats, so those that are still open get the whole time for one again."""
    for position in journal.open - reopened:
        if journal.records[position].question:
            yield journal.records[position].revised(**_waiting_anew())


def _waiting_anew() -> dict[str, Any]:
    return {"wake_at": 0, "retried_at": now_millis()}


def _reopened_steps(store: Store, journal: Journal, failed_at: str) -> list[StepRecord]:
    decisive_failure, *others = dict.fromkeys(_culprits(journal, failed_at))
    reopened = _reopened(store, journal.records[decisive_failure])
    for position in others:
        with contextlib.suppress(RunError):  # Another child that can't be retried stays failed.
            reopened += _reopened(store, journal.records[position])
    for group in [each.position for each in reopened if journal.records[each.position].winner is not None]:
        reopened += _stopped_by_the_failure(journal, group)
    return list({record.position: record for record in reopened}.values())


def _stopped_by_the_failure(journal: Journal, group: str) -> Iterator[StepRecord]:
    """The group's other branches go on from where they were, less what they had themselves given up."""
    for record in journal.under(f"{group}."):
        around = (journal.records[each] for each in _with_ancestors(journal, record.position)[1:] if each > group)
        has_lost_an_inner_race = any(each.winner is not None for each in around)
        if record.status == "cancelled" and not record.order and not has_lost_an_inner_race:
            anew = _waiting_anew() if record.question else {}
            yield record.revised(status="running", finished_at=None, child=None, child_was_stopping=False, **anew)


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
    changes: dict[str, Any] = {"status": "running", "error": None, "result": None}
    if record.method == "run":
        changes = {"status": "retrying", "wake_at": 0, "forgiven": record.attempts, "result": None}
    elif record.branches:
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

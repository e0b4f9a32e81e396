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

from .admission import not_retryable, readmit
from .journal import Journal, branch_of, save_step
from .report import status_of


def retry_run(store: Store, run: RunRecord) -> None:
    if run.status != "failed":
        raise not_retryable(run, f"it is {status_of(run)}, and only a failed run can be")
    journal = Journal.read(store, run.id)
    if journal.undos():
        raise not_retryable(run, "some of its steps have been undone. Start a new run")
    if run.is_past_deadline(now_millis()):
        raise not_retryable(run, "its timeout= has passed. Start a new run")
    if run.failed_at and (later := _later_step(journal, run.failed_at)):
        raise not_retryable(run, f"its body caught the failure and went on to step {later.name!r}. Start a new run")
    readmission = readmit(store, run)
    reopened = _reopened_steps(store, journal, run.failed_at) if run.failed_at else []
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


def _reopened_steps(store: Store, journal: Journal, failed_at: str) -> list[StepRecord]:
    decisive_failure, *others = dict.fromkeys(_culprits(journal, failed_at))
    reopened = _reopened(store, journal.records[decisive_failure])
    for position in others:
        with contextlib.suppress(RunError):  # Another child that can't be retried stays failed.
            reopened += _reopened(store, journal.records[position])
    for group in [
        each for each in reopened if each.method == "all" and journal.records[each.position].winner is not None
    ]:
        reopened += _stopped_by_fail_fast(journal, group.position)
    return list({record.position: record for record in reopened}.values())


def _stopped_by_fail_fast(journal: Journal, group: str) -> Iterator[StepRecord]:
    """The other branches go on from where they were. Those that had lost a race of their own stay cancelled."""
    for position, record in journal.records.items():
        if record.status == "cancelled" and position.startswith(f"{group}."):
            between = (
                journal.records[each] for each in _with_ancestors(journal, position)[1:] if len(each) > len(group)
            )
            if not any(each.winner is not None and each.status != "cancelled" for each in between):
                wake_at = 0 if record.method == "wait_for_answer" else record.wake_at
                yield record.revised(status="running", finished_at=None, child=None, wake_at=wake_at, order=0)


def _with_ancestors(journal: Journal, position: str) -> list[str]:
    """The step, and each group around it."""
    parts = position.split(".")
    return [each for length in range(len(parts), 0, -2) if (each := ".".join(parts[:length])) in journal.records]


def _later_step(journal: Journal, position: str) -> StepRecord | None:
    for each in _with_ancestors(journal, position):
        last = journal.last(branch_of(each))
        if last and last.position != each:
            return last
    return None


def _culprits(journal: Journal, position: str) -> Iterator[str]:
    """The failed step, each group around it, and whatever ended those groups' other failed branches."""
    for each in _with_ancestors(journal, position):
        yield from _with_failed_branches(journal, each)


def _with_failed_branches(journal: Journal, position: str) -> Iterator[str]:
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
    elif record.method == "all":
        changes["winner"] = None
    elif record.method == "wait_for_answer":  # It has the whole time for a heartbeat again.
        changes |= {"wake_at": 0, "started_at": now_millis()}
    elif record.child:
        child = store.runs.get(record.child)
        if child and child.status == "failed":
            retry_run(store, child)
        keeps_child = child is not None and child.status not in ("cancelled", "skipped")
        changes |= {"status": "waiting", "child": record.child if keeps_child else None}
    return [record.revised(finished_at=None, **changes)]

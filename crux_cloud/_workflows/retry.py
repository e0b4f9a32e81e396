"""`app.runs.retry`: a failed run goes on from the failure that ended it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from crux_cloud._errors import RunError
from crux_cloud._observer import RunRetried, telling
from crux_cloud._store import MAX_WRITES, RefusedError, RunRecord, StepRecord, Store

from .admission import not_retryable, readmit
from .journal import Journal, branch_of, save_step
from .report import status_of


def retry_run(store: Store, run: RunRecord) -> None:
    if run.status != "failed":
        raise not_retryable(run, f"it is {status_of(run)}, and only a failed run can be")
    journal = Journal(run.id)
    journal.read_tail(store)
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
    return reopened


def _with_ancestors(position: str) -> list[str]:
    parts = position.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -2)]


def _later_step(journal: Journal, position: str) -> StepRecord | None:
    for each in _with_ancestors(position):
        last = journal.last(branch_of(each))
        if last and last.position != each:
            return last
    return None


def _culprits(journal: Journal, position: str) -> Iterator[str]:
    """The failed step, each `step.all` around it, and whatever ended those groups' other failed branches."""
    for each in _with_ancestors(position):
        yield from _with_failed_branches(journal, each)


def _with_failed_branches(journal: Journal, position: str) -> Iterator[str]:
    yield position
    record = journal.records[position]
    if record.method == "all" and record.status == "failed":
        for inner in json.loads(record.result or "[]"):
            if _later_step(journal, inner) is None:
                for each in _with_ancestors(inner):
                    if len(each) > len(position):
                        yield from _with_failed_branches(journal, each)


def _reopened(store: Store, record: StepRecord) -> list[StepRecord]:
    if not record.finished:
        return []
    changes: dict[str, Any] = {"status": "running", "error": None, "result": None}
    if record.method == "run":
        changes = {"status": "retrying", "wake_at": 0, "forgiven": record.attempts}
    elif record.child:
        child = store.runs.get(record.child)
        if child and child.status == "failed":
            retry_run(store, child)
        keeps_child = child is not None and child.status not in ("cancelled", "skipped")
        changes |= {"status": "waiting", "child": record.child if keeps_child else None}
    return [record.revised(finished_at=None, **changes)]

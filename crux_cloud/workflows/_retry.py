"""`app.runs.retry`: a failed run goes on from the failure that ended it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from crux_cloud.store import MAX_WRITES, LockRecord, RefusedError, RunRecord, StepRecord, Store, Write
from crux_cloud.values._errors import RunError

from ._branch import revised
from ._journal import Journal, branch_of
from ._keys import other_holder
from ._report import status_of


def retry(store: Store, run: RunRecord) -> None:
    if run.status != "failed":
        raise _refuse(run, f"it is {status_of(run)}, and only a failed run can be")
    journal = Journal(run.id)
    journal.read_tail(store)
    if run.failed_at and (later := _later_step(journal, run.failed_at)):
        raise _refuse(run, f"its body caught the failure and went on to step {later.name!r}. Start a new run")
    take_key = _take_key(store, run)
    for ancestor in _ancestors(store, run):  # A child does its parent's work, under its parent's key.
        if ancestor.lock:
            _key_still_free(store, ancestor, run)
    culprits = list(dict.fromkeys(_culprits(journal, run.failed_at))) if run.failed_at else []
    reopened = []
    for number, position in enumerate(culprits):
        # A child that can't be retried stays failed, unless it is the very failure that ended this run.
        with contextlib.suppress(RunError) if number else contextlib.nullcontext():
            reopened += _reopened(store, journal.records[position])
    # Innermost first, so that if this is cut short, the next retry still finds the rest.
    saves = [store.steps.save(record) for record in sorted(reopened, key=lambda record: -len(record.position))]
    while len(saves) > MAX_WRITES - 2:
        store.table.commit_if(store.runs.still_ended(run), *saves[: MAX_WRITES - 2])
        del saves[: MAX_WRITES - 2]
    try:
        store.table.commit(store.runs.reopen(run), *saves, *take_key)
    except RefusedError:
        if store.runs.require(run.id).epoch == run.epoch:
            raise _refuse(run, "it changed meanwhile. Try again") from None


def _refuse(run: RunRecord, reason: str) -> RunError:
    return RunError(f"Run {run.id} can't be retried: {reason}.", code="not_retryable", run_id=run.id)


def _take_key(store: Store, run: RunRecord) -> list[Write]:
    return [store.locks.take(_key_still_free(store, run, run), run.id)] if run.lock else []


def _key_still_free(store: Store, owner: RunRecord, retried: RunRecord) -> LockRecord:
    """The lock of a key that `owner` has held. Once a newer run has had it, going on would overwrite its work."""
    held, whose = store.locks.get(owner.lock or ""), "its key" if owner is retried else f"the key of run {owner.id}"
    holder = other_holder(store, held.run, owner)
    if holder and holder.live:
        raise _refuse(retried, f"run {holder.id} now has {whose}")
    if held.run is None or held.run > owner.id:  # Retention removes a lock with its last holder.
        newer = f"run {held.run}" if held.run else "a newer run"
        raise _refuse(retried, f"{newer} has since had {whose}, and its work would be overwritten. Start a new run")
    return held


def _ancestors(store: Store, run: RunRecord) -> Iterator[RunRecord]:
    while run.parent and (parent := store.runs.get(run.parent)):
        yield (run := parent)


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
            retry(store, child)
        keeps_child = child is not None and child.status not in ("cancelled", "skipped")
        changes |= {"status": "waiting", "child": record.child if keeps_child else None}
    return [revised(record, finished_at=None, **changes)]

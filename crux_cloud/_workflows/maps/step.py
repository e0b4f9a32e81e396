"""The step itself, in the user's run: it checks the items, starts the root, and gives back the outcomes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, cast

from crux_cloud._codec import MAX_BYTES, ItemError, decode_input, encode_input, fingerprint, read_outcomes
from crux_cloud._errors import ConfigError, CruxError, RunError, SignalError
from crux_cloud._events import Bus, check_origin
from crux_cloud._store import MAP_ROOT, MapTerms, RunRecord, StepRecord, copy_with
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import CallDigests, as_bug, blame, describe_failure, error_of, read_failure, refused
from crux_cloud._workflows.replay import Begin, Branch, Defer, Mode, Pause, Plan, Save, StoreWork, reach, with_its_key
from crux_cloud._workflows.steps import child_to_repeat, go_on_after_child, start_child, with_its_call, with_outcome

from .rounds import is_of_an_earlier_round, mark_for_retry, read_in_this_round, resume

_ROOT = Definition(MAP_ROOT, lambda _step, _input: None)
"""This serves only to create the run."""
_SCALARS = (str, int)


def plan_map(
    branch: Branch, bus: Bus, name: str, child: Definition, items: list[Any], terms: MapTerms
) -> Plan[list[Any]]:
    """Take the step. `items` is its own copy of the list, which it empties to make room for the outputs."""
    lease = branch.lease
    # Digesting reads every item, so a replay that only passes by the waiting step is spared it.
    digests = cache(partial(_digest, child, items))
    record = reach(branch, name, "map", digests() if lease.journal.precedents else None)
    if record.finished or not branch.is_live or is_of_an_earlier_round(branch, record):
        _check_same_work(branch, record, digests)
    while not record.finished:
        if record.child is None:
            record = yield from _start(branch, bus, with_its_call(branch, record, digests(), None), child, items, terms)
            if record.child:
                yield Pause(record, until_woken=True)
        elif record.status == "retrying":
            record = yield from resume(branch, record, terms)
        elif record.position in lease.wakeups or is_of_an_earlier_round(branch, record):
            record = yield from _look_at_root(branch, bus, record)
            if not (record.finished or record.status == "retrying"):
                yield Pause(record, until_woken=True)
        else:
            yield Pause(record, until_woken=True)
    _check_same_work(branch, record, digests)
    go_on_after_child(branch, record)
    if record.status == "failed":
        raise error_of(record)
    items.clear()
    return (yield from _results(branch, record, child, terms))


def _digest(child: Definition, items: Sequence[Any]) -> CallDigests:
    """Digest every item. A fingerprint of the list would read only its beginning."""
    whole = hashlib.sha256()
    for item in items:
        whole.update(f"{item if type(item) in _SCALARS else [fingerprint(item)]!a},".encode())
    return CallDigests.of(workflow=child.name, items=whole.hexdigest())


def _check_same_work(branch: Branch, record: StepRecord, digests: Callable[[], CallDigests]) -> None:
    """Fail the run if the map was started for other items, since their outputs would be taken for these ones'."""
    has_begun = record.child is not None or record.status == "completed"
    if not has_begun or record.given in (None, digests().write()):
        return
    if branch.mode is Mode.DRY:
        branch.replay.has_met_other_work = True
        return
    branch.code_changed(
        record.name,
        f"step {record.name!r} was started with other items or another workflow. If no code has changed, the items "
        "vary between replays: take them from a step",
    )


def _start(
    branch: Branch, bus: Bus, record: StepRecord, child: Definition, items: Sequence[Any], terms: MapTerms
) -> Plan[StepRecord]:
    """Create the root, and return the step's record. The step fails if any item is refused."""
    lease = branch.lease
    yield Begin(has_effects=True)
    record = copy_with(with_its_key(branch, record), round=lease.run.retries)
    if not items:
        return cast(StepRecord, (yield Save(record.revised(status="completed"))))
    try:
        text = _input_of_root(child, items)
        yield StoreWork(partial(check_origin, branch.store, lease.origin, bus.max_depth, f"workflow {child.name}"))
    except SignalError as error:
        return cast(StepRecord, (yield Save(refused(record, error, is_bug=error.code == "too_large"))))
    repeats = yield from child_to_repeat(branch, record)

    started, root = yield from start_child(branch, bus, record, _ROOT, text, repeats=repeats, map_terms=terms)
    yield Defer(started, root.writes)
    return started


def _input_of_root(child: Definition, items: Sequence[Any]) -> str:
    need_no_copy = not child.input_schema and all(type(item) in _SCALARS for item in items)
    copies = []
    size = 0
    for index, item in enumerate(items):
        try:
            text, _ = child.accept_input(item, keyed=False)
        except SignalError as error:
            message = f"Item {index} is refused, so no child was started. {error}"
            raise SignalError(message, code=error.code, issues=error.issues) from None
        size += len(text.encode()) + 1
        if size > MAX_BYTES:
            raise SignalError(
                f"The items are over the limit of {MAX_BYTES:,} bytes in all, so no child was started. Give ids, and "
                "have each child fetch its own data.",
                code="too_large",
            )
        if not need_no_copy:
            copies.append(decode_input(text))
    return encode_input({"workflow": child.name, "items": items if need_no_copy else copies}, "The list of items")


def _look_at_root(branch: Branch, bus: Bus, record: StepRecord) -> Plan[StepRecord]:
    record, root = yield from read_in_this_round(branch, record)
    if root.live:
        return record
    if root.status != "completed" and is_of_an_earlier_round(branch, record):
        return (yield from mark_for_retry(branch, record, root))
    error = yield from _error_of_root(branch, root)
    ended = yield from with_outcome(branch, bus, record, root, error)
    return cast(StepRecord, (yield Save(ended)))


def _error_of_root(branch: Branch, root: RunRecord) -> Plan[CruxError | None]:
    """Return what the step raises if it is the items that have failed the map, by their errors or their outputs."""
    if root.status != "failed":
        return None
    reason = read_failure(root.error or "{}")
    if reason.code == "too_large":
        return SignalError(reason.message, code=reason.code)
    if not root.failed_at:
        return None
    (page,) = yield StoreWork(lambda: list(branch.store.steps.get_many(root.journal_id, [root.failed_at or ""])))
    culprit = error_of(page)
    return RunError(reason.message, code=culprit.code, run_id=getattr(culprit, "run_id", root.id))


def _results(branch: Branch, record: StepRecord, child: Definition, terms: MapTerms) -> Plan[list[Any]]:
    if record.result is None:
        return []
    try:
        text = yield StoreWork(partial(branch.store.values.read, record.result))
        outputs, errors = read_outcomes(text, child.output_type if terms.keep_outputs else None)
    except (SignalError, ConfigError) as error:
        branch.abort_for(error, record.name)
    if errors and not terms.return_exceptions:
        branch.code_changed(record.name, f"step {record.name!r} was recorded with return_exceptions=True")
    if outputs is None and terms.keep_outputs:
        branch.code_changed(record.name, f"step {record.name!r} was recorded with keep_outputs=False")
    results: list[Any] = outputs if outputs and terms.keep_outputs else [None] * terms.total
    for each in errors:
        if each.item < len(results):  # A dry replay goes on with other items.
            results[each.item] = _exception_for(record, each)
    return results


def _exception_for(record: StepRecord, recorded: ItemError) -> RunError:
    error = RunError(recorded.message, code=recorded.code, run_id=recorded.run_id)
    if recorded.is_bug:  # Should the body raise it, that must undo nothing.
        failure = describe_failure(error, f"Step {record.name!r} failed", recorded.code, record.name)
        blame(error, record.position, as_bug(failure))
    return error

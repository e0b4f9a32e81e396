"""Runs, as a list shows them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from crux_cloud._codec import compact_json, decode_input, decode_result, is_exact
from crux_cloud._http import as_json
from crux_cloud._store import ERASED_JSON, RunRecord, Store
from crux_cloud._types import Failure
from crux_cloud._util import in_parallel, time_of
from crux_cloud._workflows import read_failure, status_of
from crux_cloud.operations._results import RunRow, RunSummary

from .bundles import describe_open_bundle
from .common import PREVIEW_LENGTH, to_timestamp
from .undoing import cached_undo_report

_CHILDREN_FOLLOWED = 10
_FAILED_CHILD = re.compile(r"Run ([0-9a-f]{32}) of ")


def summarize_run(run: RunRecord) -> RunSummary:
    return {
        "id": run.id,
        "workflow": run.workflow,
        "status": status_of(run),
        "key": run.key_shown,
        "tags": run.tags,
        "created_at": to_timestamp(run.created_at),
        "finished_at": to_timestamp(time_of(run.ended)) if run.ended else None,
        "reason": _reason(run),
        "continued_as": run.continued_as,
        "parent_id": run.parent_shown,
        "stopping": is_still_stopping(run),
        "pinned_to": str(run.pinned_to) if run.pinned_to else None,
    }


def run_rows(store: Store, runs: Iterable[RunRecord]) -> list[RunRow]:
    """Return each run's summary, with the beginning of its input and output. Nothing is fetched from S3."""
    runs = list(runs)
    store = store.without_large_values()
    events = {event.id: event for event in store.events.get_many(run.event for run in runs if run.event)}
    inputs = {record.run: record for record in store.runs.inputs_apart(runs)}

    def preview_input(run: RunRecord) -> str:
        if record := inputs.get(run.id):
            count = len(record.event_ids())
            return _count_of_events(count) if record.names_events else _preview(store, record.input)
        if event := events.get(run.event or ""):
            return ERASED_JSON if event.is_erased else _preview(store, event.payload)
        if run.tick:
            return to_timestamp(run.tick)
        return _preview(store, None if run.has_input_apart else run.input)

    def row(run: RunRecord) -> RunRow:
        bundle = describe_open_bundle(store, run)
        return {
            **summarize_run(run),
            "input": _count_of_events(bundle["events"]) if bundle else preview_input(run),
            "collecting": bundle,
            "output": _preview(store, run.output),
            "reason": _reason(run, find_child_at_fault(store, run)),
            "undo": cached_undo_report(store, run),
        }

    return in_parallel(row, runs)


def is_still_stopping(run: RunRecord) -> bool:
    """Return whether the run was cancelled or has failed, but its steps, children or undos haven't finished."""
    return run.live and run.stopping is not None


def find_child_at_fault(store: Store, run: RunRecord) -> RunRecord | None:
    """Return the descendant in which the run's failure began, unless that has been retried or removed since."""
    deepest = None
    for _ in range(_CHILDREN_FOLLOWED):
        child = _child_that_failed(store, deepest or run)
        if child is None:
            break
        deepest = child
    return deepest


def _child_that_failed(store: Store, run: RunRecord) -> RunRecord | None:
    """Return the child that the run's error names, if that child still has an error of its own."""
    if not run.error:
        return None
    failure = read_failure(run.error)
    if failure.cause_type != "RunError":
        return None
    named = _FAILED_CHILD.match(failure.cause_message)
    child = store.runs.get(named[1]) if named else None
    if child is None or child.error is None or child.parent_shown != run.id:
        return None
    return child


def _reason(run: RunRecord, child_at_fault: RunRecord | None = None) -> str | None:
    if child_at_fault:
        return f"{_reason(child_at_fault)}, in child {child_at_fault.workflow!r}, run {child_at_fault.id}"
    if run.error:
        return _with_cause_first(read_failure(run.error))[:PREVIEW_LENGTH]
    return run.stall_reason


def _with_cause_first(failure: Failure) -> str:
    """Word the failure so that the user's exception comes first, since a list has room for only the beginning."""
    if not failure.cause_type or failure.code not in ("step_failed", "workflow_failed"):
        return failure.message
    text = failure.cause_type
    if failure.cause_message:
        text += f": {failure.cause_message}"
    if failure.step:
        text += f", in step {failure.step!r}"
    return text


def _count_of_events(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"


def _preview(store: Store, stored: str | None) -> str:
    """Return the beginning of a stored input or output as plain JSON, without the marks that record its types."""
    text = store.values.read(stored or "")
    has_a_prefix = not text.startswith(("{", "[", '"')) and ":" in text[:8]
    if has_a_prefix or '"$"' in text:
        value = decode_input(text) if is_exact(text) else decode_result(text)
        text = compact_json(as_json(value))
    return text[:PREVIEW_LENGTH]

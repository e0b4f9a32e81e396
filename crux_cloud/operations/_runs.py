"""Runs, as JSON for an operator."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from crux_cloud._codec import compact_json, decode_input, decode_result, is_exact
from crux_cloud._http import as_json
from crux_cloud._store import ERASED_JSON, RunRecord, StepRecord, Store
from crux_cloud._types import Failure, Run
from crux_cloud._util import in_parallel, now_millis, time_of, to_datetime
from crux_cloud._workflows import (
    Journal,
    has_halted_stopping,
    queue_of_bundle,
    read_failure,
    report_run,
    status_of,
    was_undone_by_a_stop,
)

from . import _bundles
from ._diagnosis import explain
from ._target import Json
from ._undoing import left_behind, left_behind_for_a_list, what_a_cancel_does

_WAITS_EXPLAINED = 10
_GENERATIONS_SHOWN = 20
_PREVIEW = 300
_WAITS = ("wait_for_event", "wait_for_answer")
_CHILDREN_FOLLOWED = 10
_FAILED_CHILD = re.compile(r"Run ([0-9a-f]{32}) of ")


def when(millis: int | None) -> Any:
    return None if millis is None else as_json(to_datetime(millis))


def summaries(store: Store, runs: Iterable[RunRecord]) -> list[Json]:
    """With the beginning of each one's input and output. Nothing is fetched from S3."""
    runs, store = list(runs), store.without_large_values()
    events = {event.id: event for event in store.events.get_many(run.event for run in runs if run.event)}
    apart = {record.run: record for record in store.runs.inputs_apart(runs)}

    def given(run: RunRecord) -> str:
        if record := apart.get(run.id):
            count = len(record.event_ids())
            return _count_of_events(count) if record.names_events else _preview(store, record.input)
        if event := events.get(run.event or ""):
            return ERASED_JSON if event.is_erased else _preview(store, event.payload)
        return str(when(run.tick)) if run.tick else _preview(store, None if run.has_input_apart else run.input)

    def row(run: RunRecord) -> Json:
        collecting = _collecting(store, run)
        return summary(run) | {
            "input": _count_of_events(collecting["events"]) if collecting else given(run),
            "collecting": collecting,
            "output": _preview(store, run.output),
            "reason": _reason(run, _child_at_fault(store, run)),
            "undo": left_behind_for_a_list(store, run),
        }

    return in_parallel(row, runs)


def _collecting(store: Store, run: RunRecord) -> Json | None:
    """What a run that has no input yet has collected so far, and when it will start."""
    if not _bundles.is_collecting(run):
        return None
    kind, count = queue_of_bundle(run).kind, len(_bundles.waiting_events(store, run))
    return {"kind": kind, "events": count, "closes_at": when(run.wake_at)}


def _count_of_events(count: int) -> str:
    return f"{count:,} event{'s' * (count != 1)}"


def _preview(store: Store, stored: str | None) -> str:
    text = store.values.read(stored or "")
    has_types = text and not text.startswith(("{", "[", '"')) and ":" in text[:8]
    if has_types or '"$"' in text:
        text = compact_json(as_json(decode_input(text) if is_exact(text) else decode_result(text)))
    return text[:_PREVIEW]


def summary(run: RunRecord) -> Json:
    return {
        "id": run.id,
        "workflow": run.workflow,
        "status": status_of(run),
        "key": run.key_shown,
        "tags": run.tags,
        "created_at": when(run.created_at),
        "finished_at": when(time_of(run.ended) if run.ended else None),
        "reason": _reason(run),
        "continued_as": run.continued_as,
        "parent_id": run.parent,
        "stopping": _is_stopping(run),
    }


def _reason(run: RunRecord, child_at_fault: RunRecord | None = None) -> str | None:
    if child_at_fault:
        return f"{_reason(child_at_fault)}, in child {child_at_fault.workflow!r}, run {child_at_fault.id}"
    return _cause_first(read_failure(run.error))[:_PREVIEW] if run.error else run.stall_reason


def _child_at_fault(store: Store, run: RunRecord) -> RunRecord | None:
    """The descendant in which the run's failure began, unless that has been retried or removed since."""
    found = None
    for _ in range(_CHILDREN_FOLLOWED):
        failure = read_failure(run.error) if run.error else None
        named = _FAILED_CHILD.match(failure.cause_message) if failure and failure.cause_type == "RunError" else None
        child = store.runs.get(named[1]) if named else None
        if child is None or child.error is None or child.parent != run.id:
            break
        found = run = child
    return found


def _cause_first(failure: Failure) -> str:
    """A list has room for only its beginning."""
    if not failure.cause_type or failure.code not in ("step_failed", "workflow_failed"):
        return failure.message
    cause = ": ".join(filter(None, [failure.cause_type, failure.cause_message]))
    return f"{cause}, in step {failure.step!r}" if failure.step else cause


def _is_stopping(run: RunRecord) -> bool:
    """It was cancelled or has failed, and ends once its steps and children have stopped and its undos are over."""
    return run.live and run.stopping is not None


def _retry_is_ruled_out(run: RunRecord, journal: Journal) -> str | None:
    if run.status != "failed":
        return None
    if run.erased_by or run.has_worklist:
        return "its data has been erased" if run.erased_by else "it has let go of its arguments"
    if has_halted_stopping(run):  # A retry goes on with stopping it.
        return None
    if was_undone_by_a_stop(journal):
        return "some of its steps have been undone"
    return "its timeout has passed" if run.is_past_deadline(now_millis()) else None


def cause_of(store: Store, cause: str | None) -> Json | None:
    if cause and (run := store.runs.get(cause)):
        return {"kind": "run", "id": run.id, "name": run.workflow}
    if cause and (event := store.events.get(cause)):
        return {"kind": "event", "id": event.id, "name": event.name}
    return None


def details(store: Store, run: RunRecord, *, large_values: bool) -> Json:
    records = list(store.steps.read(run.id))
    found: Run = report_run(store if large_values else store.without_large_values(), run, None, records)
    document: Json = as_json(found)
    children = {child.id: summary(child) for child in store.runs.get_many(filter(None, (r.child for r in records)))}
    reported = (record for record in records if record.method != "cancel_on")
    for step, record in zip(document["steps"], reported, strict=True):
        step["child"] = children.get(step["child_id"])
        # Its result can't tell, since null is an answer too.
        step["timed_out"] = (
            record.status == "completed" and record.method in _WAITS and not (record.result or record.event)
        )
        step["raised"] = _raised_in(record)
    # The report lists a wait's sources in this same order.
    open_sources = [(record, *source) for record in records if not record.finished for source in record.read_sources()]
    awaited = [each for each in open_sources if each[0].method == "wait_for_event"]
    waits = [wait for wait in document["waiting_on"] if wait["kind"] == "event"]
    for wait, (record, name, match) in zip(waits[:_WAITS_EXPLAINED], awaited, strict=False):
        wait |= explain(store, run, records, record, name, match)
    journal = Journal(run.id)
    journal.add_all(records)
    at_fault = _child_at_fault(store, run)
    return document | {
        "cause": cause_of(store, run.cause),
        "collecting": _collecting(store, run),
        "child_at_fault": at_fault and summary(at_fault) | {"error": as_json(read_failure(at_fault.error or "{}"))},
        "key": run.key_shown,
        "is_erased": run.erased_by is not None,
        "parent": summary(parent) if run.parent and (parent := store.runs.get(run.parent)) else None,
        "generations": _generations(store, run),
        "questions": _open_questions(store, run, records),
        "working_since": _working_since(run, records),
        "starts_at": when(run.not_before),
        "retries": 0 if status_of(run) == "cancelled" else run.retries,  # Reopening it to be undone counts as one.
        "undo": left_behind(journal, run),
        "on_cancel": what_a_cancel_does(store, journal, run),
        "stopping": _is_stopping(run),
        "no_retry_because": _retry_is_ruled_out(run, journal),
        "stall": {"tries": run.stalls, "since": when(run.stalled_since), "reason": run.stall_reason}
        if run.stalls
        else None,
        "needs_worker_since": when(run.needs_worker_since(now_millis())),
        "cancel_on": [
            {"source": name, "match": match.as_json() or None}
            for record, name, match in open_sources
            if record.method == "cancel_on" and run.live
        ],
    }


def _raised_in(group: StepRecord) -> Json:
    """The type of the exception that each branch has raised outside a step, by its label."""
    labels = json.loads(group.labels) if group.labels else range(group.branches)
    return {str(labels[int(number)]): kind for number, kind in json.loads(group.raised or "{}").items()}


def _working_since(run: RunRecord, records: list[StepRecord]) -> Any:
    """Most attempts are recorded only as they end, so a worker's present one began after the last record."""
    ends = (record.finished_at or record.started_at for record in records)
    began = max(run.woken_at or 0, run.wake_at or 0, run.created_at, *ends)
    return when(min(began, now_millis())) if status_of(run) == "running" else None


def _open_questions(store: Store, run: RunRecord, records: list[StepRecord]) -> list[Json]:
    """Without their tokens, which are credentials."""
    asked = [record for record in records if record.secret] if run.live and not run.stopping else []
    is_over = {record.question for record in records if record.finished} - {
        record.question for record in records if not record.finished
    }
    return [
        {
            "position": record.position,
            "name": record.name,
            "asked_at": when(record.started_at),
            "schema": json.loads(question.schema or "null"),
        }
        for record in [each for each in asked if each.position not in is_over][-_WAITS_EXPLAINED:]
        if (question := store.questions.get(run.id, record.secret or "")) and not question.answered
    ]


def _generations(store: Store, run: RunRecord) -> list[Json | None]:
    """The first ones and those from this one on. A run doesn't name its predecessor, so None stands for any gap."""

    def onward(start: RunRecord | None, until: str | None = None) -> list[RunRecord]:
        chain: list[RunRecord] = []
        while start and start.id != until and len(chain) < _GENERATIONS_SHOWN:
            chain.append(start)
            start = store.runs.get(start.continued_as) if start.continued_as else None
        return chain

    if not (run.first or run.continued_as):
        return []
    earlier, later = onward(store.runs.get(run.first), run.id) if run.first else [], onward(run)
    has_a_gap = run.first and not (earlier and earlier[-1].continued_as == run.id)
    has_more = later[-1].continued_as is not None
    return [*map(summary, earlier), *[None] * bool(has_a_gap), *map(summary, later), *[None] * has_more]

"""Runs, as JSON for an operator."""

from __future__ import annotations

from typing import Any

from crux_cloud._http import as_json
from crux_cloud._store import RunRecord, StepRecord, Store
from crux_cloud._types import Run
from crux_cloud._util import now_millis, time_of, to_datetime
from crux_cloud._workflows import read_failure, report_run, status_of

from ._diagnosis import explain
from ._target import Json

_WAITS_EXPLAINED = 10


def when(millis: int | None) -> Any:
    return None if millis is None else as_json(to_datetime(millis))


def summary(run: RunRecord) -> Json:
    return {
        "id": run.id,
        "workflow": run.workflow,
        "status": status_of(run),
        "created_at": when(run.created_at),
        "finished_at": when(time_of(run.ended) if run.ended else None),
        "reason": read_failure(run.error).message[:300] if run.error else run.stall_reason,
        "parent_id": run.parent,
        "stopping": _is_stopping(run),
    }


def _is_stopping(run: RunRecord) -> bool:
    """It was cancelled or has failed, and ends once its steps and children have stopped and its undos are over."""
    return run.live and run.stopping is not None


def _retry_is_ruled_out(run: RunRecord, records: list[StepRecord]) -> str | None:
    if run.status != "failed":
        return None
    if any(record.method == "undo" for record in records):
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
        step["unanswered"] = record.method == "wait_for_answer" and record.result is None
    # The report lists a wait's sources in this same order.
    open_sources = [(record, *source) for record in records if not record.finished for source in record.read_sources()]
    awaited = [each for each in open_sources if each[0].method == "wait_for_event"]
    waits = [wait for wait in document["waiting_on"] if wait["kind"] == "event"]
    for wait, (record, name, match) in zip(waits[:_WAITS_EXPLAINED], awaited, strict=False):
        wait |= explain(store, run, records, record, name, match)
    return document | {
        "cause": cause_of(store, run.cause),
        "starts_at": when(run.not_before),
        "retries": run.retries,
        "stopping": _is_stopping(run),
        "no_retry_because": _retry_is_ruled_out(run, records),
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

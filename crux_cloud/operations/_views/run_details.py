"""One run, with everything that helps to tell why it is where it is."""

from __future__ import annotations

import json
from functools import partial
from typing import cast

from crux_cloud._http import as_json
from crux_cloud._store import RunRecord, StepRecord, Store
from crux_cloud._util import in_parallel, now_millis
from crux_cloud._workflows import (
    MAIN,
    Journal,
    can_be_taken_back,
    has_halted_stopping,
    in_order_shown,
    report_run,
    status_of,
    was_undone_by_a_stop,
)
from crux_cloud.operations._results import (
    EventSource,
    FailedChild,
    OpenQuestion,
    RunDetails,
    RunSummary,
    StallReport,
    StepDetails,
    Timestamp,
    WaitDetails,
)

from .bundles import bundled_event_ids, describe_open_bundle
from .common import describe_cause, failure_report, to_timestamp
from .events import summarize_event
from .maps import describe_map
from .missed_events import missed_by_wait, similar_event_names
from .repairs import describe_pin, describe_repairs
from .runs import find_child_at_fault, is_still_stopping, summarize_run
from .undoing import cancel_effects, undo_report

_WAITS_EXPLAINED = 10
_QUESTIONS_SHOWN = 10
_GENERATIONS_SHOWN = 20
_EVENTS_SHOWN = 50
_MAPS_SHOWN = 20


def describe_run(store: Store, run: RunRecord, *, large_values: bool) -> RunDetails:
    event_ids = bundled_event_ids(store, run)
    events = [summarize_event(store, event) for event in store.events.get_many(event_ids[-_EVENTS_SHOWN:])]
    journal = Journal.read(store, run)
    records = journal.under(MAIN)
    report = report_run(store if large_values else store.without_large_values(), run, None, records)
    public_fields = cast(RunDetails, as_json(report))  # The result adds the fields that a `Run` lacks.
    _complete_steps(store, public_fields["steps"], in_order_shown(records))
    _explain_waits(store, run, public_fields["waiting_on"], records)
    return {
        **public_fields,
        "pin": describe_pin(run),
        "repairs": describe_repairs(run),
        "can_be_taken_back": can_be_taken_back(run),
        "cause": describe_cause(store, run.parent_shown if run.mapped_by else run.cause),
        "collecting": describe_open_bundle(store, run),
        "child_at_fault": _child_at_fault(store, run),
        "key": run.key_shown,
        "is_erased": run.erased_by is not None,
        "has_chunks": run.chunk_entries > 0 and run.erased_by is None,
        "parent": _parent(store, run),
        "generations": _generations(store, run),
        "questions": _open_questions(store, run, records),
        "working_since": _working_since(run, records),
        "starts_at": to_timestamp(run.not_before),
        "retries": 0 if status_of(run) == "cancelled" else run.retries,  # Reopening it to be undone counts as one.
        "undo": undo_report(journal, run),
        "on_cancel": cancel_effects(store, journal, run),
        "stopping": is_still_stopping(run),
        "no_retry_because": _why_no_retry(run, journal),
        "stall": _stall(run),
        "needs_worker_since": to_timestamp(run.needs_worker_since(now_millis())),
        "cancel_on": _cancelling_sources(run, records),
        "events": events,
        "event_count": len(event_ids),
    }


def _complete_steps(store: Store, steps: list[StepDetails], records: list[StepRecord]) -> None:
    """Add to each step the fields that a `StepInfo` lacks."""
    child_ids = (record.child for record in records if record.child)
    children = {child.id: child for child in store.runs.get_many(child_ids)}
    roots = [children[record.child] for record in records if record.method == "map" and record.child in children]
    roots = roots[-_MAPS_SHOWN:]
    maps = dict(zip((root.id for root in roots), in_parallel(partial(describe_map, store), roots), strict=True))
    reported = (record for record in records if record.method != "cancel_on")
    for step, record in zip(steps, reported, strict=True):
        child = children.get(record.child or "")
        step["child"] = summarize_run(child) if child else None
        step["map"] = maps.get(record.child or "")
        step["timed_out"] = _has_timed_out(record)
        step["raised"] = _raised_by_branches(record)


def _has_timed_out(record: StepRecord) -> bool:
    # The reported result can't tell, since null is an answer too.
    is_a_wait = record.method in ("wait_for_event", "wait_for_answer")
    return is_a_wait and record.status == "completed" and not (record.result or record.event)


def _raised_by_branches(group: StepRecord) -> dict[str, str]:
    """Return the type of the exception that each branch has raised outside a step, by the branch's label."""
    labels = json.loads(group.labels) if group.labels else range(group.branches)
    return {str(labels[int(number)]): kind for number, kind in json.loads(group.raised or "{}").items()}


def _explain_waits(store: Store, run: RunRecord, waits: list[WaitDetails], records: list[StepRecord]) -> None:
    """Add to the first waits for events the recent events that they have missed."""
    event_waits = [wait for wait in waits if wait["kind"] == "event"]
    # The report has one wait for each of these, in this same order.
    sources = [
        (record, name, match)
        for record in records
        if record.method == "wait_for_event" and not record.finished
        for name, match in record.read_sources()
    ]
    for wait, (record, name, match) in zip(event_waits[:_WAITS_EXPLAINED], sources, strict=False):
        wait["recent_events"] = missed_by_wait(store, run, records, record, name, match)
        wait["similar_names"] = [] if wait["recent_events"] else similar_event_names(store, name)


def _cancelling_sources(run: RunRecord, records: list[StepRecord]) -> list[EventSource]:
    if not run.live:
        return []
    return [
        {"source": name, "match": match.as_json() or None}
        for record in records
        if record.method == "cancel_on" and not record.finished
        for name, match in record.read_sources()
    ]


def _child_at_fault(store: Store, run: RunRecord) -> FailedChild | None:
    child = find_child_at_fault(store, run)
    if child is None:
        return None
    return {**summarize_run(child), "error": failure_report(child.error or "{}")}


def _parent(store: Store, run: RunRecord) -> RunSummary | None:
    parent = store.runs.get(run.parent_shown) if run.parent_shown else None
    return summarize_run(parent) if parent else None


def _stall(run: RunRecord) -> StallReport | None:
    if not run.stalls:
        return None
    return {"tries": run.stalls, "since": to_timestamp(run.stalled_since), "reason": run.stall_reason}


def _why_no_retry(run: RunRecord, journal: Journal) -> str | None:
    """Return the reason why a failed run can't be retried, if there is one."""
    if run.status != "failed":
        return None
    if run.map_terms:
        return f"it is part of a step.map of run {run.mapped_by}, which is the one to retry"
    if run.erased_by:
        return "its data has been erased"
    if run.has_worklist:
        return "it has let go of its arguments"
    if has_halted_stopping(run) or run.pending_repair:  # A retry goes on with stopping it, or with taking it back.
        return None
    if was_undone_by_a_stop(journal):
        return "some of its steps have been undone"
    if run.is_past_deadline(now_millis()):
        return "its timeout has passed"
    return None


def _working_since(run: RunRecord, records: list[StepRecord]) -> Timestamp | None:
    """Estimate when a running run's present attempt began.

    Most attempts are recorded only as they end, so the present one began after the last record.
    """
    if status_of(run) != "running":
        return None
    recorded_at = (record.finished_at or record.started_at for record in records)
    began = max(run.woken_at or 0, run.wake_at or 0, run.created_at, *recorded_at)
    return to_timestamp(min(began, now_millis()))


def _open_questions(store: Store, run: RunRecord, records: list[StepRecord]) -> list[OpenQuestion]:
    """Return the newest questions that can still be answered, without their tokens, which are credentials."""
    if not run.live or run.stopping:
        return []
    with_an_ended_wait = {record.question for record in records if record.finished}
    with_an_open_wait = {record.question for record in records if not record.finished}
    no_longer_waited_for = with_an_ended_wait - with_an_open_wait
    asked = [record for record in records if record.secret and record.position not in no_longer_waited_for]
    questions: list[OpenQuestion] = []
    for record in asked[-_QUESTIONS_SHOWN:]:
        question = store.questions.get(run.id, record.secret or "")
        if question and not question.answered:
            questions.append(
                {
                    "position": record.position,
                    "name": record.name,
                    "asked_at": to_timestamp(record.started_at),
                    "schema": json.loads(question.schema or "null"),
                }
            )
    return questions


def _generations(store: Store, run: RunRecord) -> list[RunSummary | None]:
    """Return the first runs of a chain of successors, and then those from this run on.

    A run doesn't name its predecessor, so the two parts may not meet. None stands for the runs that are left out.
    """
    if not (run.first or run.continued_as):
        return []
    generations: list[RunSummary | None] = []
    if run.first:
        earlier = _with_successors(store, store.runs.get(run.first), until=run.id)
        generations += map(summarize_run, earlier)
        reaches_this_run = bool(earlier) and earlier[-1].continued_as == run.id
        if not reaches_this_run:
            generations.append(None)
    later = _with_successors(store, run)
    generations += map(summarize_run, later)
    if later[-1].continued_as is not None:
        generations.append(None)
    return generations


def _with_successors(store: Store, run: RunRecord | None, until: str | None = None) -> list[RunRecord]:
    runs: list[RunRecord] = []
    while run and run.id != until and len(runs) < _GENERATIONS_SHOWN:
        runs.append(run)
        run = store.runs.get(run.continued_as) if run.continued_as else None
    return runs

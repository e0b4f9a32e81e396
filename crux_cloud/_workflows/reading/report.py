"""A stored run, as users see it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from crux_cloud._codec import decode_input, decode_result
from crux_cloud._errors import ConfigError, SignalError, StoreError
from crux_cloud._limits import QueueState
from crux_cloud._store import QueueKind, RunRecord, StepRecord, Store, WaitQueue
from crux_cloud._types import Run, StepInfo, Wait
from crux_cloud._util import time_of, to_datetime
from crux_cloud._workflows.admission import has_started, queue_of_bundle
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import UNDO_ALL, in_order_shown, input_reader, is_undo, read_failure
from crux_cloud._workflows.lifecycle import reason_of, status_of
from crux_cloud._workflows.steps import moment_of, read_transition


def output_of(store: Store, run: RunRecord, definition: Definition | None) -> Any:
    text = (store.afresh() if run.erased_by else store).values.read(run.output or "null")
    try:
        return decode_result(text, "The output", definition.output_type if definition else None)
    except (SignalError, ConfigError):
        return decode_result(text)  # A run stays readable after its types have changed.


def report_run(
    store: Store,
    run: RunRecord,
    definition: Definition | None,
    steps: Iterable[StepRecord] | None = None,
    input_text: str | None = None,
) -> Run:
    store = store.afresh() if run.erased_by else store
    records = {record.position: record for record in (store.steps.read(run.id) if steps is None else steps)}
    given = _input(store, run) if input_text is None else decode_input(input_text)
    with contextlib.suppress(SignalError, ConfigError):
        given = definition.typed_input(given) if definition else given
    events = [record.event for record in records.values() if record.event and record.result is None]
    large = {event.id: store.events.open(event) for event in store.events.get_many(events)}
    return Run(
        id=run.id,
        workflow=run.workflow,
        status=status_of(run),
        input=given,
        output=output_of(store, run, definition),
        error=reason_of(run),
        steps=[
            _step(run, record, _result(store, record, large), _branch(record, records))
            for record in in_order_shown(records.values())
            if record.method != "cancel_on"
        ],
        waiting_on=[
            *what_blocks(run, has_steps=any(record.method != "cancel_on" for record in records.values())),
            *(wait for record in records.values() if _can_be_waiting(run, record) for wait in _waits(record, records)),
        ],
        created_at=to_datetime(run.created_at),
        finished_at=to_datetime(time_of(run.ended)) if run.ended else None,
        version=run.version,
        parent_id=run.parent,
        continued_as=run.continued_as,
        progress=json.loads(run.progress or "null"),
        tags=run.tags,
    )


def report_without_steps(store: Store, run: RunRecord, definition: Definition | None) -> Run:
    return replace(report_run(store, run, definition, steps=()), waiting_on=[], omitted=("steps", "waiting_on"))


def _input(store: Store, run: RunRecord) -> Any:
    try:
        return input_reader(store, run, with_erased=True)()
    except StoreError as error:
        if error.code != "expired":
            raise
        return None  # Retention has removed its event. The run itself must stay readable.


def what_blocks(run: RunRecord, *, has_steps: bool) -> Iterator[Wait]:
    if run.status != "waiting" or run.stopping or run.stalls:
        return
    since = to_datetime(run.created_at)
    if run.bundle:
        yield _wait_at(queue_of_bundle(run), "", since, _time(run.wake_at))
    is_queued = status_of(run) == "waiting" and run.queue_state and not has_started(run, has_steps)
    if is_queued and (queue := QueueState.read(run.queue_state or "").waits_at):
        yield _wait_at(queue, "", since)


def _wait_at(queue: WaitQueue, step: str, since: datetime, deadline: datetime | None = None, branch: str = "") -> Wait:
    kind = "limit" if queue.kind in (QueueKind.SLOTS, QueueKind.RATE) else queue.kind
    return Wait(step, kind, queue.name, {"key": queue.key} if queue.key else None, since, deadline, branch)


def _can_be_waiting(run: RunRecord, record: StepRecord) -> bool:
    return run.live and (run.stopping is None or is_undo(record.position) or record.child is not None)


def _time(millis: int | None) -> datetime | None:
    return None if millis is None else to_datetime(millis)


def _branch(record: StepRecord, records: dict[str, StepRecord]) -> str:
    if is_undo(record.position):
        return ""
    parts, labels = record.position.split("."), []
    for at in range(1, len(parts) - 1, 2):
        group, number = records.get(".".join(parts[:at])), int(parts[at], 16)
        label = json.loads(group.labels)[number] if group and group.labels else number
        labels.append(f"{group.name if group else 'task'}[{label}]")
    return ".".join(labels)


def _result(store: Store, record: StepRecord, large_events: dict[str, Any]) -> Any:
    if record.event:
        return large_events.get(record.event) if record.result is None else store.events.open(record.inline_event())
    if record.method == "race" and record.winner is not None:
        return json.loads(record.labels or "[]")[record.winner]
    if record.status != "completed":
        return None
    if record.method == "now":
        return moment_of(record)
    if record.result is None:
        return None
    if record.method == "emit":
        return store.events.read_receipt(record.result)
    if record.method == "send":
        return read_transition(record.result)
    if record.method == "wait_for_answer":
        return json.loads(store.values.read(record.result))
    return decode_result(store.values.read(record.result))


def _status_of_step(run: RunRecord, record: StepRecord) -> str:
    if record.is_uncertain(has_ended=not run.live):
        return "uncertain"
    was_cut_off = run.status in ("cancelled", "completed") or (
        not run.live and run.is_past_deadline(time_of(run.ended or run.id))
    )
    return "cancelled" if was_cut_off and not record.finished else record.status


def _step(run: RunRecord, record: StepRecord, result: Any, branch: str) -> StepInfo:
    return StepInfo(
        name=record.name,
        kind=record.method,
        status=_status_of_step(run, record),
        attempts=record.attempts,
        result=result,
        error=read_failure(record.error) if record.error else None,
        started_at=to_datetime(record.started_at),
        finished_at=_time(record.finished_at),
        branch=branch,
        child_id=record.child,
    )


def _waits(record: StepRecord, records: dict[str, StepRecord]) -> Iterator[Wait]:
    is_at_work = record.begun or (record.method == "job" and record.status != "waiting")
    if record.finished or is_at_work or record.method in ("all", "race", "cancel_on", "emit", "send", UNDO_ALL):
        return
    deadline, branch = _time(record.wake_at), _branch(record, records)
    if record.queue_state:
        if record.status == "waiting" and (queue := QueueState.read(record.queue_state).waits_at):
            yield _wait_at(queue, record.name, to_datetime(record.started_at), branch=branch)
    elif record.question:
        asked = records[record.question]
        yield Wait(
            record.name, "answer", asked.name, None, to_datetime(asked.started_at), _time(record.deadline), branch
        )
    elif record.method == "wait_for_event":
        since = to_datetime(time_of(record.after))
        for name, match in record.read_sources():
            yield Wait(record.name, "event", name, match.as_json() or None, since, deadline, branch)
    else:
        kind = {"sleep": "timer", "invoke": "child", "job": "timer" if deadline else "pause"}.get(
            record.method, "retry"
        )
        yield Wait(record.name, kind, record.child, None, to_datetime(record.started_at), deadline, branch)

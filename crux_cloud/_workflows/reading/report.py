"""A stored run, as users see it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from crux_cloud._codec import decode_input, decode_result, read_outcomes
from crux_cloud._errors import ConfigError, SignalError, StoreError
from crux_cloud._store import ERASED_JSON, RunRecord, StepRecord, Store
from crux_cloud._types import Run, StepInfo, StepKind, StepStatus, Wait
from crux_cloud._util import time_of, to_datetime
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import branch_label, in_order_shown, input_reader, read_failure
from crux_cloud._workflows.lifecycle import reason_of, status_of
from crux_cloud._workflows.steps import moment_of, read_transition

from .waits import optional_time, waits_of_step, what_blocks


def report_run(
    store: Store,
    run: RunRecord,
    definition: Definition | None,
    steps: Iterable[StepRecord] | None = None,
    input_text: str | None = None,
) -> Run:
    """Return the run as users see it. With a `definition`, its input and output have their declared types.

    A caller that has the run's `steps` or `input_text` can pass them, which saves reading them.
    """
    store = _uncached_if_erased(store, run)
    if steps is None:
        steps = store.steps.read(run.journal_id)
    records = {record.position: record for record in steps}
    run_input = _read_input(store, run) if input_text is None else decode_input(input_text)
    if definition:
        with contextlib.suppress(SignalError, ConfigError):  # A run stays readable after its types have changed.
            run_input = definition.typed_input(run_input)
    large_events = _read_large_events(store, records.values())
    # The wait of a `cancel_on=` is stored as a step, but users didn't take it as one.
    branches = {
        position: branch_label(position, records)
        for position, record in records.items()
        if record.method != "cancel_on"
    }
    return Run(
        id=run.id,
        workflow=run.workflow,
        status=status_of(run),
        input=run_input,
        output=output_of(store, run, definition),
        error=reason_of(run),
        steps=[
            _step_info(run, record, _result_of(store, record, large_events), branches[record.position])
            for record in in_order_shown(records.values())
            if record.position in branches
        ],
        waiting_on=_all_waits(run, records, branches),
        created_at=to_datetime(run.created_at),
        finished_at=to_datetime(time_of(run.ended)) if run.ended else None,
        version=run.version,
        parent_id=run.parent_shown,
        continued_as=run.continued_as,
        progress=json.loads(run.progress or "null"),
        tags=run.tags,
        pinned_to=str(run.pinned_to) if run.pinned_to else None,
        priority=None if run.priority is None else run.priority / 1000,
    )


def report_without_steps(store: Store, run: RunRecord, definition: Definition | None) -> Run:
    return replace(report_run(store, run, definition, steps=()), waiting_on=[], omitted=("steps", "waiting_on"))


def output_of(store: Store, run: RunRecord, definition: Definition | None) -> Any:
    """Return the run's output, as the type that `definition` declares if it still fits."""
    text = _uncached_if_erased(store, run).values.read(run.output or "null")
    try:
        return decode_result(text, "The output", definition.output_type if definition else None)
    except (SignalError, ConfigError):
        return decode_result(text)  # A run stays readable after its types have changed.


def _uncached_if_erased(store: Store, run: RunRecord) -> Store:
    return store.afresh() if run.erased_by else store


def _read_input(store: Store, run: RunRecord) -> Any:
    try:
        return input_reader(store, run, with_erased=True)()
    except StoreError as error:
        if error.code != "expired":
            raise
        return None  # Retention has removed the run's event. The run itself must stay readable.


def _read_large_events(store: Store, records: Iterable[StepRecord]) -> dict[str, Any]:
    """Read the events that waits have received, and that were too large to copy into their records. Key them by id."""
    ids = [record.event for record in records if record.event and record.result is None]
    return {event.id: store.events.open(event) for event in store.events.get_many(ids)}


def _all_waits(run: RunRecord, records: Mapping[str, StepRecord], branches: Mapping[str, str]) -> list[Wait]:
    """Return all that the run waits for. `branches` has the branch label of each step that is shown, by position."""
    waits = list(what_blocks(run, has_steps=bool(branches)))
    for position, branch in branches.items():
        waits += waits_of_step(run, records[position], records, branch)
    return waits


def _step_info(run: RunRecord, record: StepRecord, result: Any, branch: str) -> StepInfo:
    return StepInfo(
        name=record.name,
        kind=cast("StepKind", record.method),
        status=_status_of_step(run, record),
        attempts=record.attempts,
        result=result,
        error=read_failure(record.error) if record.error else None,
        started_at=to_datetime(record.started_at),
        finished_at=optional_time(record.finished_at),
        branch=branch,
        child_id=record.child,
    )


def _status_of_step(run: RunRecord, record: StepRecord) -> StepStatus:
    if record.is_uncertain(has_ended=not run.live):
        return "uncertain"
    if not record.finished and _has_abandoned_its_steps(run):
        return "cancelled"
    return cast("StepStatus", record.status)


def _has_abandoned_its_steps(run: RunRecord) -> bool:
    """Return whether the run has ended in such a way that its unfinished steps will never go on."""
    if run.status in ("cancelled", "completed"):
        return True
    return not run.live and run.is_past_deadline(time_of(run.ended or run.id))


def _result_of(store: Store, record: StepRecord, large_events: Mapping[str, Any]) -> Any:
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
    text = store.values.read(record.result)
    if record.method == "map" and text != ERASED_JSON:
        return read_outcomes(text).outputs
    return decode_result(text)

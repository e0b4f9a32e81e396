"""A stored run, as users see it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, Protocol

from crux_cloud.store import RunRecord, StepRecord, Store
from crux_cloud.values import _clock, _results
from crux_cloud.values._errors import ConfigError, RunError, SignalError
from crux_cloud.values._inputs import decode_input
from crux_cloud.values._records import Run, Status, StepInfo, Transition, Wait

from . import _failures
from ._moments import moment_of
from ._outcomes import no_output


class Typing(Protocol):
    def typed_input(self, plain: Any) -> Any: ...
    def output_type(self) -> Any: ...


def status_of(run: RunRecord) -> Status:
    """A wake-up marks a run as queued even while a worker has it, and a delayed run is parked on a timer."""
    if run.live and run.leased(_clock.now()):
        return "running"
    if run.status == "running" or (run.status == "waiting" and run.not_before and run.wake_at == run.not_before):
        return "queued"
    return run.status


def input_reader(store: Store, run: RunRecord) -> Callable[[], Any]:
    """Each call gives a new copy of the run's input, so that no function can change what another sees."""
    if run.tick is not None:
        return partial(_clock.to_datetime, run.tick)
    if run.event:
        return partial(store.events.open, store.events.require(run.event))
    return partial(decode_input, store.values.read(store.runs.stored_input(run) or "null"))


def output_of(store: Store, run: RunRecord, types: Typing | None) -> Any:
    text = store.values.read(run.output or "null")
    try:
        return _results.decode(text, "The output", types.output_type if types else None)
    except (SignalError, ConfigError):
        return _results.decode(text)  # A run stays readable after its types have changed.


def error_for(run: RunRecord) -> RunError:
    return no_output(run.id, run.workflow, run.status, _failures.read(run.error) if run.error else None)


def write_transition(transition: Transition) -> str:
    return json.dumps([transition.from_state, transition.to_state, transition.event, transition.event_id])


def read_transition(text: str) -> Transition:
    from_state, to_state, event, event_id, *_ = json.loads(text)
    return Transition(from_state, to_state, event, _clock.to_datetime(_clock.time_of(event_id)), event_id)


def report(
    store: Store,
    run: RunRecord,
    types: Typing | None,
    steps: Iterable[StepRecord] | None = None,
    input_text: str | None = None,
) -> Run:
    records = {record.position: record for record in (store.steps.read(run.id) if steps is None else steps)}
    if run.event and store.events.find(run.event) is None:
        input_text = "null"  # Retention has removed it. The run itself must stay readable.
    given = input_reader(store, run)() if input_text is None else decode_input(input_text)
    with contextlib.suppress(SignalError, ConfigError):
        given = types.typed_input(given) if types else given
    events = [record.event for record in records.values() if record.event and record.result is None]
    large = {event.id: store.events.open(event) for event in store.events.get_many(events)}
    return Run(
        id=run.id,
        workflow=run.workflow,
        status=status_of(run),
        input=given,
        output=output_of(store, run, types),
        error=_failures.read(run.error) if run.error else None,
        steps=[
            _step(run, record, _result(store, record, large), _branch(record, records))
            for record in records.values()
            if record.method != "cancel_on"
        ],
        waiting_on=[
            wait for record in records.values() if run.live for wait in _waits(record, _branch(record, records))
        ],
        created_at=_clock.to_datetime(run.created_at),
        finished_at=_clock.to_datetime(_clock.time_of(run.ended)) if run.ended else None,
        version=run.version,
        parent_id=run.parent,
    )


def _time(millis: int | None) -> datetime | None:
    return None if millis is None else _clock.to_datetime(millis)


def _branch(record: StepRecord, records: dict[str, StepRecord]) -> str:
    parts = record.position.split(".")
    parents = ((records.get(".".join(parts[:at])), int(parts[at], 16)) for at in range(1, len(parts) - 1, 2))
    return ".".join(f"{parent.name}[{number}]" for parent, number in parents if parent)


def _result(store: Store, record: StepRecord, large_events: dict[str, Any]) -> Any:
    if record.event:
        return large_events.get(record.event) if record.result is None else store.events.open(record.inline_event())
    if record.method == "now":
        return moment_of(record)
    if record.status != "completed" or record.result is None:
        return None
    if record.method == "emit":
        return store.events.read_receipt(record.result)
    if record.method == "send":
        return read_transition(record.result)
    return _results.decode(store.values.read(record.result))


def _step(run: RunRecord, record: StepRecord, result: Any, branch: str) -> StepInfo:
    return StepInfo(
        name=record.name,
        kind=record.method,
        status="cancelled" if run.status == "cancelled" and not record.finished else record.status,
        attempts=record.attempts,
        result=result,
        error=_failures.read(record.error) if record.error else None,
        started_at=_clock.to_datetime(record.started_at),
        finished_at=_time(record.finished_at),
        branch=branch,
        child_id=record.child,
    )


def _waits(record: StepRecord, branch: str) -> Iterator[Wait]:
    if record.finished or record.method in ("all", "cancel_on", "emit", "send"):
        return
    deadline = _time(record.wake_at)
    if record.method == "wait_for_event":
        since = _clock.to_datetime(_clock.time_of(record.after))
        for name, match in record.read_sources():
            yield Wait(record.name, "event", name, match.as_json() or None, since, deadline, branch)
    else:
        kind = {"sleep": "timer", "invoke": "child"}.get(record.method, "retry")
        yield Wait(record.name, kind, record.child, None, _clock.to_datetime(record.started_at), deadline, branch)

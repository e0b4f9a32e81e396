"""What a stored run is waiting for, as `Run.waiting_on` shows it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import cast

from crux_cloud._limits import QueueState
from crux_cloud._store import QueueKind, RunRecord, StepRecord, WaitQueue
from crux_cloud._types import Wait, WaitKind
from crux_cloud._util import time_of, to_datetime
from crux_cloud._workflows.admission import has_started, queue_of_bundle
from crux_cloud._workflows.journal import UNDO_ALL, is_undo
from crux_cloud._workflows.lifecycle import status_of

_METHODS_THAT_NEVER_WAIT = ("all", "race", "emit", "send", UNDO_ALL)


def what_blocks(run: RunRecord, *, has_steps: bool) -> Iterator[Wait]:
    """Yield what keeps the whole run from starting: its bundle, or its place in a wait queue."""
    if run.status != "waiting" or run.stopping or run.stalls:
        return
    since = to_datetime(run.created_at)
    if run.bundle:
        yield _wait_in(queue_of_bundle(run), "", since, optional_time(run.wake_at))
    if status_of(run) == "waiting" and run.queue_state and not has_started(run, has_steps):
        queue = QueueState.read(run.queue_state).waits_at
        if queue:
            yield _wait_in(queue, "", since)


def waits_of_step(run: RunRecord, record: StepRecord, records: Mapping[str, StepRecord], branch: str) -> Iterator[Wait]:
    """Yield what one step is waiting for. `records` has all the run's steps, by position."""
    if not _may_be_waiting(run, record):
        return
    started_at = to_datetime(record.started_at)
    wake_at = optional_time(record.wake_at)
    if record.queue_state:
        queue = QueueState.read(record.queue_state).waits_at if record.status == "waiting" else None
        if queue:
            yield _wait_in(queue, record.name, started_at, branch=branch)
    elif record.question:
        question = records[record.question]
        asked_at = to_datetime(question.started_at)
        yield Wait(record.name, "answer", question.name, None, asked_at, optional_time(record.deadline), branch)
    elif record.method == "wait_for_event":
        window_start = to_datetime(time_of(record.after))
        for event_name, match in record.read_sources():
            yield Wait(record.name, "event", event_name, match.as_json() or None, window_start, wake_at, branch)
    else:
        yield Wait(record.name, _kind_of_wait(record), record.child, None, started_at, wake_at, branch)


def optional_time(millis: int | None) -> datetime | None:
    return None if millis is None else to_datetime(millis)


def _may_be_waiting(run: RunRecord, record: StepRecord) -> bool:
    if not run.live or record.finished or record.method in _METHODS_THAT_NEVER_WAIT:
        return False
    outlasts_a_stop = is_undo(record.position) or record.child is not None
    if run.stopping is not None and not outlasts_a_stop:
        return False
    is_at_work = record.begun or (record.method == "job" and record.status != "waiting")
    return not is_at_work


def _kind_of_wait(record: StepRecord) -> WaitKind:
    """Return the kind for a step that waits for neither a slot, an answer nor an event."""
    match record.method:
        case "sleep":
            return "timer"
        case "invoke" | "map":
            return "child"
        case "job":
            return "pause" if record.wake_at is None else "timer"
        case _:
            return "retry"


def _wait_in(queue: WaitQueue, step: str, since: datetime, deadline: datetime | None = None, branch: str = "") -> Wait:
    is_limit = queue.kind in (QueueKind.SLOTS, QueueKind.RATE)
    kind: WaitKind = "limit" if is_limit else cast("WaitKind", queue.kind)  # The other kinds are shown as stored.
    match = {"key": queue.key} if queue.key else None
    return Wait(step, kind, queue.name, match, since, deadline, branch)

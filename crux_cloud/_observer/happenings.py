"""The *happenings*: the engine's reports of its own work, one class for each kind.

A happening may hold users' data, so each listener decides what is safe to show.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from crux_cloud._errors import StoreError
from crux_cloud._store import EventRecord, Repair, RunRecord, ScheduleRecord, StepRecord, WaitQueue
from crux_cloud._types import Event, Failure


class EventStored(NamedTuple):
    event: EventRecord


class RunCreated(NamedTuple):
    run: RunRecord


class RunRetried(NamedTuple):
    run: RunRecord


class RepairAsked(NamedTuple):
    run: RunRecord
    repair: Repair


class RunTakenBack(NamedTuple):
    """A worker has carried out a repair."""

    run: RunRecord
    repair: Repair


class RunPinned(NamedTuple):
    run: RunRecord


class RunUnpinned(NamedTuple):
    """The deployed code fits a run that was pinned."""

    run: RunRecord


class RunEnded(NamedTuple):
    run: RunRecord
    reason: Failure | None


class RunBlocked(NamedTuple):
    run: RunRecord
    queue: WaitQueue | None


class RunStalled(NamedTuple):
    run: RunRecord
    reason: str


class RunTakenAway(NamedTuple):
    """A worker has found that its run was cancelled, or that another worker has the run."""

    run: RunRecord


class RunUnreadable(NamedTuple):
    """A run's item is of a newer format, or damaged, so the run is passed over."""

    run_id: str


class WorkerFaulted(NamedTuple):
    """A worker couldn't reach the table, and has returned its message to the queue."""

    run_id: str
    error: StoreError


class ProgressSet(NamedTuple):
    run: RunRecord


class StepRecorded(NamedTuple):
    step: StepRecord


class WaitFoundEnded(NamedTuple):
    """A worker has come to a wait that an emit ended in its own transaction."""

    step: StepRecord


class ChangeRelayed(NamedTuple):
    """The relay has an item's change, whichever process wrote it. It may come more than once."""

    old: object
    new: object


class AttemptFailed(NamedTuple):
    step: StepRecord
    failure: Failure


class CallbackFailed(NamedTuple):
    event: Event[Any]
    error: BaseException


class SubscriberFailed(NamedTuple):
    subscriber: str
    event_id: str
    attempt: int
    error: BaseException


class DueCheckFailed(NamedTuple):
    run: RunRecord
    error: StoreError


class DueRunsChecked(NamedTuple):
    overdue: int


class ScheduleFailed(NamedTuple):
    """A tick has come, and the schedule has a `problem`."""

    schedule: ScheduleRecord


class ScheduleUnreadable(NamedTuple):
    """A schedule's item is of a newer format, or damaged, so the schedule is passed over."""

    schedule_id: str


# These last for a while, and are told with `during`.


class Invoked(NamedTuple):
    """A function is handling one event of Lambda's."""

    headers: Mapping[str, str] | None = None


class Emitting(NamedTuple):
    name: str


class Working(NamedTuple):
    """A worker has the run, for any number of replays."""

    run: RunRecord


class Attempting(NamedTuple):
    run: RunRecord
    step: str
    number: int


class Delivering(NamedTuple):
    subscriber: str
    event: EventRecord

"""The results of the operations on events."""

from typing import NotRequired

from typing_extensions import TypedDict

from crux_cloud._types import Guarantee

from .common import CauseLink, EventSummary, FailureReport, FullEvent, Json, Timestamp
from .runs import RunRow


class EventPage(TypedDict):
    events: list[EventSummary]
    next: str | None
    """The `before` for the next page."""
    more_names_after: str | None
    """If too many names match the pattern, the `names_after` for the rest."""


class EventIds(TypedDict):
    ids: list[str]
    names: list[str]
    """The names that match the pattern."""
    now: int
    """A time, in milliseconds, from just before the ids were read."""


class FullEvents(TypedDict):
    events: list[FullEvent]


class JoinedBundle(TypedDict):
    """A batch or a debounce that an event went into."""

    workflow: str
    run: RunRow | None
    """It is None if the run can't be told."""
    superseded: bool
    """Whether a debounce has dropped the event for a newer one."""


class FailedSubscriber(TypedDict):
    subscriber: str
    error: FailureReport


class EventDetails(FullEvent):
    cause: CauseLink | None
    started: list[RunRow]
    joined: list[JoinedBundle]
    failed_subscribers: list[FailedSubscriber]
    woke: list[RunRow]
    """The runs that the event's own transaction woke."""
    deferred: int
    """How many more runs may have been woken just after."""


class _ReceiptFields(TypedDict):
    id: str
    name: str
    emitted_at: Timestamp
    woken: int
    deferred: int
    triggered: int
    run_ids: list[str]
    guarantee: Guarantee
    duplicate: bool


class EmitResult(_ReceiptFields):
    """The fields of a `Receipt`, and one more."""

    joined: list[str] | None
    """The workflows whose batch or debounce the event went into. It is None if the table can't be read."""


class AcceptedEvent(_ReceiptFields):
    """The fields of a `Receipt`, and an HTTP status."""

    status: int


class RefusedEvent(TypedDict):
    """A problem document, as the HTTP API gives it."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    error: str
    issues: NotRequired[list[Json]]


class EmitManyResult(TypedDict):
    results: list[AcceptedEvent | RefusedEvent]

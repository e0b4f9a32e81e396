"""The types that the results of several subjects share."""

from typing import Any, Literal

# Before Python 3.12, pydantic can't validate the TypedDict of `typing`. It installs this package itself.
from typing_extensions import TypedDict

Json = dict[str, Any]

Timestamp = str
"""A time in UTC, in ISO 8601."""


class FailureReport(TypedDict):
    """The fields of a `Failure`."""

    code: str
    message: str
    step: str | None
    attempts: int
    cause_type: str
    cause_message: str
    traceback: str
    is_bug: bool


class CauseLink(TypedDict):
    """The run or the event that caused another."""

    kind: Literal["run", "event"]
    id: str
    name: str
    """The run's workflow, or the event's name."""


class EventSource(TypedDict):
    """The events that start or cancel a run."""

    source: str
    """An event's name, or a pattern of names."""
    match: Json | None


class EventSummary(TypedDict):
    id: str
    name: str
    emitted_at: Timestamp
    preview: str
    """The beginning of the payload's JSON."""


class FullEvent(TypedDict):
    """The fields of an `Event`."""

    id: str
    name: str
    payload: Any
    emitted_at: Timestamp

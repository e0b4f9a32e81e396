"""The results of the operations on a stack's health, its dead letters and its shapes."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from .common import FailureReport, FullEvent, Timestamp

DeadLetterKind = Literal["subscribers", "ingest", "stream"]


class DeadLetterSummary(TypedDict):
    """A message or a batch that was given up on. Only a subscriber's has the fields about an event."""

    kind: DeadLetterKind
    id: str
    at: Timestamp
    summary: str
    body: NotRequired[str]
    """The beginning of the message. A batch of stream records has none."""
    subscriber: NotRequired[str]
    event_id: NotRequired[str]
    event: NotRequired[FullEvent | None]
    error: NotRequired[FailureReport | None]


class RedrivenDelivery(TypedDict):
    """A subscriber's dead letter that has been redriven, and has neither succeeded nor come back."""

    subscriber: str
    event_id: str
    at: Timestamp
    event: FullEvent | None
    error: FailureReport | None


class DeadLetterListing(TypedDict):
    counts: dict[DeadLetterKind, int]
    letters: list[DeadLetterSummary]
    being_tried: list[RedrivenDelivery]


class RedriveResult(TypedDict):
    redriven: int


class HealthCheck(TypedDict):
    name: str
    ok: bool | None
    """It is None if the check couldn't be made."""
    detail: str


class ShapeSummary(TypedDict):
    name: str
    """The events' name."""
    id: str
    fields: list[str]
    shards: int
    since: Timestamp | None


class HealthReport(TypedDict):
    ok: bool | None
    """It is None if no check failed but one couldn't be made, unless only an optional permission was lacking."""
    checks: list[HealthCheck]
    shapes: list[ShapeSummary]
    max_shapes: int


class RetiredShape(TypedDict):
    retired: str


class ShardCount(TypedDict):
    shards: int

"""What the library hands back to users."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Payload_co = TypeVar("Payload_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    Payload_co = TypeVar("Payload_co", covariant=True)

Status = Literal["queued", "running", "waiting", "completed", "failed", "cancelled", "skipped"]
LIVE: tuple[Status, ...] = ("queued", "running", "waiting")
STATUSES: tuple[Status, ...] = (*LIVE, "completed", "failed", "cancelled", "skipped")

T = TypeVar("T")


def from_fields(kind: Callable[..., T], fields: Mapping[str, Any]) -> T:
    """A dataclass from stored or received fields. Those that only a newer version knows are left out."""
    known = vars(kind)["__dataclass_fields__"]
    return kind(**{name: value for name, value in fields.items() if name in known})


@dataclass(frozen=True)
class Event(Generic[Payload_co]):
    id: str
    name: str
    payload: Payload_co
    emitted_at: datetime


@dataclass(frozen=True)
class InboundEvent(Event[Payload_co]):
    """What `@app.source` is given: an event that isn't stored yet, with what its sender says about it."""

    resources: list[str] = field(default_factory=list)
    """The ARNs that it is about: an EventBridge event's own, or else its queue, topic, stream or bucket."""
    account: str | None = None
    region: str | None = None
    time: datetime | None = None
    """When it happened, or was sent."""
    envelope: Mapping[str, Any] = field(default_factory=dict)
    """The AWS event or record that held it, as it came. For a webhook, the request's `headers`."""


@dataclass(frozen=True)
class Receipt:
    """Proof that an event and its consequences are stored."""

    id: str
    name: str
    emitted_at: datetime
    woken: int = 0
    """Armed waits that the event matched, counted up to 1,000."""
    deferred: int = 0
    """How many of those get their result just after the commit. The commit guarantees it."""
    triggered: int = 0
    run_ids: tuple[str, ...] = ()
    guarantee: Literal["durable", "process-local"] = "durable"
    duplicate: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Transition:
    from_state: str
    to_state: str
    event: str
    at: datetime
    event_id: str = field(default="", compare=False)
    """The id of the event that announced it."""


@dataclass(frozen=True)
class Instance(Generic[Payload_co]):
    """One instance of a machine."""

    id: str
    state: str
    data: Payload_co
    since: datetime | None
    """When it entered its state. It is None for one that release 0.1 created, and that has never moved."""


@dataclass(frozen=True)
class Failure:
    """Why a step or a run failed."""

    code: str
    message: str
    step: str | None = None
    attempts: int = 0
    cause_type: str = ""
    cause_message: str = ""
    traceback: str = field(default="", repr=False)

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class StepInfo:
    name: str
    kind: str
    """The method of `Step` that made it, or `undo`."""
    status: str
    """`running`, `waiting`, `retrying`, `completed`, `failed`, `cancelled` or `uncertain`."""
    attempts: int
    result: Any
    error: Failure | None
    started_at: datetime
    finished_at: datetime | None
    branch: str = ""
    """Where it is within `step.all`, `step.race` or asyncio's tasks, such as `pages[3]`."""
    child_id: str | None = None


@dataclass(frozen=True)
class Wait:
    """One thing that a run waits for."""

    step: str
    """It is empty if the whole run is held back."""
    kind: str
    """`event`, `timer`, `retry`, `child` or `answer`.

    For what is held back: `limit`, `key`, `pause`, `batch` or `debounce`.
    """
    source: str | None
    """The child's id, or the name of the event, the question, the limit or the workflow."""
    match: dict[str, Any] | None
    """For what is held back by key, `{"key": ...}`."""
    since: datetime
    deadline: datetime | None
    branch: str = ""

    @property
    def window(self) -> tuple[datetime, datetime | None]:
        return (self.since, self.deadline)


@dataclass(frozen=True)
class Run:
    id: str
    workflow: str
    status: Status
    input: Any
    output: Any
    error: Failure | None
    steps: list[StepInfo]
    waiting_on: list[Wait]
    created_at: datetime
    finished_at: datetime | None
    version: int = 1
    parent_id: str | None = None
    omitted: tuple[str, ...] = ()
    """The fields that were left out: on request or, over HTTPS, because of their size or for want of a grant."""
    continued_as: str | None = None
    """The id of its successor."""
    progress: Any = None
    """What it last gave to `step.progress`."""


class Attempt(NamedTuple):
    """What `current_attempt()` gives."""

    number: int
    deadline: datetime | None
    key: str
    """For other services, as an idempotency key: the same for each attempt, and different for every other step."""


@dataclass(frozen=True)
class Answer(Generic[Payload_co]):
    """What a question was answered with."""

    value: Payload_co
    at: datetime


@dataclass(frozen=True)
class AnswerReceipt:
    """Proof that an answer is stored."""

    at: datetime
    duplicate: bool = False

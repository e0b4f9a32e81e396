"""What the library hands back to users."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Self, get_args

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Payload_co = TypeVar("Payload_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    Payload_co = TypeVar("Payload_co", covariant=True)

RunStatus = Literal["queued", "running", "waiting", "completed", "failed", "cancelled", "skipped"]
LIVE: tuple[RunStatus, ...] = ("queued", "running", "waiting")
STATUSES: tuple[RunStatus, ...] = get_args(RunStatus)

StepStatus = Literal["running", "waiting", "retrying", "completed", "failed", "cancelled", "uncertain"]
StepKind = Literal[
    "run",
    "sleep",
    "now",
    "wait_for_event",
    "question",
    "wait_for_answer",
    "invoke",
    "map",
    "all",
    "race",
    "emit",
    "send",
    "undo",
    "undo_all",
    "job",
]
WaitKind = Literal["event", "timer", "retry", "child", "answer", "limit", "key", "pause", "batch", "debounce"]
OmittedField = Literal["input", "output", "error", "steps", "waiting_on", "progress", "tags"]
UpdateKind = Literal["progress", "chunk", "reset", "end"]
Guarantee = Literal["durable", "process-local"]

T = TypeVar("T")


def from_fields(kind: Callable[..., T], fields: Mapping[str, Any]) -> T:
    """Build a dataclass from stored or received fields, leaving out those that only a newer version knows."""
    known = vars(kind)["__dataclass_fields__"]
    return kind(**{name: value for name, value in fields.items() if name in known})


@dataclass(frozen=True)
class Event(Generic[Payload_co]):
    """Something that happened, as a workflow, a subscriber or a wait receives it."""

    id: str
    """The event's own id, which `app.events.get` takes."""
    name: str
    """The name that it was emitted under, such as `order.paid`."""
    payload: Payload_co
    """Its data: JSON values, or the signal's type if it was received through a signal."""
    emitted_at: datetime
    """When it was emitted, in UTC."""


@dataclass(frozen=True)
class InboundEvent(Event[Payload_co]):
    """What `@app.source` is given: an event that isn't stored yet, with what its sender says about it."""

    resources: list[str] = field(default_factory=list)
    """The ARNs that it is about: an EventBridge event's own, or else its queue, topic, stream or bucket."""
    account: str | None = None
    """The AWS account that it came from, if its sender says."""
    region: str | None = None
    """The AWS region that it came from, if its sender says."""
    time: datetime | None = None
    """When it happened, or was sent."""
    envelope: Mapping[str, Any] = field(default_factory=dict)
    """The AWS event or record that held it, as it came. For a webhook, the request's `headers`."""


@dataclass(frozen=True)
class Receipt:
    """Proof that an event and its consequences are stored."""

    id: str
    """The event's id."""
    name: str
    """The event's name."""
    emitted_at: datetime
    """When the event was emitted, in UTC."""
    woken: int = 0
    """How many open waits the event matched, counted up to 1,000."""
    deferred: int = 0
    """How many of those waits get their result just after the commit. The commit guarantees it."""
    triggered: int = 0
    """How many runs the event started, through their workflows' `on=`."""
    run_ids: tuple[str, ...] = ()
    """The ids of the runs that it started."""
    guarantee: Guarantee = "durable"
    """It is `process-local` for a signal with `durable=False`, whose events aren't stored."""
    duplicate: bool = field(default=False, compare=False)
    """True if the idempotency key had been used before, so that this is the first call's receipt."""


@dataclass(frozen=True)
class Transition:
    """One move of a machine's instance from one state to the next."""

    from_state: str
    """The state that it left."""
    to_state: str
    """The state that it entered."""
    event: str
    """What was sent to the machine to make it move, such as `PAY`."""
    at: datetime
    """When it moved."""
    event_id: str = field(default="", compare=False)
    """The id of the event that announced it."""


@dataclass(frozen=True)
class Instance(Generic[Payload_co]):
    """One instance of a machine."""

    id: str
    """The id that you gave it."""
    state: str
    """The state that it is in."""
    data: Payload_co
    """The data that was last stored with it, or None."""
    since: datetime | None
    """When it entered its state. It is None for one that release 0.1 created, and that has never moved."""


@dataclass(frozen=True)
class Failure:
    """Why a step or a run failed."""

    code: str
    """A stable word for the kind of failure, such as `step_failed` or `timed_out`."""
    message: str
    """What went wrong, for a person to read."""
    step: str | None = None
    """The name of the step that failed, if one did."""
    attempts: int = 0
    """How many attempts that step made."""
    cause_type: str = ""
    """The name of the class of the exception that your code raised."""
    cause_message: str = ""
    """That exception's message."""
    traceback: str = field(default="", repr=False)
    """That exception's traceback, as text."""
    is_bug: bool = False
    """Whether the code is at fault. Nothing is then undone until the run is cancelled."""

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class StepInfo:
    """What is recorded of one step, as listed in `Run.steps`."""

    name: str
    """The step's name. One that is used again is numbered: `page`, `page#2`."""
    kind: StepKind
    """The method of `Step` that made it, such as `run`. For `sleep_until` it is `sleep`.

    `undo` is the undo of one step, `undo_all` is a `step.undo`, and `job` is the work of an erasure or the like.
    """
    status: StepStatus
    """`running`, `waiting`, `retrying`, `completed`, `failed`, `cancelled` or `uncertain`."""
    attempts: int
    """How many attempts it has made."""
    result: Any
    """What it returned, once it has completed."""
    error: Failure | None
    """Why it failed, or None."""
    started_at: datetime
    """When the run first reached it."""
    finished_at: datetime | None
    """When it ended, or None if it hasn't."""
    branch: str = ""
    """Where it is within `step.all`, `step.race` or asyncio's tasks, such as `pages[3]`."""
    child_id: str | None = None
    """For `step.invoke`, the id of the child run."""


@dataclass(frozen=True)
class Wait:
    """One thing that a run waits for."""

    step: str
    """The name of the step that waits. It is empty if the whole run is blocked."""
    kind: WaitKind
    """`event`, `timer`, `retry`, `child` or `answer`.

    For a run or step that is blocked: `limit`, `key`, `pause`, `batch` or `debounce`.
    """
    source: str | None
    """The child's id, or the name of the event, the question, the limit or the workflow."""
    match: dict[str, Any] | None
    """The fields that an event must have. For what is blocked by key, it is `{"key": ...}`."""
    since: datetime
    """When the wait's window opens. An event from before then doesn't count."""
    deadline: datetime | None
    """When the wait ends by itself, or None if it never does."""
    branch: str = ""
    """Where it is within `step.all`, `step.race` or asyncio's tasks."""

    @property
    def window(self) -> tuple[datetime, datetime | None]:
        """`since` and `deadline`, as a pair."""
        return (self.since, self.deadline)


@dataclass(frozen=True)
class Run:
    """One execution of a workflow, as it stood when it was read. Call `app.runs.get` to see it afresh."""

    id: str
    """The run's own id, which the methods of `app.runs` take."""
    workflow: str
    """The name of its workflow."""
    status: RunStatus
    """`queued`, `running`, `waiting`, `completed`, `failed`, `cancelled` or `skipped`."""
    input: Any
    """What it was started with. For a workflow with `on=`, that is the event."""
    output: Any
    """What the workflow returned, once the run has completed."""
    error: Failure | None
    """Why it failed, or was cancelled or skipped. Otherwise it is None."""
    steps: list[StepInfo]
    """The steps that it has reached, and then any undos in the order in which they ran."""
    waiting_on: list[Wait]
    """What it is waiting for now."""
    created_at: datetime
    """When it was created."""
    finished_at: datetime | None
    """When it ended, or None if it hasn't."""
    version: int = 1
    """The workflow's `version=` when the run was created."""
    parent_id: str | None = None
    """The id of the run that invoked it, if one did."""
    omitted: tuple[OmittedField, ...] = ()
    """The fields that were left out: on request or, over HTTPS, because of their size or for want of a grant."""
    continued_as: str | None = None
    """The id of the run that took over from it, after `step.continue_as_new`."""
    progress: Any = None
    """What it last gave to `step.progress`."""
    tags: dict[str, str] = field(default_factory=dict)
    """The tags by which it can be found."""
    pinned_to: str | None = None
    """The earlier build that it goes on with, or has ended on, because the deployed code didn't fit it."""
    priority: float | None = None
    """It waits for limits as if it had come this many seconds earlier. It is None if the run has no priority."""


class _AttemptTuple(NamedTuple):
    number: int
    deadline: datetime | None
    key: str


class Attempt(_AttemptTuple):
    """One try at running a step, an undo or a subscriber, as `current_attempt()` gives it and middleware gets it.

    It unpacks and compares as `number`, `deadline` and `key`.
    """

    number: int
    """Which try this is, counted from 1."""
    deadline: datetime | None
    """When this try runs out of time, or None if nothing limits it."""
    key: str
    """For other services, as an idempotency key: the same for each attempt, and different for every other step."""
    run_id: str | None
    """The id of the step's run. It is None for a subscriber."""
    workflow: str | None
    """The name of the step's workflow. It is None for a subscriber."""
    name: str
    """The subscriber's name, or the step's as its run shows it: `charge`, `charge#2` for a repeat, `undo charge`."""

    def __new__(
        cls,
        number: int,
        deadline: datetime | None,
        key: str,
        *,
        run_id: str | None = None,
        workflow: str | None = None,
        name: str = "",
        tags: Mapping[str, str] | None = None,
    ) -> Self:
        attempt = super().__new__(cls, number, deadline, key)
        vars(attempt).update(run_id=run_id, workflow=workflow, name=name, _read_tags=partial(dict, tags or {}))
        return attempt

    @property
    def tags(self) -> Mapping[str, str]:
        """The tags of the step's run. A subscriber has those of the run that its event came of, if there is one."""
        return dict(vars(self)["_read_tags"]())

    def _replace(self, **changes: Any) -> Self:
        attempt = super()._replace(**changes)
        vars(attempt).update(vars(self))
        return attempt

    def stream(self, value: Any) -> None:
        """Send a chunk, which is any JSON value, to whoever follows the run.

        It does nothing where there is no run to follow, as when a test or a subscriber calls a step's function.
        """


@dataclass(frozen=True)
class Update:
    """One piece of news of a run, as `app.runs.follow` gives it."""

    kind: UpdateKind
    """`progress`, `chunk`, `reset` or `end`. A reset says that the step's chunks so far no longer count."""
    step: str | None
    """The step of a chunk or a reset, after its branch if it is in one: `pages[3].fetch`. Otherwise it is None."""
    value: Any
    """The progress, the chunk, None for a reset, or the final `Run`."""
    cursor: str
    """Give this as `after=` to go on from here."""
    run_id: str
    """The run that it comes from: the one that is followed, or a successor."""


@dataclass(frozen=True)
class Schedule:
    """A schedule, as it stood when it was read."""

    id: str
    """The id that it was put with. For a workflow's `cron=`, that is `crux.cron.` and the workflow's name."""
    workflow: str
    """The name of the workflow that it starts."""
    cron: str
    """Its cron expression."""
    timezone: str
    """The time zone of that expression."""
    input: Any
    """What each run is given. If this is None, a run is given the time of its tick."""
    tags: dict[str, str]
    """The tags of its runs: those that it was put with, and those that the workflow's `tags=` gives for its input."""
    next_at: datetime
    """The time of its next tick."""
    last_run_id: str | None = None
    """The id of the last run that it started."""
    error: Failure | None = None
    """What was wrong at its last tick, such as that its workflow is gone. Otherwise it is None."""
    is_declared: bool = False
    """Whether it is a workflow's `cron=`, which only a deploy can change."""


@dataclass(frozen=True)
class Answer(Generic[Payload_co]):
    """What a question was answered with."""

    value: Payload_co
    """The answer itself, of the question's `returns=` type."""
    at: datetime
    """When it was given."""


@dataclass(frozen=True)
class AnswerReceipt:
    """Proof that an answer is stored."""

    at: datetime
    """When the answer was given."""
    duplicate: bool = False
    """True if the same answer had been given before."""

"""The results of the operations on a stack as a whole."""

from typing_extensions import TypedDict

from crux_cloud._types import RunStatus

from .common import EventSource, EventSummary, Json, Timestamp
from .health import DeadLetterKind
from .machines import InstanceSummary, MachineDefinition
from .runs import RunPage, RunRow


class OutdatedNotice(TypedDict):
    """The fields of an `Outdated`."""

    reason: str
    detail: str


class WorkflowStarts(TypedDict):
    """The ways in which a workflow's runs start."""

    on: list[EventSource]
    cron: bool
    input: Json | None
    """The input's JSON Schema."""


class StackOverview(TypedDict):
    target: str
    app: str | None
    now: Timestamp
    can_skip: bool
    outdated: list[OutdatedNotice]
    workflows: list[str]
    event_names: list[str]
    signals: dict[str, Json]
    """Each signal's JSON Schema, by its name."""
    machines: dict[str, MachineDefinition]
    starts: dict[str, WorkflowStarts]


class SampledRun(TypedDict):
    id: str
    status: RunStatus
    created_at: Timestamp
    took: int | None
    """The milliseconds from the run's creation to its end."""


class WorkflowActivity(TypedDict):
    name: str
    runs: list[SampledRun]
    stuck: int
    one_stuck: str | None
    """The id of one of the stuck runs."""
    held_back: int
    """How many of `runs` are blocked."""


class ActivityPage(TypedDict):
    sample: int
    """The most runs that are listed for one workflow."""
    workflows: list[WorkflowActivity]
    next: str | None
    """The `after` for the next page."""
    dead_letters: dict[DeadLetterKind, int] | None
    """It is None if they can't be counted."""
    paused: list[str]


class SearchResult(TypedDict):
    tag: dict[str, str] | None
    """The text as a tag, if it is written as one."""
    tagged: RunPage
    """The newest runs with that tag."""
    runs: list[RunRow]
    events: list[EventSummary]
    instances: list[InstanceSummary]


class SkipResult(TypedDict):
    now: Timestamp

"""The results of the operations on limits, wait queues and pauses."""

from typing import Literal

from typing_extensions import TypedDict

from .common import Timestamp

WaitQueueKind = Literal["slots", "rate", "key", "pause", "batch", "debounce"]


class LimitDefinition(TypedDict):
    concurrency: int | None
    rate: str | None
    burst: int
    users: list[str]


class LimitOverride(TypedDict):
    """Settings that a limit was given at run time. One that is None isn't overridden."""

    id: str
    name: str
    """The name of the limit."""
    key: str | None
    """It is empty for the whole limit, and None if it has been erased."""
    concurrency: int | None
    rate: str | None
    burst: int | None
    set_at: Timestamp | None


class WaitQueueSummary(TypedDict):
    """The wait queue for one key of a limit, or of a workflow's queue, pause, batch or debounce."""

    id: str
    kind: WaitQueueKind
    name: str
    """The name of the limit or the workflow."""
    held: int
    """How many slots are held."""
    holders: list[str]
    """The first of the runs that hold a slot."""
    waiting: int
    """How many runs and steps are waiting or, for a batch or a debounce, how many events."""
    held_back: list[str]
    """The first of the runs that are waiting."""
    oldest: Timestamp | None
    run: str | None
    """The run that is collecting a batch or a debounce."""
    key: str
    has_run: bool
    """Whether the run that was asked about is in this wait queue."""


class BusiestWaitQueues(TypedDict):
    lines: list[WaitQueueSummary]
    has_more_keys: list[str]
    """The names that have more keys than are listed."""
    not_all_compared: list[str]
    """The names with so many keys that the listed ones may not be the busiest."""
    counted_up_to: int
    """The number at which `waiting` stops counting."""


class LimitsReport(BusiestWaitQueues):
    limits: dict[str, LimitDefinition]
    paused: list[str]
    overrides: list[LimitOverride]
    has_more_overrides: list[str]
    """The limits that have more overrides than are listed."""


class LimitResetResult(TypedDict):
    was_overridden: bool


class PauseResult(TypedDict):
    paused: str


class ResumeResult(TypedDict):
    resumed: str

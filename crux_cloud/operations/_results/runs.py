"""The results of the operations on runs."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from crux_cloud._types import OmittedField, RunStatus, StepKind, StepStatus, UpdateKind, WaitKind

from .common import CauseLink, EventSource, EventSummary, FailureReport, Json, Timestamp


class RunSummary(TypedDict):
    id: str
    workflow: str
    status: RunStatus
    key: str | None
    tags: dict[str, str]
    created_at: Timestamp
    finished_at: Timestamp | None
    reason: str | None
    """Why the run has failed, was cancelled or is stalled."""
    continued_as: str | None
    parent_id: str | None
    stopping: bool
    pinned_to: str | None


class RunEnd(RunSummary):
    output: Any


class RunUpdate(TypedDict):
    """The fields of an `Update`. The `value` of the `end` is a `RunEnd`."""

    kind: UpdateKind
    step: str | None
    value: Any
    cursor: str
    run_id: str


class UpdatePage(TypedDict):
    updates: list[RunUpdate]
    cursor: str
    """Give this as `after` for the next page."""
    has_more: bool
    """Whether the page was full."""
    ended: bool
    """Whether the `end` has been given."""


class Pin(TypedDict):
    build: str
    since: Timestamp | None
    reason: str
    """Why the deployed code doesn't fit the run."""


class RepairNote(TypedDict):
    at: Timestamp
    from_step: str
    undo: bool
    was: str
    """The run was `live`, `failed` or `completed` at the time."""
    job: str | None
    """The job that asked for it, as one of many."""
    is_done: bool


class RepairPreview(TypedDict):
    """What taking a run back to a step would do. The lists have the steps' names."""

    id: str
    workflow: str
    from_step: str
    again: list[str]
    undone: list[str]
    repeated: list[str]
    """The steps that would get new keys although nothing undoes them."""
    questions: list[str]
    children: int
    """How many would be cancelled, which undoes their steps."""
    at_stake: list[str]
    """The steps of a completed run that would be undone if it were then cancelled."""
    pin: Pin | None
    """The run stays on this build unless the deployed code fits the steps that stay."""


class OpenBundle(TypedDict):
    """The batch or the debounce that is still collecting events for a run."""

    kind: Literal["batch", "debounce"]
    events: int
    closes_at: Timestamp | None


class UndoReport(TypedDict):
    """The names of the steps whose effects a run has left behind."""

    failed: list[str]
    """The undos that failed."""
    uncertain: list[str]
    """The steps that may have taken effect, and that no undo covers."""
    pending: list[str]
    """The steps that aren't undone until the run is cancelled."""
    kept: list[str]
    """The children whose work stays, since their invoke has no undo."""


class RunRow(RunSummary):
    """A run in a list. Of its `input` and `output`, it has only the beginning, as text."""

    input: str
    collecting: OpenBundle | None
    output: str
    undo: UndoReport | None
    """It is None unless the run has failed or been cancelled."""


class RunPage(TypedDict):
    runs: list[RunRow]
    next: str | None
    """The `before` for the next page."""


class FailedItem(RunSummary):
    """The child of a map's item that has no output."""

    item: int
    """The item's index in the list."""


class MapProgress(TypedDict):
    """How many of a map's items have got how far. The rest have yet to start, or were stopped."""

    total: int
    done: int
    failed: int
    running: int
    failures: list[FailedItem]
    """The first 20."""


class StepDetails(TypedDict):
    """The fields of a `StepInfo`, and four more."""

    name: str
    kind: StepKind
    status: StepStatus
    attempts: int
    result: Any
    error: FailureReport | None
    started_at: Timestamp
    finished_at: Timestamp | None
    branch: str
    child_id: str | None
    child: RunSummary | None
    map: MapProgress | None
    timed_out: bool
    raised: dict[str, str]
    """For a group, the type of the exception that each branch has raised outside a step, by the branch's label."""


class FieldMismatch(TypedDict):
    """A field in which an event differs from what a wait matches on. `wanted` and `found` are JSON text."""

    field: str
    wanted: str
    found: str | None
    reason: str
    looks_meant: bool
    """Whether the value is the wanted one but for its type, case or spaces, or for the field that it is in."""


class MissedEvent(TypedDict):
    """A recent event that has a wait's name, and why it hasn't ended the wait."""

    id: str
    emitted_at: Timestamp
    reason: str
    fields: list[FieldMismatch]


class WaitDetails(TypedDict):
    """The fields of a `Wait`. A run's first waits for events also have `recent_events` and `similar_names`."""

    step: str
    kind: WaitKind
    source: str | None
    match: Json | None
    since: Timestamp
    deadline: Timestamp | None
    branch: str
    recent_events: NotRequired[list[MissedEvent]]
    similar_names: NotRequired[list[str]]
    """If no event has the wait's name, the names in use that are most like it."""


class FailedChild(RunSummary):
    error: FailureReport


class OpenQuestion(TypedDict):
    position: str
    """What `answer` takes."""
    name: str
    asked_at: Timestamp
    schema: Json | None
    """The answer's JSON Schema."""


class CancelEffects(TypedDict):
    """What a cancel would do for a run that has ended."""

    undos: list[str]
    """The steps that it would undo."""
    children: int
    """How many children it would cancel."""


class StallReport(TypedDict):
    tries: int
    since: Timestamp | None
    reason: str | None


class RunDetails(TypedDict):
    """The fields of a `Run`, followed by what helps to tell why the run is where it is."""

    id: str
    workflow: str
    status: RunStatus
    input: Any
    output: Any
    error: FailureReport | None
    steps: list[StepDetails]
    waiting_on: list[WaitDetails]
    created_at: Timestamp
    finished_at: Timestamp | None
    version: int
    parent_id: str | None
    omitted: list[OmittedField]
    continued_as: str | None
    progress: Any
    tags: dict[str, str]
    pinned_to: str | None
    priority: float | None

    pin: Pin | None
    repairs: list[RepairNote]
    can_be_taken_back: bool
    cause: CauseLink | None
    collecting: OpenBundle | None
    child_at_fault: FailedChild | None
    """The descendant in which the run's failure began."""
    key: str | None
    is_erased: bool
    has_chunks: bool
    parent: RunSummary | None
    generations: list[RunSummary | None]
    """The runs that `continue_as_new` links this one to, oldest first. None stands for some that are left out."""
    questions: list[OpenQuestion]
    working_since: Timestamp | None
    starts_at: Timestamp | None
    retries: int
    undo: UndoReport
    on_cancel: CancelEffects | None
    stopping: bool
    no_retry_because: str | None
    stall: StallReport | None
    needs_worker_since: Timestamp | None
    cancel_on: list[EventSource]
    events: list[EventSummary]
    """The newest of the events that a batch or a debounce has given to the run."""
    event_count: int


class SelectedRun(TypedDict):
    id: str
    retries: int
    """What `retry` takes."""


class BulkCancelEffects(TypedDict):
    """What cancelling the selected runs would do for those that have ended."""

    undos: dict[str, int]
    """For each step's name, in how many runs the step would be undone."""
    children: int


class RunSelection(TypedDict):
    runs: list[SelectedRun]
    collecting: int
    """How many of the runs are still collecting events."""
    on_cancel: BulkCancelEffects | None
    """It is None for a retry."""


class CancelBegun(TypedDict):
    id: str


class CancelResult(TypedDict):
    cancelled: int
    """How many runs were cancelled: the run and its descendants."""


class StartedRun(TypedDict):
    id: str
    workflow: str


class AnswerResult(TypedDict):
    """The fields of an `AnswerReceipt`."""

    at: Timestamp
    duplicate: bool


class JobReport(TypedDict):
    """An event replay, a repair of many runs or an erasure, which is a run of one of the library's own workflows."""

    id: str
    workflow: str
    status: RunStatus
    counts: Json
    """The run's progress. Its keys depend on the kind of job, and on how far the job has got."""
    error: str | None

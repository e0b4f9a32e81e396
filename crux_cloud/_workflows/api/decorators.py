"""The types of `App`'s decorators, by which a type checker matches a function with its signal and its callers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar, overload

from crux_cloud._events import On
from crux_cloud._limits import Limit
from crux_cloud._types import Event
from crux_cloud._util import Duration, Tags
from crux_cloud._workflows.declaring import Debounce, OnConflict, Retry

from .step import Step
from .workflow import Workflow

if TYPE_CHECKING:
    from .async_signatures import TypedAsyncStep

Input = TypeVar("Input")
Output = TypeVar("Output")
Payload = TypeVar("Payload")


class WorkflowOptions(TypedDict, total=False):
    """The options of `app.workflow`, but for `on=` and `batch=`, which decide the type of the input."""

    retries: int | Retry
    cron: str | None
    timezone: str
    cancel_on: Callable[[Any], On | Sequence[On] | Awaitable[On | Sequence[On]]] | None
    key: Callable[[Any], str | int | Awaitable[str | int]] | None
    tags: Callable[[Any], Tags | Awaitable[Tags]] | None
    on_conflict: OnConflict
    version: int
    timeout: Duration | None
    limit: Limit | Sequence[Limit] | None
    priority: Duration | Callable[[Any], Duration | Awaitable[Duration]] | None
    debounce: Debounce | None


class DeclaresWorkflow(Protocol):
    """The decorator for a workflow that may take any input."""

    @overload
    def __call__(self, fn: Callable[[TypedAsyncStep, Input], Awaitable[Output]], /) -> Workflow[Output, Input]: ...
    @overload
    def __call__(self, fn: Callable[[Step, Input], Output], /) -> Workflow[Output, Input]: ...


class DeclaresTriggeredWorkflow(Protocol[Payload]):
    """The decorator for a workflow that takes an event of a signal."""

    @overload
    def __call__(
        self, fn: Callable[[TypedAsyncStep, Event[Payload]], Awaitable[Output]], /
    ) -> Workflow[Output, Event[Payload]]: ...
    @overload
    def __call__(self, fn: Callable[[Step, Event[Payload]], Output], /) -> Workflow[Output, Event[Payload]]: ...


class DeclaresBatchedWorkflow(Protocol[Payload]):
    """The decorator for a workflow that takes a list of events."""

    @overload
    def __call__(
        self, fn: Callable[[TypedAsyncStep, list[Event[Payload]]], Awaitable[Output]], /
    ) -> Workflow[Output, list[Event[Payload]]]: ...
    @overload
    def __call__(
        self, fn: Callable[[Step, list[Event[Payload]]], Output], /
    ) -> Workflow[Output, list[Event[Payload]]]: ...

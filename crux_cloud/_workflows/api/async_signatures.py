"""`AsyncStep` as type checkers see it. Nothing imports this at run time, and `Step` has the documentation."""

# mypy: disable-error-code="empty-body"
# pyright: reportReturnType=false

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar, TypeVarTuple, Unpack, overload

from crux_cloud._errors import RunError
from crux_cloud._events import On, Signal, View, Writes
from crux_cloud._machines import Machine
from crux_cloud._types import Answer, Event, Receipt, Transition
from crux_cloud._util import Duration, Tags
from crux_cloud._workflows.steps import Question

from .step import BaseStep, RunOptions, Since
from .workflow import Workflow

T = TypeVar("T")
Input = TypeVar("Input")
Args = TypeVarTuple("Args")


class TypedAsyncStep(BaseStep):
    @overload
    async def run(
        self,
        name: str,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        undo: Callable[[T], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...
    @overload
    async def run(
        self,
        name: str,
        fn: Callable[[*Args], T],
        *args: *Args,
        undo: Callable[[T], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...
    async def run(self, name: str, fn: Callable[[*Args], Any], *args: *Args, **options: Any) -> Any: ...
    async def sleep(self, name: str, duration: Duration) -> None: ...
    async def sleep_until(self, name: str, when: datetime) -> None: ...
    async def now(self, name: str) -> datetime: ...
    @overload
    async def wait_for_event(
        self,
        name: str,
        source: Signal[T] | View[T],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: None = None,
        since: Since = None,
    ) -> Event[T]: ...
    @overload
    async def wait_for_event(
        self,
        name: str,
        source: Signal[T] | View[T],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: Duration | None,
        since: Since = None,
    ) -> Event[T] | None: ...
    @overload
    async def wait_for_event(
        self,
        name: str,
        source: str | Sequence[On],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: None = None,
        since: Since = None,
    ) -> Event[Any]: ...
    @overload
    async def wait_for_event(
        self,
        name: str,
        source: str | Sequence[On],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: Duration | None,
        since: Since = None,
    ) -> Event[Any] | None: ...
    async def wait_for_event(self, *args: Any, **options: Any) -> Any: ...
    @overload
    async def question(self, name: str, *, returns: type[T]) -> Question[T]: ...
    @overload
    async def question(self, name: str, *, returns: Any = None) -> Question[Any]: ...
    async def question(self, *args: Any, **options: Any) -> Any: ...
    @overload
    async def wait_for_answer(
        self, name: str, question: Question[T], *, timeout: None = None, heartbeat: Duration | None = None
    ) -> Answer[T]: ...
    @overload
    async def wait_for_answer(
        self, name: str, question: Question[T], *, timeout: Duration | None, heartbeat: Duration | None = None
    ) -> Answer[T] | None: ...
    async def wait_for_answer(self, *args: Any, **options: Any) -> Any: ...
    @overload
    async def invoke(
        self,
        name: str,
        workflow: Workflow[T, None],
        *,
        undo: Callable[[T], object] | None = None,
        tags: Tags | None = None,
    ) -> T: ...
    @overload
    async def invoke(
        self,
        name: str,
        workflow: Workflow[T, Input],
        input: Input,
        *,
        undo: Callable[[T], object] | None = None,
        tags: Tags | None = None,
    ) -> T: ...
    async def invoke(
        self, name: str, workflow: Workflow[Any], input: Any = None, *, undo: Any = None, tags: Any = None
    ) -> Any: ...
    @overload
    async def map(
        self,
        name: str,
        workflow: Workflow[T, Input],
        items: Iterable[Input],
        *,
        concurrency: int | None = None,
        fail_fast: bool = False,
        return_exceptions: Literal[False] = False,
        keep_outputs: Literal[True] = True,
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        name: str,
        workflow: Workflow[T, Input],
        items: Iterable[Input],
        *,
        concurrency: int | None = None,
        return_exceptions: bool,
        keep_outputs: Literal[True] = True,
    ) -> list[T | RunError]: ...
    @overload
    async def map(
        self,
        name: str,
        workflow: Workflow[T, Input],
        items: Iterable[Input],
        *,
        concurrency: int | None = None,
        fail_fast: bool = False,
        return_exceptions: bool = False,
        keep_outputs: bool,
    ) -> list[T | RunError | None]: ...
    async def map(self, *args: Any, **options: Any) -> Any: ...
    async def undo(self, name: str) -> None: ...
    @overload
    async def all(
        self,
        name: str,
        branches: Iterable[Callable[[TypedAsyncStep], Awaitable[T]]],
        *,
        limit: int = 32,
        concurrency: int | None = None,
        fail_fast: bool = False,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    async def all(
        self,
        name: str,
        branches: Iterable[Callable[[TypedAsyncStep], Awaitable[T]]],
        *,
        limit: int = 32,
        concurrency: int | None = None,
        return_exceptions: bool,
    ) -> list[T | Exception]: ...
    async def all(self, *args: Any, **options: Any) -> Any: ...
    async def race(
        self, name: str, branches: Mapping[str, Callable[[TypedAsyncStep], Awaitable[T]]]
    ) -> tuple[str, T]: ...
    @overload
    async def emit(self, name: str, event: Signal[T], payload: T | None = None, *, writes: Writes = ()) -> Receipt: ...
    @overload
    async def emit(self, name: str, event: str, payload: Any = None, *, writes: Writes = ()) -> Receipt: ...
    async def emit(self, *args: Any, **options: Any) -> Any: ...
    async def send(
        self, name: str, machine: Machine, id: str, event: str, *, data: Any = None, expect: str | None = None
    ) -> Transition: ...
    async def progress(self, value: Any) -> None: ...
    async def continue_as_new(self, input: Any = None) -> Any: ...

"""The event loop of an async body: it has no clock and no I/O, so the body does the same on every replay.

Steps' functions don't run here, but on the process's own loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sys
from collections import deque
from collections.abc import Callable
from itertools import count
from types import FrameType
from typing import Any, NoReturn

from .loop_stand_ins import stand_ins

# A body that is never idle is polling for something that only a step could change.
_MOST_CALLBACKS = 1_000_000
_LIBRARIES = ("anyio.", "pydantic_ai.", "pydantic_ai_harness.", "pydantic_graph.")
_CLOCK = (
    "asyncio's sleep, wait_for and timeouts go by a clock that a replay can't repeat. Use step.sleep, a step's "
    "timeout=, or step.race."
)
_IO = "I/O and threads in a workflow's body would repeat on every replay. Put them in step.run."
_AS_COMPLETED = (
    "asyncio.as_completed starts coroutines in an order that a replay can't repeat. Give it tasks from "
    "asyncio.create_task, or use step.race."
)


class BodyTask(asyncio.Task[Any]):
    number: int
    is_a_librarys: bool
    """How many of these there are differs between replays and between the library's versions."""

    def __hash__(self) -> int:
        return self.number  # `asyncio.wait` gives sets, which must have the same order on every replay.


class BodyLoop(asyncio.AbstractEventLoop):
    def __init__(self, refuse: Callable[[str], NoReturn], on_task: Callable[[BodyTask], None]) -> None:
        self.contexts: dict[BodyTask, contextvars.Context] = {}
        """Those of the tasks that haven't ended."""
        self._ready: deque[asyncio.Handle] = deque()
        self._refuse = refuse
        self._on_task = on_task
        self._numbers = count()

    def run_until_idle(self, should_stop: Callable[[], object]) -> None:
        with self.as_running_loop():
            for _ in range(_MOST_CALLBACKS):
                if not self._ready or should_stop():
                    return
                if not (handle := self._ready.popleft()).cancelled():
                    with contextlib.suppress(SystemExit):  # Its task has it, as any other exception.
                        handle._run()  # noqa: SLF001
        self._refuse("The body keeps yielding, and awaits no step. Await the task, or use step.sleep.")

    def run_what_is_ready(self) -> None:
        turns = iter(range(len(self._ready)))
        self.run_until_idle(lambda: next(turns, None) is None)

    def as_running_loop(self) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        stack.callback(asyncio._set_running_loop, asyncio._get_running_loop())  # noqa: SLF001
        asyncio._set_running_loop(self)  # noqa: SLF001
        return stack

    def as_current_task(self, task: BodyTask) -> contextlib.ExitStack:
        """anyio raises an error of its own if a scope is left by another task than entered it."""
        stack = contextlib.ExitStack()
        asyncio.tasks._enter_task(self, task)  # noqa: SLF001
        stack.callback(asyncio.tasks._leave_task, self, task)  # noqa: SLF001
        return stack

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, *, name: str | None = None, context: Any = None, **_: Any) -> BodyTask:
        if _is_called_by_as_completed():
            coro.close()
            self._refuse(_AS_COMPLETED)
        context = contextvars.copy_context() if context is None else context
        task = BodyTask.__new__(BodyTask)
        task.number = next(self._numbers)  # Before `__init__`, which hashes it.
        task.is_a_librarys = _caller_outside_asyncio().startswith(_LIBRARIES)
        BodyTask.__init__(task, coro, loop=self, name=name, context=context)
        self.contexts[task] = context
        task.add_done_callback(self.contexts.pop)
        self._on_task(task)
        return task

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Every suspension abandons tasks, and that is nothing to warn of."""


def _is_called_by_as_completed() -> bool:
    frame: FrameType | None = sys._getframe(2)  # noqa: SLF001
    while frame and frame.f_globals.get("__name__") == "asyncio.tasks":
        if "ascompleted" in frame.f_code.co_qualname.lower().replace("_", ""):
            return True
        frame = frame.f_back
    return False


def _caller_outside_asyncio() -> str:
    frame = sys._getframe(2)  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("asyncio."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", ""))


def _refusing(name: str, message: str) -> Callable[..., Any]:
    def method(self: BodyLoop, *args: Any, **options: Any) -> Any:
        stand_in = _caller_outside_asyncio().startswith(_LIBRARIES) and getattr(stand_ins.get(), name, None)
        return stand_in(*args, **options) if stand_in else self._refuse(message)

    return method


for _name in vars(asyncio.AbstractEventLoop):
    if not _name.startswith("_") and _name not in vars(BodyLoop):
        setattr(BodyLoop, _name, _refusing(_name, _CLOCK if _name in ("time", "call_at", "call_later") else _IO))

"""The event loop of an async body: it has no clock and no I/O, so the body does the same on every replay.

Steps' functions don't run here, but on the process's own loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sys
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable
from itertools import count
from types import FrameType
from typing import Any, NoReturn, cast

from crux_cloud._workflows.libraries import is_library_module, loop_stand_ins

from .body_task import MOST_UNWINDINGS, BodyTask

# A body that is never idle is polling for something that only a step could change.
_MOST_CALLBACKS = 1_000_000
_CALLBACKS_TO_CLEAN_UP = 1000  # For each task.
_CLOCK = (
    "asyncio's sleep, wait_for and timeouts go by a clock that a replay can't repeat. Use step.sleep, a step's "
    "timeout=, or step.race."
)
_IO = "I/O and threads in a workflow's body would repeat on every replay. Put them in step.run."
_AS_COMPLETED = (
    "asyncio.as_completed starts coroutines in an order that a replay can't repeat. Give it tasks from "
    "asyncio.create_task, or use step.race."
)

# Branches on different threads may share an object with a lock of asyncio's kind, as an agent has. One that found it
# taken would have nothing to wake it.
_one_loop_at_a_time = threading.RLock()


class BodyLoop(asyncio.AbstractEventLoop):
    def __init__(self, refuse: Callable[[str], NoReturn], on_task: Callable[[BodyTask], None]) -> None:
        self.tasks: dict[BodyTask, None] = {}
        """The tasks that haven't ended, oldest first."""
        self._generators: dict[int, tuple[weakref.ref[Any], contextvars.Context]] = {}
        """By id, the async generators that have begun, each with its task's context."""
        self._ready: deque[asyncio.Handle] = deque()
        self._refuse = refuse
        self._on_task = on_task
        self._numbers = count()
        self._numbers_for_cleanup = count(-2, -1)  # The garbage collector's timing mustn't change the others.

    def run_until_idle(self, should_stop: Callable[[], object]) -> None:
        if not self._run(_MOST_CALLBACKS, should_stop):
            self._refuse("The body keeps yielding, and awaits no step. Await the task, or use step.sleep.")

    def close_generators(self) -> None:
        """Start the cleanup of each async generator that is unfinished, and that no task is running."""
        for reference, _ in list(self._generators.values()):
            if (generator := reference()) and generator.ag_frame and not generator.ag_running:
                self._close_soon(generator)

    def unwind_tasks(self) -> None:
        """Raise `Suspend` in every task, and run the loop for their cleanup until none can go on."""
        # A task that is only yielding may be halfway through taking a lock, which nothing would then release.
        tasks = [task for task in self.tasks if not task.is_only_yielding]
        for _ in range(MOST_UNWINDINGS + 1):
            for task in tasks:  # All are marked first, since waking one cancels the tasks that it awaits.
                task.mark_for_unwinding()
            for task in reversed(tasks):
                task.wake_to_unwind()
            self._run(_CALLBACKS_TO_CLEAN_UP * (len(self.tasks) + len(self._ready)))
            tasks = list(self.tasks)
            if not tasks:
                self.close_generators()
                if not self._ready:
                    return

    def current_task(self) -> BodyTask | None:
        is_running_here = asyncio._get_running_loop() is self  # noqa: SLF001
        return cast(BodyTask | None, asyncio.current_task()) if is_running_here else None

    def _run(self, most_callbacks: int, should_stop: Callable[[], object] = bool) -> bool:
        """Run callbacks until none is ready or it should stop. It returns False if there were too many."""
        with _one_loop_at_a_time, self._as_running_loop():
            for _ in range(most_callbacks):
                if not self._ready or should_stop():
                    return True
                handle = self._ready.popleft()
                if not handle.cancelled():
                    with contextlib.suppress(SystemExit):  # Its task has it, as any other exception.
                        handle._run()  # noqa: SLF001
        return False

    def _as_running_loop(self) -> contextlib.ExitStack:
        """Take the thread over from any loop that it is running, as it is when an async test drains a local cloud."""
        stack = contextlib.ExitStack()
        outer_loop = asyncio._get_running_loop()  # noqa: SLF001
        if outer_loop and (outer_task := asyncio.current_task()):  # From Python 3.14, a thread has one current task.
            asyncio._leave_task(outer_loop, outer_task)  # noqa: SLF001
            stack.callback(asyncio._enter_task, outer_loop, outer_task)  # noqa: SLF001
        stack.callback(asyncio._set_running_loop, outer_loop)  # noqa: SLF001
        asyncio._set_running_loop(self)  # noqa: SLF001
        stack.callback(sys.set_asyncgen_hooks, *sys.get_asyncgen_hooks())
        sys.set_asyncgen_hooks(self._note_generator, self._close_soon)
        return stack

    def _note_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        task = self.current_task()
        self._generators[id(generator)] = (weakref.ref(generator), task.context if task else contextvars.copy_context())

    def _close_soon(self, generator: Any) -> None:
        """Start the cleanup of an unfinished async generator. Python calls this, on any thread, before freeing one."""

        async def close() -> None:
            await generator.aclose()

        if noted := self._generators.pop(id(generator), None):
            _, context = noted
            self.call_soon(lambda: self._start(close(), None, context, dropped_generator=generator.__name__))

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, *, name: str | None = None, context: Any = None, **_: Any) -> BodyTask:
        if _is_called_by_as_completed():
            coro.close()
            self._refuse(_AS_COMPLETED)
        creator = self.current_task()
        return self._start(
            coro,
            name,
            contextvars.copy_context() if context is None else context,
            is_a_librarys=_is_called_by_a_library(),
            dropped_generator=creator.dropped_generator if creator else None,
        )

    def _start(
        self,
        coroutine: Any,
        name: str | None,
        context: contextvars.Context,
        *,
        is_a_librarys: bool = False,
        dropped_generator: str | None,
    ) -> BodyTask:
        if not asyncio.iscoroutine(coroutine):
            raise TypeError(f"A task needs a coroutine, not {type(coroutine).__name__}.")
        task = BodyTask(
            coroutine,
            loop=self,
            name=name,
            context=context,
            number=next(self._numbers_for_cleanup if dropped_generator else self._numbers),
            is_a_librarys=is_a_librarys,
            dropped_generator=dropped_generator,
        )
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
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


def _is_called_by_a_library() -> bool:
    """Tell whether a registered library has called the loop's method. asyncio passes on nothing else to tell by."""
    frame = sys._getframe(2)  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("asyncio."):
        frame = frame.f_back
    return is_library_module(str(frame.f_globals.get("__name__", "")))


def _refusing(name: str, message: str) -> Callable[..., Any]:
    """Make a method of the loop that fails the run, unless a library calls it and has a stand-in."""

    def method(self: BodyLoop, *args: Any, **options: Any) -> Any:
        stand_in = getattr(loop_stand_ins.get(), name, None) if _is_called_by_a_library() else None
        return stand_in(*args, **options) if stand_in else self._refuse(message)

    return method


for _name in vars(asyncio.AbstractEventLoop):
    if not _name.startswith("_") and _name not in vars(BodyLoop):
        setattr(BodyLoop, _name, _refusing(_name, _CLOCK if _name in ("time", "call_at", "call_later") else _IO))

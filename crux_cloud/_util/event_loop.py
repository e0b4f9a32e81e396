"""The one event loop on which users' async functions run. It lives as long as the process.

Clients, connections and locks belong to the loop that first used them, so they can be shared between calls only if
the loop stays. It has a thread of its own, because a caller's thread may be running a loop already. asyncio is
imported on first use, to spare the cold start of an app that has no async code.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any

from .context import Setting

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task


_THREAD_NAME = "crux-event-loop"
# A task that raises one of these stops its loop too, though whoever awaits the task gets it as usual.
_LOOP_STOPPERS = (SystemExit, KeyboardInterrupt)

_loops: dict[int, AbstractEventLoop] = {}
"""The loop of each process id, since a forked process doesn't inherit the thread."""
_starting = threading.Lock()
_callbacks_under_way: set[Task[None]] = set()
"""This keeps the callbacks alive, since a loop has only weak references to its tasks."""


class _Call:
    """The tasks and callbacks that one call of a user's function has started."""

    def __init__(self) -> None:
        self.tasks: set[Task[Any]] = set()
        """The tasks that have not ended."""
        self.last_callback: Task[None] | None = None
        """The end of a chain, in which each callback waits for the one before."""
        self.callbacks: set[Task[None]] = set()
        """The callbacks that have not ended."""

    async def wait_for_callbacks(self) -> None:
        import asyncio

        while self.callbacks:
            await asyncio.wait(self.callbacks)
        if self.last_callback:
            self.last_callback.result()


_current_call: ContextVar[_Call | None] = ContextVar("call", default=None)
"""The call that the code now running belongs to."""
_borrowers: set[int] = set()
"""The thread that is running a task's code while the loop's own thread stands still."""


def is_on_event_loop() -> bool:
    """Tell whether the loop can't go on until the code now running lets it."""
    return threading.current_thread().name == _THREAD_NAME or threading.get_ident() in _borrowers


def lend_loop() -> contextlib.AbstractContextManager[None]:
    """Return a context within which another thread counts as being on the loop, in the call that is running here."""
    call = _current_call.get()

    @contextlib.contextmanager
    def loan() -> Iterator[None]:
        _borrowers.add(threading.get_ident())
        try:
            with Setting(_current_call, call):
                yield
        finally:
            _borrowers.discard(threading.get_ident())

    return loan()


def await_on_event_loop(awaitable: Awaitable[Any], cancel_after: float | None = None) -> Any:
    """Await something on the loop, with a copy of the caller's context variables, and return or raise as it does.

    The loop's own thread can't call this, since it would wait for itself.
    """
    import asyncio

    future = asyncio.run_coroutine_threadsafe(await_as_call(awaitable, cancel_after), shared_loop())
    try:
        value, error = future.result()
    finally:
        future.cancel()  # If Ctrl-C ended the wait.
    if error is not None:
        raise error
    return value


def await_before_call_ends(awaitable: Awaitable[Any], on_error: Callable[[BaseException], None]) -> None:
    """Schedule a callback, to be awaited after the earlier callbacks of the call that is running.

    Only the loop's own thread may do this. The running call ends only when all its callbacks have. If `on_error`
    raises, so does the call.
    """
    import asyncio

    call = _current_call.get() or _Call()
    previous = call.last_callback

    async def after_the_previous() -> None:
        if previous:
            await asyncio.shield(previous)
        await awaitable

    async def report_errors() -> None:
        _, error = await await_as_call(after_the_previous(), None)
        if error is not None:
            on_error(error)

    task = asyncio.Task(report_errors())  # Not by the loop's factory, so that the call's failure doesn't cancel it.
    call.last_callback = task
    _keep_until_done(task, call.callbacks)
    _keep_until_done(task, _callbacks_under_way)


def _keep_until_done(task: Task[Any], tasks: set[Task[Any]]) -> None:
    tasks.add(task)
    task.add_done_callback(tasks.discard)


async def await_as_call(awaitable: Awaitable[Any], cancel_after: float | None) -> tuple[Any, BaseException | None]:
    """Await something as a call of its own, and return its result and its error.

    If it fails, the tasks that it has started are cancelled: the rest of a `gather` would otherwise run on, beside
    the next attempt. If it succeeds they stay, since a shared client may need them. Either way its callbacks have
    the rest of its time, since their events are stored.
    """
    import asyncio

    call = _Call()
    _current_call.set(call)
    deadline = None if cancel_after is None else asyncio.get_running_loop().time() + cancel_after
    try:
        async with asyncio.timeout_at(deadline):
            value = await awaitable
            await call.wait_for_callbacks()
    except BaseException as error:  # A future would lose the traceback of a cancellation.
        await _cancel(call.tasks)
        this_task = asyncio.current_task()
        if this_task and not this_task.cancelling():
            with contextlib.suppress(BaseException):
                async with asyncio.timeout_at(deadline):
                    await call.wait_for_callbacks()
        await _cancel(call.callbacks)
        return None, error
    return value, None


async def _cancel(tasks: Iterable[Task[Any]]) -> None:
    import asyncio

    cancelled = [task for task in list(tasks) if task.cancel()]
    await asyncio.gather(*cancelled, return_exceptions=True)


def shared_loop() -> AbstractEventLoop:
    """Return this process's loop, which is started on first use."""
    import asyncio

    process = os.getpid()
    with _starting:
        if process not in _loops:
            loop = Context().run(asyncio.new_event_loop)  # An empty context, since a loop keeps its own for ever.
            _loops[process] = loop
            loop.set_task_factory(_tracked_task)
            threading.Thread(target=_run_for_ever, args=[loop], name=_THREAD_NAME, daemon=True).start()
        return _loops[process]


def _tracked_task(loop: AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    """Make a task, and note it in the call that starts it."""
    import asyncio

    task = asyncio.Task(coroutine, loop=loop, **options)
    if call := _current_call.get():
        _keep_until_done(task, call.tasks)
    return task


def _run_for_ever(loop: AbstractEventLoop) -> None:
    while True:
        with contextlib.suppress(*_LOOP_STOPPERS):
            loop.run_forever()

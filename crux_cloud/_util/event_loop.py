"""The one event loop on which users' async functions run. It lives as long as the process.

Clients, connections and locks belong to the loop that first used them, so they can be shared between calls only if
the loop stays. It has a thread of its own, because a caller's thread may be running a loop already. asyncio is
imported on first use, to spare the cold start of an app that has no async code.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Awaitable
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future


_THREAD_NAME = "crux-event-loop"
# A task that raises one of these stops its loop too, though whoever awaits the task gets it as usual.
_LOOP_STOPPERS = (SystemExit, KeyboardInterrupt)

_loops: dict[int, AbstractEventLoop] = {}
"""By process id, since a forked process doesn't inherit the thread."""
_starting = threading.Lock()
_started: ContextVar[set[Any] | None] = ContextVar("started", default=None)
"""The unfinished tasks of the call that the code now running belongs to."""


def is_on_event_loop() -> bool:
    return threading.current_thread().name == _THREAD_NAME


def await_on_event_loop(awaitable: Awaitable[Any], cancel_after: float | None = None) -> Any:
    """Await it on the loop, with a copy of the caller's context variables, and return or raise as it does.

    If it fails, the tasks that it has started are cancelled: the rest of a `gather` would otherwise run on, beside
    the next attempt. If it succeeds they stay, since a shared client may need them.
    """
    import asyncio

    async def outcome() -> tuple[Any, BaseException | None]:
        _started.set(tasks := set[Any]())
        try:
            async with asyncio.timeout(cancel_after):
                return await awaitable, None
        except BaseException as error:  # A future would lose the traceback of a cancellation.
            await asyncio.gather(*(task for task in tasks.copy() if task.cancel()), return_exceptions=True)
            return None, error

    loop = _loop()
    future = asyncio.run_coroutine_threadsafe(outcome(), loop)
    try:
        if is_on_event_loop():
            _run_from_within(loop, future)
        value, error = future.result()
    finally:
        future.cancel()  # If Ctrl-C ended the wait.
    if error is not None:
        raise error
    return value


def _loop() -> AbstractEventLoop:
    import asyncio

    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = Context().run(asyncio.new_event_loop)  # It keeps its context for ever.
            loop.set_task_factory(_tracked_task)
            threading.Thread(target=_run_for_ever, args=[loop], name=_THREAD_NAME, daemon=True).start()
        return _loops[os.getpid()]


def _tracked_task(loop: AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    import asyncio

    task = asyncio.Task(coroutine, loop=loop, **options)
    if (tasks := _started.get()) is not None:
        tasks.add(task)
        task.add_done_callback(tasks.discard)
    return task


def _run_for_ever(loop: AbstractEventLoop) -> None:
    while True:
        with contextlib.suppress(*_LOOP_STOPPERS):
            loop.run_forever()


def _run_from_within(loop: Any, until: Future[Any]) -> None:
    """An async step that emits is holding the loop which the emit's async callbacks need before it can return.

    asyncio has no public way to lend the loop meanwhile, so this turns it by hand.
    """
    import asyncio

    caller, queued = asyncio.current_task(), len(loop._ready)
    if caller:
        asyncio._leave_task(loop, caller)
    try:
        while not until.done():
            with contextlib.suppress(*_LOOP_STOPPERS):
                loop._run_once()
    finally:
        for _ in range(queued):  # The turn that was interrupted has counted these, and will take as many.
            loop.call_soon(lambda: None)
        if caller:
            asyncio._enter_task(loop, caller)

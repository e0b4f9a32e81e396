"""Awaiting on the process's event loop, while the code that awaits stays on the caller's thread.

Middleware must share a thread with its function, for the sake of thread-local state. Async code must share the one
loop, to which clients and locks belong. The loop's own thread won't do for both: a plain function would hold up the
loop, attempts would see each other's thread-local state, and middleware that waits for a pooled connection would wait
for ever.

So a task on the loop, the *host*, stands in for the caller. Whenever that task is to run, the loop's thread stands
still, and the caller's thread takes the code to its next `await`. Only one of the two is ever running.
"""

from __future__ import annotations

import asyncio
import sys
import types
from collections.abc import Awaitable, Generator
from contextlib import AbstractContextManager, ExitStack
from queue import SimpleQueue
from typing import Any, NamedTuple

from crux_cloud._util import await_as_call, lend_loop, shared_loop

Outcome = tuple[Any, BaseException | None]


class _Wait(NamedTuple):
    cancel_after: float | None


class _Turn(NamedTuple):
    """The host's leave for the guest to go on to its next `await`."""

    task: asyncio.Task[Any]
    loan: AbstractContextManager[None]
    generator_hooks: Any
    to_raise: BaseException | None


class _Stop(NamedTuple):
    """Where the guest has got to in its turn: to a future that it waits for, or to its outcome."""

    future: Any = None
    outcome: Outcome | None = None


class LoopGuest:
    """All that it awaits is in one task, so a timeout or a task group can stay open from one `wait` to the next."""

    def __init__(self) -> None:
        self._loop = shared_loop()
        self._waits: asyncio.Queue[_Wait | None] = asyncio.Queue()
        """It ends with None, when the guest has left."""
        self._to_guest: SimpleQueue[_Turn | Outcome] = SimpleQueue()
        self._to_host: SimpleQueue[_Stop] = SimpleQueue()
        self.has_left = False
        self._hosting = asyncio.run_coroutine_threadsafe(self._host(), self._loop)

    def wait(self, awaitable: Awaitable[Any], cancel_after: float | None) -> Outcome:
        """Await something as a call of its own, and return its result and its error."""
        steps = _outcome_of(awaitable).__await__()
        try:
            self._loop.call_soon_threadsafe(self._waits.put_nowait, _Wait(cancel_after))
            while isinstance(message := self._to_guest.get(), _Turn):
                self._to_host.put(self._take(message, steps))
        except BaseException:  # Ctrl-C.
            self.leave()
            self._hosting.cancel()
            raise
        return message

    def leave(self) -> None:
        self.has_left = True
        self._to_host.put(_Stop(outcome=(None, None)))  # So that the loop can't be left standing still.
        self._loop.call_soon_threadsafe(self._waits.put_nowait, None)

    def _take(self, turn: _Turn, steps: Generator[Any, None, Outcome]) -> _Stop:
        with ExitStack() as stack:
            outer_loop = asyncio._get_running_loop()  # noqa: SLF001
            if outer_loop and (outer_task := asyncio.current_task()):  # From Python 3.14, a thread has one task.
                asyncio._leave_task(outer_loop, outer_task)  # noqa: SLF001
                stack.callback(asyncio._enter_task, outer_loop, outer_task)  # noqa: SLF001
            stack.callback(asyncio._set_running_loop, outer_loop)  # noqa: SLF001
            asyncio._set_running_loop(self._loop)  # noqa: SLF001
            asyncio._enter_task(self._loop, turn.task)  # noqa: SLF001
            stack.callback(asyncio._leave_task, self._loop, turn.task)  # noqa: SLF001
            stack.callback(sys.set_asyncgen_hooks, *sys.get_asyncgen_hooks())
            sys.set_asyncgen_hooks(*turn.generator_hooks)
            stack.enter_context(turn.loan)
            try:
                return _Stop(next(steps) if turn.to_raise is None else steps.throw(turn.to_raise))
            except StopIteration as end:
                return _Stop(outcome=end.value)

    async def _host(self) -> None:
        task = asyncio.current_task()
        assert task
        was_cancelled = False
        while True:
            try:
                wait = await self._waits.get()
            except asyncio.CancelledError:  # The guest is in plain code, which nothing can interrupt.
                was_cancelled = True
                continue
            if wait is None:
                return
            relayed = self._relay(task, owes_a_cancellation=was_cancelled)
            was_cancelled = False
            self._to_guest.put(await await_as_call(relayed, wait.cancel_after))

    @types.coroutine
    def _relay(self, task: asyncio.Task[Any], *, owes_a_cancellation: bool) -> Generator[Any, None, Any]:
        """Give the guest its turns, and wait for whatever it waits for."""
        to_raise = None
        while (stop := self._give_a_turn(task, to_raise)).outcome is None:
            if owes_a_cancellation and task.cancelling():
                task.uncancel()
                task.cancel()
            owes_a_cancellation = False
            try:
                yield stop.future
                to_raise = None
            except GeneratorExit:
                raise
            except BaseException as error:
                to_raise = error
        value, failure = stop.outcome
        if failure is not None:
            raise failure
        return value

    def _give_a_turn(self, task: asyncio.Task[Any], to_raise: BaseException | None) -> _Stop:
        if self.has_left:
            return _Stop(outcome=(None, None))
        with ExitStack() as stack:
            if self._loop.get_debug():  # It would refuse calls from another thread.
                self._loop.set_debug(False)
                stack.callback(self._loop.set_debug, True)
            asyncio._leave_task(self._loop, task)  # noqa: SLF001
            stack.callback(asyncio._enter_task, self._loop, task)  # noqa: SLF001
            self._to_guest.put(_Turn(task, lend_loop(), sys.get_asyncgen_hooks(), to_raise))
            return self._to_host.get()


async def _outcome_of(awaitable: Awaitable[Any]) -> Outcome:
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error

"""A task of an async body, which the engine can unwind as it unwinds a plain body."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Generator
from contextvars import Context
from typing import Any

from crux_cloud._workflows.unwinding import Suspend

MOST_UNWINDINGS = 100
"""Code that swallows an unwinding gets it again when it next waits, up to this many times."""


class BodyTask(asyncio.Task[Any]):
    def __init__(
        self,
        coroutine: Coroutine[Any, Any, Any],
        *,
        loop: asyncio.AbstractEventLoop,
        name: str | None,
        context: Context,
        number: int,
        is_a_librarys: bool,
        dropped_generator: str | None,
    ) -> None:
        self.number = number  # Before asyncio's `__init__`, which hashes it.
        self.is_a_librarys = is_a_librarys
        """Whether a library created it. The number of such tasks differs between replays, and between versions."""
        self.dropped_generator = dropped_generator
        """The name of the async generator that it cleans up after, if the code left that unfinished."""
        self.context = context
        self._code = _Unwindable(coroutine)
        super().__init__(self._code, loop=loop, name=name, context=context)

    def __hash__(self) -> int:
        return self.number  # `asyncio.wait` gives sets, which must have the same order on every replay.

    @property
    def is_only_yielding(self) -> bool:
        """Whether it has given the loop a turn, as `asyncio.sleep(0)` does, and waits for nothing."""
        return self._code.is_only_yielding

    def get_coro(self) -> Any:
        return self._code.coroutine

    def cancel(self, msg: Any = None) -> bool:
        """Cancel it, unless it is being unwound: a task group would cut its cleanup short."""
        return not self._code.unwindings and super().cancel(msg)

    def mark_for_unwinding(self) -> None:
        """Have it get `Suspend` in place of the next thing that is thrown into it."""
        self._code.unwindings += 1
        self._code.is_marked = True

    def wake_to_unwind(self) -> None:
        super().cancel()


class _Unwindable(Coroutine[Any, Any, Any]):
    """Stands between a task and its coroutine, since all that asyncio can throw into one is a cancellation."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.coroutine = coroutine
        self.unwindings = 0
        self.is_marked = False
        self.is_only_yielding = False

    def send(self, value: Any) -> Any:
        return self._resume(self.coroutine.send, value)

    def throw(self, error: Any, *_: Any) -> Any:
        if self.unwindings >= MOST_UNWINDINGS:
            raise asyncio.CancelledError
        if self.is_marked:
            self.is_marked = False
            error = Suspend()
        return self._resume(self.coroutine.throw, error)

    def close(self) -> None:
        self.coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self.coroutine.__await__()

    def _resume(self, method: Any, argument: Any) -> Any:
        try:
            awaited = method(argument)
        except Suspend:
            if self.unwindings:  # Cleanup that cancels this task and then awaits it expects a cancellation.
                raise asyncio.CancelledError from None
            raise
        self.is_only_yielding = awaited is None
        return awaited

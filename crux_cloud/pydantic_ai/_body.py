"""What pydantic-ai expects of an event loop, made the same on every replay: a clock, timers and threads."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from datetime import UTC, datetime
from itertools import count
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from pydantic_ai import UserError

from crux_cloud import AsyncStep
from crux_cloud._workflows import current_step, loop_stand_ins, register_library

T = TypeVar("T")

register_library("pydantic_ai", "pydantic_ai_harness", "pydantic_graph")

THREADS = ThreadPoolExecutor(64, "crux-agent")
"""For the plain functions among an agent's tools and hooks."""

_bodies: WeakKeyDictionary[object, Body] = WeakKeyDictionary()


class Body:
    """One replay of a workflow's body, or of one of its branches. Its time moves only as its steps end."""

    def __init__(self, started_at: datetime, seed: str) -> None:
        self._now = started_at
        self._seed = seed
        self._agent_runs = count()

    def next_run_id(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self._seed} {next(self._agent_runs)}"))

    def now(self) -> datetime:
        return self._now

    def reach(self, moment: datetime) -> None:
        self._now = max(self._now, moment)

    async def sleep(self, seconds: float) -> None:
        until = datetime.fromtimestamp(self.time() + seconds + 1e-6, UTC)  # Rounding mustn't leave it early.
        await apart(agent_step().sleep("agent timer", max(seconds, 0)))
        self.reach(until)

    # The body's loop calls these in place of its own.

    def time(self) -> float:
        return self._now.timestamp()

    def call_at(self, when: float, callback: Callable[..., object], *args: Any, **_: Context | None) -> Any:
        return self.call_later(when - self.time(), callback, *args)

    def call_later(self, seconds: float, callback: Callable[..., object], *args: Any, **_: Context | None) -> Any:
        """Start a timer, as a task, which can be cancelled as a timer's handle can."""

        async def timer() -> None:
            await self.sleep(seconds)
            callback(*args)

        return asyncio.create_task(timer())

    def run_in_executor(self, _executor: object, fn: Callable[..., object], *args: Any) -> asyncio.Future[object]:
        """A plain hook or instructions function is a part of the body, so it runs in place."""
        future = asyncio.get_running_loop().create_future()
        future.set_result(fn(*args))
        return future


def is_in_a_body() -> bool:
    return current_step() is not None


def agent_step() -> AsyncStep:
    step: Any = current_step()
    if not isinstance(step, AsyncStep):
        raise UserError("A durable agent needs a workflow that is `async def`, and `await agent.run(...)` in it.")
    return step


async def apart(step: Coroutine[Any, Any, T]) -> T:
    """Take a step in a task of its own, so that its position doesn't depend on which task pydantic-ai is in."""
    return await asyncio.create_task(step)


def current_body() -> Body:
    step = agent_step()
    if step not in _bodies:
        _bodies[step] = Body(step.started_at, f"{step.run_id} {step._branch.path}")  # noqa: SLF001
    return _bodies[step]


def worker_seconds() -> tuple[float, float]:
    """Return the time that this worker promises any step, and the time that it has left for one."""
    time = agent_step()._branch.lease.time  # noqa: SLF001
    return time.reserve / 1000, time.for_an_attempt() / 1000


def lend_the_loop_a_clock_and_threads() -> None:
    """Let pydantic-ai use durable timers and threads, for the rest of this task."""
    loop_stand_ins.set(current_body())

"""Doing work on other threads, in a way that lets a simulator schedule them instead."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from .event_loop import is_on_event_loop

Item = TypeVar("Item")
Result = TypeVar("Result")

Runner = Callable[[Sequence[Callable[[], Any]], int], list[Any]]
"""Runs some tasks, at most so many at once, and returns their results in order."""

# Lambda allows 1,024 threads, nested branches multiply, and users' steps start their own.
_spare_threads = threading.Semaphore(300)


def _on_threads(tasks: Sequence[Callable[[], Any]], limit: int) -> list[Any]:
    """Run the tasks on real threads. The caller's thread works too, so the tasks finish even if none is spare."""
    context = contextvars.copy_context()
    pending = deque(enumerate(tasks))
    results: list[Any] = [None] * len(tasks)
    errors: dict[int, BaseException] = {}

    def work() -> None:
        with contextlib.suppress(IndexError):  # No task is left.
            while True:
                number, task = pending.popleft()
                try:
                    results[number] = context.copy().run(task)
                except BaseException as error:
                    errors[number] = error
                    if not isinstance(error, Exception):  # The work is being stopped, so no other task may start.
                        pending.clear()

    with contextlib.ExitStack() as cleanup:
        for _ in range(min(limit, len(tasks)) - 1):
            if _spare_threads.acquire(blocking=False):
                cleanup.callback(_spare_threads.release)
                thread = threading.Thread(target=work)
                thread.start()
                cleanup.callback(thread.join)
        work()
    if errors:
        raise errors[min(errors)]
    return results


_runner: Runner = _on_threads
_requests_go_in_order = False


def use_runner(runner: Runner = _on_threads) -> None:
    global _runner
    _runner = runner


def is_simulated() -> bool:
    return _runner is not _on_threads


def keep_requests_in_order(*, in_order: bool) -> None:
    """Have `in_parallel` do one thing at a time.

    It is for a local cloud, where threads would gain nothing and make each test's order a matter of chance.
    """
    global _requests_go_in_order
    _requests_go_in_order = in_order


def in_parallel(fn: Callable[[Item], Result], items: Sequence[Item], limit: int = 16) -> list[Result]:
    """Make the engine's own requests `side_by_side`. No request may depend on another being under way."""
    if _requests_go_in_order and not is_simulated():
        limit = 1
    return side_by_side(fn, items, limit)


def side_by_side(fn: Callable[[Item], Result], items: Sequence[Item], limit: int) -> list[Result]:
    """Return `fn` of each item, with at most `limit` calls at once. Of several errors, the first in order is raised."""
    # A thread that called an async callback would wait for the event loop, while the loop waited for the thread.
    if limit == 1 or len(items) <= 1 or is_on_event_loop():
        return [fn(item) for item in items]
    return _runner([partial(fn, item) for item in items], limit)


_left_behind: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def call_within(seconds: float, fn: Callable[[], Result]) -> list[Result]:
    """Call `fn` on a thread of its own, and return a list of its one result.

    If `fn` takes too long the list is empty. Its thread can't be killed, and is left behind.
    """
    if is_simulated():  # A simulator's time passes only at its own requests.
        return [fn()]
    results: list[Result] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            results.append(fn())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        _left_behind.add(thread)
    if errors:
        raise errors[0]
    return results.copy()


def has_left_threads_behind() -> bool:
    """Tell whether a function that `call_within` gave up on is still running."""
    if not _left_behind:  # Copying a weak set is slow, and a worker asks at every invocation.
        return False
    return any(thread.is_alive() for thread in _left_behind.copy())

"""Calling a function after some real time. A worker sets such a timer for every run, and nearly always cancels it."""

from __future__ import annotations

import contextvars
import math
import os
import threading
import time
from collections.abc import Callable
from functools import cache, partial

from .threads import is_simulated

_SECONDS_BETWEEN_TRIES = 0.1


def call_later(seconds: float, fn: Callable[[], object]) -> Callable[[], object]:
    """Call `fn` on a thread of its own after that much real time. Return a function that cancels the call."""
    if is_simulated():
        return lambda: None
    return _timers_of(os.getpid()).add(time.monotonic() + seconds, partial(contextvars.copy_context().run, fn))


class _Timers:
    """One thread sleeps for all the timers, since a thread for each would take a tenth of a short run's CPU time."""

    def __init__(self) -> None:
        self._due: dict[Callable[[], object], float] = {}
        self._wakes_at = math.inf
        self._changed = threading.Condition()
        threading.Thread(target=self._watch, name="crux-timers", daemon=True).start()

    def add(self, due: float, call: Callable[[], object]) -> Callable[[], object]:
        with self._changed:
            self._due[call] = due
            if due < self._wakes_at:
                self._changed.notify()
        return partial(self._due.pop, call, None)

    def _watch(self) -> None:
        with self._changed:
            while True:
                self._start_due_calls()
                self._wakes_at = min(self._due.copy().values(), default=math.inf)
                self._changed.wait(min(self._wakes_at - time.monotonic(), threading.TIMEOUT_MAX))

    def _start_due_calls(self) -> None:
        for call, due in self._due.copy().items():
            if due <= time.monotonic() and self._due.pop(call, None) is not None:  # It may just have been cancelled.
                self._start(call)

    def _start(self, call: Callable[[], object]) -> None:
        try:
            threading.Thread(target=call, daemon=True).start()
        except RuntimeError:  # The process has no thread to spare. If this one ended, no timer would ever fire again.
            self._due[call] = time.monotonic() + _SECONDS_BETWEEN_TRIES


@cache
def _timers_of(_process_id: int) -> _Timers:
    """Return this process's timers. A forked process doesn't inherit the thread."""
    return _Timers()

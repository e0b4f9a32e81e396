"""Attempts that are still running as the invocation's time runs out.

A step without a `timeout=` runs on its caller's thread, since connections and thread-local state may depend on that.
So nothing can interrupt it. A timer records that it has timed out, hands the run on, and ends the process.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from crux_cloud._errors import StoreError
from crux_cloud._store import StepRecord
from crux_cloud._util import SECOND, call_later
from crux_cloud._workflows.unwinding import LeaseLost

_GRACE = SECOND  # For the attempts that can end themselves: async ones, and those with a timeout.


class Overrun:
    def __init__(self, give_up_on: Callable[[list[StepRecord]], None]) -> None:
        self._give_up_on = give_up_on
        self._running: list[Callable[[], StepRecord]] = []
        self._call_off: Callable[[], None] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, limit: int, timed_out: Callable[[], StepRecord]) -> Iterator[None]:
        """Around an attempt. The limit of each comes to the same moment, so one timer serves them all."""
        with self._lock:
            self._running.append(timed_out)
            self._call_off = self._call_off or call_later((limit + _GRACE) / 1000, self._time_is_up)
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(timed_out)

    def call_off(self) -> None:
        if self._call_off:
            self._call_off()

    def _time_is_up(self) -> None:
        with self._lock:
            running = self._running.copy()
        if running:
            with suppress(StoreError, LeaseLost):  # It then counts as the death of a worker.
                self._give_up_on([timed_out() for timed_out in running])

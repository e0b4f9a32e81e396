"""Attempts that are still running as the invocation's time runs out.

A step without a `timeout=` runs on its caller's thread, since connections and thread-local state may depend on that.
So nothing can interrupt it. A timer records that it has timed out, queues the run again, and ends the process.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from crux_cloud._errors import StoreError
from crux_cloud._store import StepRecord
from crux_cloud._util import SECOND, call_later
from crux_cloud._workflows.unwinding import LeaseLost

_GRACE = SECOND  # For the attempts that can end themselves: async ones, and those with a timeout.

Abandon = Callable[[list[StepRecord]], None]
"""Stores the records of the attempts that have timed out, and releases the run."""


class Overrun:
    """One timer for all the attempts of a lease, since the time of each runs out at the same moment."""

    def __init__(self, end_process: Callable[[], None]) -> None:
        self._end_process = end_process
        self._running: list[Callable[[], StepRecord]] = []
        self._cancel_timer: Callable[[], object] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, limit: int, timed_out: Callable[[], StepRecord], abandon: Abandon) -> Iterator[None]:
        """Watch an attempt that has `limit` milliseconds. `timed_out` makes its record if it outlasts them."""
        with self._lock:
            self._running.append(timed_out)
            if self._cancel_timer is None:
                self._cancel_timer = call_later((limit + _GRACE) / 1000, partial(self._time_is_up, abandon))
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(timed_out)

    def cancel_timer(self) -> None:
        if self._cancel_timer:
            self._cancel_timer()

    def _time_is_up(self, abandon: Abandon) -> None:
        with self._lock:
            running = self._running.copy()
        if running:
            with suppress(StoreError, LeaseLost):  # It then counts as the death of a worker.
                abandon([timed_out() for timed_out in running])
                self._end_process()  # Or the attempt would go on beside its retry, or after the run's undos.

"""The operation that moves a local stack's clock."""

from __future__ import annotations

import threading

from crux_cloud._errors import ConfigError
from crux_cloud._util import now_millis, to_millis
from crux_cloud.operations._results import SkipResult
from crux_cloud.operations._target import Target
from crux_cloud.operations._views import to_timestamp

from .base import OperatorBase


class ClockOperations(OperatorBase):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._skipping = threading.Lock()
        self._skip_ends: dict[str, int] = {}
        """For each idempotency key, the time that its skip is to reach."""

    def skip(self, duration: str, idempotency_key: str | None = None) -> SkipResult:
        """Move the clock of `crux dev` on. A repeat of the key only finishes what the first call began."""
        if self._target.skip is None:
            raise ConfigError("Time can be skipped only in `crux dev`.")
        with self._skipping:
            if idempotency_key in self._skip_ends:
                millis_left = self._skip_ends[idempotency_key] - now_millis()
                if millis_left > 0:
                    self._target.skip(f"{millis_left}ms")
            else:
                if idempotency_key:
                    self._skip_ends[idempotency_key] = now_millis() + to_millis(duration)
                self._target.skip(duration)
        return {"now": to_timestamp(now_millis())}

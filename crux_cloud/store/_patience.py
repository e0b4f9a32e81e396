"""How long the engine keeps trying."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from crux_cloud.values import _clock
from crux_cloud.values._errors import StoreError

# With the socket timeouts, this ends an emit well inside both API Gateway's 30 s and the wait protocol's minute.
_TOTAL_MILLIS = 15_000

_shared_deadline: ContextVar[int] = ContextVar("deadline", default=_clock.END_OF_TIME)


@contextmanager
def deadline(millis: int = _TOTAL_MILLIS) -> Iterator[None]:
    """Give all the requests inside one total between them."""
    token = _shared_deadline.set(min(_shared_deadline.get(), _clock.current().local() + millis))
    try:
        yield
    finally:
        _shared_deadline.reset(token)


class Patience:
    """The tries of one operation on `resource`, a table or a bucket. Only time limits them."""

    def __init__(self, resource: str | None = None) -> None:
        self.resource = resource
        self.maybe_written = False
        self._tries = 0
        self.renew()

    def renew(self) -> None:
        """Start the time again, because part of the work has been done. The pauses go on growing."""
        self._began = _clock.current().local()
        self._paused = 0.0
        self._deadline = min(_shared_deadline.get(), self._began + _TOTAL_MILLIS)

    def check(self, cause: str) -> None:
        if self._millis_left() <= 0:
            message = f"AWS stayed unavailable ({cause})."
            raise StoreError(message, maybe_written=self.maybe_written, resource=self.resource)

    def wait(self, cause: str) -> None:
        """Pause before another try, or raise if there is to be none."""
        self.check(cause)
        self._tries += 1
        millis = min(_clock.jitter(0, min(10 * 2 ** min(self._tries, 10), 1000)), self._millis_left() + 1)
        self._paused += millis
        _clock.current().pause(millis / 1000)
        self.check(cause)

    def _millis_left(self) -> float:
        # The pauses count even where the clock stands still, as it does in a test.
        return self._deadline - max(_clock.current().local(), self._began + self._paused)

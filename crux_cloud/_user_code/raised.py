"""What a user's function raises, and what each kind of exception means for another try."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from crux_cloud._errors import ConfigError, CruxError, SignalError, StoreError
from crux_cloud._util import to_millis


class NonRetryableError(CruxError):
    """Raise it in a step to fail that step now, whatever attempts are left."""

    code = "non_retryable"

    def __init__(self, message: object = "") -> None:
        super().__init__(str(message))


class RetryAfterError(CruxError):
    """Raise it in a step to set the delay before the next attempt."""

    code = "retry_after"
    millis: int | None = None
    """The delay in milliseconds. It is None in a subclass with its own constructor: the usual delay then applies."""

    def __init__(self, duration: timedelta | float | str, message: str = "") -> None:
        super().__init__(message or f"retry after {duration}")
        self.duration = duration
        """The delay, as it was given."""
        self.millis = to_millis(duration)


class Interruption(BaseException):
    """Stops a user's function from outside, so it is never that function's failure."""


STOPS = (Interruption, KeyboardInterrupt)
INVALID_MIDDLEWARE = "invalid_middleware"


class EscapedError(Exception):
    """Carries what `except Exception` would let pass, such as `SystemExit` or `asyncio.CancelledError`."""

    def __init__(self, raised: BaseException) -> None:
        super().__init__(type(raised).__name__)
        self.raised = raised


class MiddlewareError(EscapedError):
    """Carries what middleware has raised though its function raised nothing."""

    def __init__(self, raised: BaseException, *, has_returned: bool) -> None:
        super().__init__(raised)
        self.has_returned = has_returned
        """Whether the function has done its work. Otherwise it was never called."""


def is_invalid_middleware(error: BaseException) -> bool:
    """Tell whether middleware has been refused. Another attempt would repeat any effects, only to be refused again."""
    cause = decisive(error)
    return isinstance(cause, ConfigError) and cause.code == INVALID_MIDDLEWARE


def contained(error: BaseException) -> BaseException:
    """Return what to raise in place of something that isn't an `Exception`.

    Ctrl-C and interruptions stay as they are, even from within a group. Anything else is wrapped.
    """
    for each in _leaves(error):
        if isinstance(each, STOPS):
            return each
    return EscapedError(error)


def as_raised(error: BaseException) -> BaseException:
    """Return what the user's function raised, without the wrapper that it may have been given."""
    return error.raised if isinstance(error, EscapedError) else error


def decisive(error: BaseException) -> BaseException:
    """Return the exception to report and act on. Of a group, it is the one that most restricts another try."""
    return max(_leaves(as_raised(error)), key=_strictness)


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error


def _strictness(error: BaseException) -> tuple[int, int]:
    """Rank an exception by how much it restricts another try: first by its kind, and then by the delay it asks for."""
    if isinstance(error, NonRetryableError):
        return (4, 0)
    if isinstance(error, RetryAfterError):
        return (3, error.millis or 0)
    if isinstance(error, CruxError) and error.transient:
        return (1, 0)
    if isinstance(error, Exception):
        return (2, 0)
    return (0, 0)  # Usually a sibling task that was cancelled because of the real failure.


def requested_delay(error: BaseException) -> int | None:
    """Return the milliseconds that a `RetryAfterError` asks for, or None for any other error."""
    cause = decisive(error)
    return cause.millis if isinstance(cause, RetryAfterError) else None


def loggable(error: BaseException) -> dict[str, Any]:
    """Describe an error for the log. Only the library's own messages are known to hold no payload."""
    cause = decisive(error)
    frames = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in traceback.extract_tb(cause.__traceback__)]
    is_own = type(cause) in (ConfigError, SignalError, StoreError)
    return {"error": type(cause).__name__, "reason": str(cause) if is_own else None, "frames": frames[-10:]}

"""The errors that users catch, and the two that their steps raise."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, is_dataclass
from datetime import timedelta
from typing import Self

from ._models import is_model


class CruxError(Exception):
    """The root of the library's errors. `code` is stable; the message names the cause and the remedy."""

    code = "error"
    transient = False
    """True if the same call may succeed later."""
    _resource: str | None = None
    """The table or bucket that caused it. By this an engine tells its own store's faults from any other error."""

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code

    def _on_behalf_of(self, cause: BaseException) -> Self:
        """This error, as passing as `cause` is, and from the same store."""
        if isinstance(cause, CruxError):
            self.transient, self._resource = cause.transient, cause._resource
        return self


class ConfigError(CruxError):
    """A declaration, an argument or the environment is wrong."""

    code = "invalid_config"


@dataclass(frozen=True)
class Issue:
    """One fault in a payload. It never holds the value."""

    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


class SignalError(CruxError):
    """An event or the start of a run was refused."""

    code = "invalid_payload"

    def __init__(self, message: str, *, code: str | None = None, issues: Sequence[Issue] = ()) -> None:
        super().__init__(message, code=code)
        self.issues = tuple(issues)


class StoreError(CruxError):
    """AWS refused a request, or stayed unreachable."""

    code = "store_unavailable"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        transient: bool = True,
        maybe_written: bool = False,
        resource: str | None = None,
    ) -> None:
        super().__init__(message, code=code)
        self._resource = resource
        self.transient = transient
        self.maybe_written = maybe_written


class WriteError(CruxError):
    """Entry `index` of the caller's `writes` was refused, so nothing was written."""

    code = "write_failed"

    def __init__(self, message: str, *, index: int = 0, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.index = index


class StepError(CruxError):
    """A step ran out of attempts. It holds only what was recorded, so it is the same on every replay."""

    code = "step_failed"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        step: str = "",
        attempts: int = 0,
        cause_type: str = "",
        cause_message: str = "",
    ) -> None:
        super().__init__(message, code=code)
        self.step = step
        self.attempts = attempts
        self.cause_type = cause_type
        self.cause_message = cause_message


class RunError(CruxError):
    """A run gave no output, or can't do what was asked of it."""

    code = "run_failed"

    def __init__(self, message: str, *, code: str | None = None, run_id: str = "") -> None:
        super().__init__(message, code=code)
        self.run_id = run_id


class TransitionError(CruxError):
    """A machine's state doesn't take the event. `allowed` lists those that it takes."""

    code = "invalid_transition"

    def __init__(
        self, message: str, *, code: str | None = None, state: str | None = None, allowed: Sequence[str] = ()
    ) -> None:
        super().__init__(message, code=code)
        self.state = state
        self.allowed = tuple(allowed)


class NonRetryableError(CruxError):
    """Raise it in a step to fail that step now, whatever attempts are left."""

    code = "non_retryable"

    def __init__(self, message: object = "") -> None:
        super().__init__(str(message))


class RetryAfterError(CruxError):
    """Raise it in a step to set the delay before the next attempt."""

    code = "retry_after"
    millis: int | None = None
    """None in a subclass that has a constructor of its own: the usual delay then applies."""

    def __init__(self, duration: timedelta | float | str, message: str = "") -> None:
        super().__init__(message or f"retry after {duration}")
        self.duration = duration
        from ._durations import to_millis

        self.millis = to_millis(duration)


def quote(text: object) -> str:
    """Users' text for a message: escaped, and cut so that the message stays readable."""
    is_long_number = isinstance(text, int) and text.bit_length() > 1000
    has_parts = isinstance(text, Collection) or is_dataclass(text) or is_model(text)
    if not isinstance(text, str | bytes) and (is_long_number or has_parts):
        return f"<{type(text).__name__}>"  # Its repr has no bound on size or depth.
    shown = repr(text)
    return shown if len(shown) <= 210 else shown[:80] + "…"

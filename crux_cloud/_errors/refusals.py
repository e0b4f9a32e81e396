"""Errors that originate with the caller: what was asked for is wrong, and nothing was done."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .base import CruxError


class ConfigError(CruxError):
    """A declaration, an argument or the environment is wrong."""

    code = "invalid_config"


@dataclass(frozen=True)
class Issue:
    """One fault in a payload. It never holds the value."""

    path: str
    """Where in the payload the fault is."""
    reason: str
    """What is wrong there."""

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


class SignalError(CruxError):
    """An event or the start of a run was refused."""

    code = "invalid_payload"

    def __init__(self, message: str, *, code: str | None = None, issues: Sequence[Issue] = ()) -> None:
        super().__init__(message, code=code)
        self.issues = tuple(issues)
        """For a payload that doesn't fit its type, an `Issue` for each fault."""


class WriteError(CruxError):
    """Entry `index` of the caller's `writes` was refused, so nothing was written."""

    code = "write_failed"

    def __init__(self, message: str, *, index: int = 0, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.index = index
        """The position in `writes` of the entry that was refused, counted from 0."""


class TransitionError(CruxError):
    """A machine's state doesn't take the event. `allowed` lists those that it takes."""

    code = "invalid_transition"

    def __init__(
        self, message: str, *, code: str | None = None, state: str | None = None, allowed: Sequence[str] = ()
    ) -> None:
        super().__init__(message, code=code)
        self.state = state
        """The state that the instance is in."""
        self.allowed = tuple(allowed)
        """The events that this state takes."""

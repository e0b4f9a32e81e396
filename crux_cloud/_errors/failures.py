"""Errors that report what became of a user's step or run."""

from __future__ import annotations

from .base import CruxError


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
        """The name of the step."""
        self.attempts = attempts
        """How many attempts it made."""
        self.cause_type = cause_type
        """The name of the class of the exception that its last attempt raised."""
        self.cause_message = cause_message
        """That exception's message."""


class RunError(CruxError):
    """A run gave no output, or can't do what was asked of it."""

    code = "run_failed"

    def __init__(self, message: str, *, code: str | None = None, run_id: str = "") -> None:
        super().__init__(message, code=code)
        self.run_id = run_id
        """The id of the run."""

"""Errors that originate with AWS.

Each names the table or bucket that caused it, and an error that is raised in its place takes that over. So an engine
can tell a fault of its own store from anything else that comes out of a user's function.
"""

from __future__ import annotations

from typing import TypeVar

from .base import CruxError
from .refusals import SignalError

Raisable = TypeVar("Raisable", bound=CruxError)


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
        """True if the write may have been applied although no answer came."""


def unconfirmed(what: str, error: StoreError, *, maybe_written: bool) -> SignalError:
    """Return the error that tells a caller that its write was not confirmed, and whether to repeat it."""
    if maybe_written:
        advice = "It may have been written: repeat the call with the same idempotency key."
    else:
        advice = "Nothing was written."
    return on_behalf_of(error, SignalError(f"{what} was not confirmed. {error} {advice}", code="publication_rejected"))


def on_behalf_of(cause: BaseException, error: Raisable) -> Raisable:
    """Return `error`, after copying from `cause` whether it is transient and which table or bucket caused it."""
    if isinstance(cause, CruxError):
        error.transient = cause.transient
        error._resource = resource_of(cause)  # noqa: SLF001
    return error


def resource_of(error: CruxError) -> str | None:
    """Return the table or bucket that caused the error, if one did."""
    return error._resource  # noqa: SLF001

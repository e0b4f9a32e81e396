"""The root of the library's errors, and users' text in their messages."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import is_dataclass


class CruxError(Exception):
    """The root of the library's errors. `code` is stable; the message names the cause and the remedy."""

    code = "error"
    """A stable word for the kind of error. Test this, and not the message."""
    transient = False
    """True if the same call may succeed later."""
    _resource: str | None = None
    """The table or bucket that caused it. It is private, since a user's subclass may have a `resource` of its own."""

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


def quote(text: object) -> str:
    """Return a user's value as text for a message: escaped, and cut so that the message stays readable."""
    if _has_unbounded_repr(text):
        return f"<{type(text).__name__}>"
    shown = repr(text)
    return shown if len(shown) <= 210 else shown[:80] + "…"


def _has_unbounded_repr(value: object) -> bool:
    """Tell whether the value's repr may be too long or too deep to make."""
    if isinstance(value, str | bytes):
        return False
    is_long_number = isinstance(value, int) and value.bit_length() > 1000
    is_model = hasattr(type(value), "__pydantic_serializer__")
    return is_long_number or is_model or isinstance(value, Collection) or is_dataclass(value)

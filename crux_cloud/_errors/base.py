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
    """Users' text for a message: escaped, and cut so that the message stays readable."""
    is_long_number = isinstance(text, int) and text.bit_length() > 1000
    has_parts = isinstance(text, Collection) or is_dataclass(text) or hasattr(type(text), "__pydantic_serializer__")
    if not isinstance(text, str | bytes) and (is_long_number or has_parts):
        return f"<{type(text).__name__}>"  # Its repr has no bound on size or depth.
    shown = repr(text)
    return shown if len(shown) <= 210 else shown[:80] + "…"

"""An error that ends a step for good, as data, so that fallbacks and hooks get the same one on every replay."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic_ai.durable_exec import NON_RETRYABLE_ERRORS, is_non_retryable
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, ModelQuotaExceededError, ModelRequestRejectedError
from pydantic_core import to_jsonable_python

_KEPT: tuple[type[Exception], ...] = (ModelAPIError, *NON_RETRYABLE_ERRORS)
_REFUSALS = range(400, 500)
_REFUSALS_THAT_PASS = (408, 409, 425, 429)


class AgentError(Exception):
    """The recorded form of one of pydantic-ai's own errors."""

    def __init__(self, error: Exception) -> None:
        super().__init__(f"{type(error).__name__}: {error}")
        # A response's headers may hold cookies.
        public = {name: None if name == "headers" else it for name, it in vars(error).items() if name[0] != "_"}
        self.kinds = [_name_of(kind) for kind in type(error).__mro__]
        self.arguments, self.attributes = to_jsonable_python([error.args, public], fallback=str, bytes_mode="base64")

    def original(self) -> Exception:
        """Of the nearest class that this process has. Constructors differ, so none is called."""
        known = {_name_of(kind): kind for kind in _with_subclasses(_KEPT)}
        kind = next(known[name] for name in self.kinds if name in known)
        error: Exception = kind.__new__(kind)
        error.args = tuple(self.arguments)
        vars(error).update(self.attributes)
        return error


def can_be_kept(error: Exception) -> bool:
    return isinstance(error, _KEPT)


def is_final(error: Exception) -> bool:
    """Whether another attempt would only fail in the same way."""
    status = error.status_code if isinstance(error, ModelHTTPError) else None
    is_refused = status in _REFUSALS and status not in _REFUSALS_THAT_PASS
    is_over_quota = isinstance(error, ModelQuotaExceededError)
    return is_non_retryable(error) or isinstance(error, ModelRequestRejectedError) or is_refused or is_over_quota


def _name_of(kind: type) -> str:
    """An HTTP error has the name of its category."""
    return kind.__qualname__ + (" over HTTP" if issubclass(kind, ModelHTTPError) else "")


def _with_subclasses(kinds: Any) -> Iterator[Any]:
    for kind in kinds:
        yield kind
        yield from _with_subclasses(kind.__subclasses__())

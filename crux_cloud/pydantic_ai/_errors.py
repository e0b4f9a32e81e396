"""Which errors are tried again, and when. The last is kept as data, so fallbacks and hooks get it on every replay."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai.durable_exec import NON_RETRYABLE_ERRORS, is_non_retryable, model_error_retry_after
from pydantic_ai.exceptions import (
    FallbackExceptionGroup,
    ModelAPIError,
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelRequestRejectedError,
)
from pydantic_core import to_jsonable_python

from crux_cloud import NonRetryableError, Retry, RetryAfterError

_KEPT: tuple[type[Exception], ...] = (ModelAPIError, *NON_RETRYABLE_ERRORS)
_REFUSALS = range(400, 500)
_REFUSALS_THAT_PASS = (408, 409, 425, 429)
_LONGEST_REQUESTED_DELAY = 86_400


class AgentError(Exception):
    """The recorded form of one of pydantic-ai's own errors."""

    def __init__(self, error: Exception) -> None:
        super().__init__("; ".join(f"{type(each).__name__}: {each}" for each in _members(error)))
        self.group = error.message if isinstance(error, FallbackExceptionGroup) else None
        self.members = list(map(_as_data, _members(error)))

    def original(self) -> Exception:
        members = [_from_data(*member) for member in self.members]
        return members[0] if self.group is None else FallbackExceptionGroup(self.group, members)


def for_the_engine(error: Exception, retry: Retry | None, attempt: int) -> Exception:
    """Return what the step raises in this error's place, so that the engine retries it or records it."""
    members = _members(error)
    may_pass = [each for each in members if not _is_final(each) and (retry is None or isinstance(each, retry.on))]
    is_last = retry is not None and attempt % retry.attempts == 0  # The numbers go on when a failed run is retried.
    if (is_last or not may_pass) and all(isinstance(each, _KEPT) for each in members):
        return AgentError(error)
    if all(map(_is_final, members)):
        return NonRetryableError(f"{type(error).__name__}: {error}")
    delays = (model_error_retry_after(each, maximum=_LONGEST_REQUESTED_DELAY) for each in may_pass)
    asked_for = [delay for delay in delays if delay is not None]
    return RetryAfterError(min(asked_for), str(error)) if asked_for and len(asked_for) == len(may_pass) else error


def _members(error: Exception) -> Sequence[Exception]:
    if isinstance(error, FallbackExceptionGroup):
        return [member for each in error.exceptions for member in _members(each)]
    return [error]


def _is_final(error: Exception) -> bool:
    """Whether another attempt would only fail in the same way."""
    status = error.status_code if isinstance(error, ModelHTTPError) else None
    is_refused = status in _REFUSALS and status not in _REFUSALS_THAT_PASS
    is_over_quota = isinstance(error, ModelQuotaExceededError)
    return is_non_retryable(error) or isinstance(error, ModelRequestRejectedError) or is_refused or is_over_quota


def _as_data(error: Exception) -> Any:
    """Turn an error into JSON values, without a response's headers, which may hold cookies."""
    public = {name: None if name == "headers" else it for name, it in vars(error).items() if name[0] != "_"}
    kinds = list(map(_name_of, type(error).__mro__))
    return to_jsonable_python([kinds, error.args, public], fallback=str, bytes_mode="base64")


def _from_data(kinds: list[str], arguments: list[Any], attributes: dict[str, Any]) -> Exception:
    """Rebuild an error, as the nearest class that this process has. Constructors differ, so none is called."""
    known = {_name_of(kind): kind for kind in _with_subclasses(_KEPT)}
    kind = next(known[name] for name in kinds if name in known)
    error: Exception = kind.__new__(kind)
    error.args = tuple(arguments)
    vars(error).update(attributes)
    return error


def _name_of(kind: type) -> str:
    """Name a class of error. An HTTP error has the name of its category, so it gets a suffix."""
    return kind.__qualname__ + (" over HTTP" if issubclass(kind, ModelHTTPError) else "")


def _with_subclasses(kinds: Any) -> Iterator[Any]:
    for kind in kinds:
        yield kind
        yield from _with_subclasses(kind.__subclasses__())

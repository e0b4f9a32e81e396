"""Which attempt of which step the code now running belongs to."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Any, Protocol

from crux_cloud._errors import ConfigError
from crux_cloud._types import Attempt
from crux_cloud._util import Setting, new_token


class _Stream(Protocol):
    def send(self, value: object) -> None: ...

    def reset(self) -> None: ...


class _StreamingAttempt(Attempt):
    """An attempt that knows where its chunks go, so that it can be handed to any thread."""

    target: _Stream | None = None

    def stream(self, value: Any) -> None:
        if self.target:
            self.target.send(value)

    def __repr__(self) -> str:
        return repr(Attempt(*self))

    def __reduce__(self) -> tuple[Any, ...]:
        plain = Attempt(*self, run_id=self.run_id, workflow=self.workflow, name=self.name, tags=self.tags)
        return Attempt, tuple(self), vars(plain)


def streaming_to(stream: _Stream | None, attempt: Attempt) -> Attempt:
    streaming = _StreamingAttempt(*attempt)
    vars(streaming).update(vars(attempt), target=stream)
    return streaming


def with_tags_from(read: Callable[[], Mapping[str, str]], attempt: Attempt) -> Attempt:
    """Return the attempt with tags that are read only if some code asks for them."""
    lazy = streaming_to(None, attempt)
    vars(lazy).update(_read_tags=cache(read))
    return lazy


def _stream_of(attempt: Attempt) -> _Stream | None:
    return attempt.target if isinstance(attempt, _StreamingAttempt) else None


def reset_stream() -> None:
    """Tell followers that what the current attempt has streamed so far no longer counts. The attempt goes on."""
    if stream := _stream_of(current_attempt()):
        stream.reset()


class _AttemptScope:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.calls: dict[str, int] = {}
        """How often each step function has been called within the attempt."""


_current: ContextVar[_AttemptScope | None] = ContextVar("attempt", default=None)


def current_attempt() -> Attempt:
    """Return the attempt that is under way. It works only inside a step's function, a subscriber or middleware.

    Give its `key` to other services as an idempotency key, since a step can run more than once.
    """
    scope = _current.get()
    if scope is None:
        raise ConfigError("current_attempt() works only in a step's function or a subscriber.", code="outside_step")
    return scope.attempt


def attempting(attempt: Attempt) -> AbstractContextManager[None]:
    """Return a context within which `current_attempt` gives this attempt."""
    return Setting(_current, _AttemptScope(attempt))


def attempt_for_plain_call(name: str) -> Attempt:
    """Return the attempt for a step function that is called as a plain function, and not as a step.

    Each call has a key of its own, or two charges within one step would be taken for one.
    """
    outer = _current.get()
    if outer is None:
        return Attempt(1, None, new_token(), name=name)
    number = outer.calls.get(name, 0) + 1
    outer.calls[name] = number
    key = attempt_key(outer.attempt.key, name, str(number))
    return outer.attempt._replace(key=key)


def attempt_key(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

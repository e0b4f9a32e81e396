"""Which attempt of which step the code now running belongs to."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from contextlib import ExitStack
from contextvars import ContextVar

from crux_cloud._errors import ConfigError
from crux_cloud._types import Attempt
from crux_cloud._util import new_token

_current: ContextVar[tuple[Attempt, Counter[str]] | None] = ContextVar("attempt", default=None)
"""With how often each step function has been called within it."""


def current_attempt() -> Attempt:
    """Return the attempt that is under way. It works only inside a step's function.

    Give its `key` to other services as an idempotency key, since a step can run more than once.
    """
    if (current := _current.get()) is None:
        raise ConfigError("current_attempt() works only in a step's function.", code="outside_step")
    return current[0]


def attempting(attempt: Attempt) -> ExitStack:
    stack = ExitStack()
    stack.callback(_current.reset, _current.set((attempt, Counter())))
    return stack


def attempt_for_plain_call(name: str) -> Attempt:
    """Each call has a key of its own, or two charges within one step would be taken for one."""
    if (current := _current.get()) is None:
        return Attempt(1, None, new_token())
    outer, calls = current
    calls[name] += 1
    return outer._replace(key=attempt_key(outer.key, name, str(calls[name])))


def attempt_key(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

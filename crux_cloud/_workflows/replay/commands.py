"""The commands that a step primitive can give.

A primitive's *plan* is a generator that decides, and sends no request. It yields a command, is sent the answer, and in
the end returns the step's result, or `Raised` for an exception of a user's. A driver carries out the commands, so plain
and async workflows share every primitive.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from crux_cloud._store import StepRecord, Write
from crux_cloud._types import Attempt
from crux_cloud._workflows.lease import AttemptStream

T = TypeVar("T")


class Returned(NamedTuple):
    """What a user's code returned."""

    value: Any


class Raised(NamedTuple):
    """What a user's code raised. It is never a fault of the engine's."""

    error: Exception


class Begin(NamedTuple):
    """Ask for permission to do new work. It comes before any such work, and the branch unwinds if it is refused."""

    has_effects: bool = False
    """Whether the work reaches beyond the journal."""
    may_take: int = 0
    """The milliseconds that the invocation should have left for the work."""


class Save(NamedTuple):
    """Store a record, with other writes. The answer is the record that counts, which may be another writer's."""

    record: StepRecord
    along: Sequence[Write] = ()


class Defer(NamedTuple):
    """Store the record of a step that is about to pause, with other writes, before the lease is released."""

    record: StepRecord
    along: Sequence[Write]


class StoreValue(NamedTuple):
    """Put a value in S3 if it is large. The answer is what a record should have in place of the text."""

    text: str


class StoreWork(NamedTuple):
    """Make any other requests to the store. The answer is the function's result, and what it raises is thrown in."""

    work: Callable[[], Any]


class Call(NamedTuple):
    """Call a step's function. The answer is `Returned`, `Raised`, or None if it outlasted `limit` milliseconds."""

    fn: Callable[[], Any]
    attempt: Attempt
    limit: int
    has_own_timeout: bool
    """Whether the limit is the step's `timeout=`, rather than what the invocation has left."""
    timed_out: Callable[[], StepRecord]
    """Makes the record to store if there is no answer by the end of the invocation."""
    stream: AttemptStream


class Follow(NamedTuple):
    """Follow some branches of a group, each by a function, `limit` at once. The answer is a list of their results."""

    branches: Sequence[Callable[[], Any]]
    limit: int
    may_work: bool
    """Whether they can do more than repeat what is recorded."""


class Pause(NamedTuple):
    """Suspend the branch until the record's timer or, with `until_woken`, a wake-up. There is no answer."""

    record: StepRecord
    until_woken: bool = False


Command = Begin | Save | Defer | StoreValue | StoreWork | Call | Follow | Pause
Plan = Generator[Command, Any, T]

"""What a step primitive can ask for.

A primitive is a generator that decides, and sends no request: it yields what it needs next, is sent the answer, and
returns the step's result. A driver meets the needs, so another way of running code takes only another driver.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from crux_cloud._store import StepRecord, Write

from .branch import Branch

T = TypeVar("T")


class Begin(NamedTuple):
    """Permission to do new work. It is asked for first, and the branch unwinds if it isn't given."""

    has_effects: bool = False
    """The work reaches beyond the journal."""


class Save(NamedTuple):
    """Store a record, with other writes. The answer is the record that counts, which may be another writer's."""

    record: StepRecord
    along: Sequence[Write] = ()


class Keep(NamedTuple):
    """The answer is what a record should hold in place of this text, which goes to S3 if it is large."""

    text: str


class StoreWork(NamedTuple):
    """Any other requests to the store. The answer is the function's result, and what it raises is thrown in."""

    work: Callable[[], Any]


class Attempt(NamedTuple):
    """Call a user's function. The answer is `Returned` or `Raised`."""

    fn: Callable[..., Any]
    args: Sequence[Any]


class Follow(NamedTuple):
    """Run each branch's body, `limit` at once. The answer is how each ended, as `Branch.follow` gives it."""

    branches: Sequence[tuple[Branch, Callable[[Branch], Any]]]
    limit: int


class Pause(NamedTuple):
    """Suspend the branch until the record's timer or, with `until_woken`, a wake-up. There is no answer."""

    record: StepRecord
    until_woken: bool = False


Need = Begin | Save | Keep | StoreWork | Attempt | Follow | Pause
Plan = Generator[Need, Any, T]

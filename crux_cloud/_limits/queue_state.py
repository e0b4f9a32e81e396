"""What a run or a step keeps of its dealings with lines.

A place is stored here before its ticket is, so whoever ends the run knows every ticket that it may have. A ticket that
its owner's turn doesn't list is a stray, and may be removed by anyone.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._store import Ticket, WaitQueue
from crux_cloud._util import new_token


def descendants_of(order: str) -> str:
    """What their orders begin with. It sorts before the order of any ticket that has no ancestor in the line."""
    return f"-{order}."


class Place(NamedTuple):
    queue: WaitQueue
    order: str

    @classmethod
    def new(cls, queue: WaitQueue, age: str, ancestor: Place | None = None) -> Place:
        """One whose ancestor holds a slot of that line comes first, since that slot is only freed after it."""
        return cls(queue, (descendants_of(ancestor.order) if ancestor else "") + age[:16] + new_token()[:8])

    def ticket(self, run_id: str, position: str = "") -> Ticket:
        return Ticket(self.queue.id, self.order, run_id, position)


class QueueState(NamedTuple):
    age: str
    places: tuple[Place, ...] = ()
    waits_at: WaitQueue | None = None
    times_turned_back: int = 0
    """How often it has had to give back one line's slot because another line was full."""
    start_at: int = 0
    """The time that it has reserved under its rates."""
    has_started: bool | None = None
    """For a run. None if that goes by whether it has steps."""
    retries: int = 0
    """Those of its run. A retried run starts anew."""

    def write(self) -> str:
        places = [[*place.queue, place.order] for place in self.places]
        return compact_json([self.age, places, self.waits_at, *self[3:]])

    @classmethod
    def read(cls, text: str) -> QueueState:
        age, places, waits_at, *rest = json.loads(text)[: len(cls._fields)]
        read = tuple(Place(WaitQueue(*place[:4]), place[4]) for place in places)
        return cls(age, read, waits_at and WaitQueue(*waits_at[:4]), *rest)

    @classmethod
    def places_in(cls, text: str | None) -> tuple[Place, ...]:
        return cls.read(text).places if text else ()

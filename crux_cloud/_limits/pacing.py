"""Reserving a start under a rate. A rate is one timestamp in its line's header, moved by a conditional write (GCRA)."""

from __future__ import annotations

from typing import NamedTuple

from crux_cloud._store import QueueHeader, Store, WaitQueue
from crux_cloud._util import now_millis

from .limits import Rate

LONGEST_PAUSE = 950
"""A start that is further off isn't reserved: a timer would bring its worker too late."""


class Reservation(NamedTuple):
    at: int
    is_made: bool = True
    """Otherwise `at` is too far off, and only says when to try again."""


class Pacer:
    """For one start under one rate."""

    def __init__(self, store: Store, queue: WaitQueue, rate: Rate, header: QueueHeader | None, token: str) -> None:
        self.queue = queue
        self._store = store
        self._rate = rate
        self._header = header
        self._token = token

    @property
    def earliest(self) -> int:
        return self._rate.earliest_start(self._header)

    def reserve(self, not_before: int) -> Reservation:
        """Reserving again moves the last reservation, if nobody has made one since. So a late start wastes none."""
        queues, rate, budget = self._store.wait_queues, self._rate, self._store.budget()
        wanted = not_before * 1000
        while True:
            header = self._header or queues.open(self.queue)
            next_start, latest = rate.next_start(header), (now_millis() + LONGEST_PAUSE) * 1000 + rate.tolerance
            if header.reserved_by == self._token:
                next_start -= rate.interval
            elif next_start > latest:
                return Reservation(rate.earliest_start(header), is_made=False)
            is_one_of_many = next_start > wanted and header.interval == rate.interval
            if is_one_of_many and header.reserved_by != self._token:
                self._header = queues.add_start(header, wanted, latest, self._token)
            else:
                following = max(next_start, wanted) + rate.interval
                self._header = queues.set_next_start(header, following, rate.interval, self._token)
            is_mine = self._header is not None and self._header.reserved_by == self._token
            if self._header and is_mine and self._header.next_start - rate.interval >= wanted:
                at = self._header.next_start - rate.interval - rate.tolerance
                return Reservation(max(not_before, -(-at // 1000)))
            budget.check("other starts kept taking the rate")

"""Rates, and reserving a start under one.

A rate is one timestamp in its wait queue's header, which each start moves on by a conditional write: the generic cell
rate algorithm, GCRA. That timestamp and the intervals are in microseconds. All other times are in milliseconds.
"""

from __future__ import annotations

from typing import NamedTuple

from crux_cloud._store import QueueHeader, Store, WaitQueue
from crux_cloud._util import now_millis

LONGEST_PAUSE = 950
"""A start that is further off isn't reserved: a timer would bring its worker too late."""


def divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class Rate(NamedTuple):
    interval: int
    """The microseconds between two starts."""
    burst: int

    @property
    def tolerance(self) -> int:
        """How many microseconds ahead of its due time a start may be."""
        return (self.burst - 1) * self.interval

    def next_start(self, header: QueueHeader | None) -> int:
        """Return when the next start would be due if there were no burst, in microseconds."""
        if header is None or not header.interval:
            return 0
        # If the rate has been changed, the starts that are still to be made up for count at the new one.
        time_ahead = header.next_start - now_millis() * 1000
        starts_ahead = max(divide_rounding_up(time_ahead, header.interval), 1)
        if self.interval > header.interval:  # Any beyond the burst were only reserved ahead, and kept to the old rate.
            starts_ahead = min(starts_ahead, self.burst)
        return header.next_start + starts_ahead * (self.interval - header.interval)

    def earliest_start(self, header: QueueHeader | None) -> int:
        """Return the earliest time that the next start may have, in milliseconds."""
        return divide_rounding_up(self.next_start(header) - self.tolerance, 1000)


class Reservation(NamedTuple):
    at: int
    is_made: bool = True
    """If it isn't, `at` is too far off, and only says when to try again."""


class Pacer:
    """Reserves one start under one rate. The header names the last to reserve one by its `token`."""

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
        """Reserve the first free start from `not_before` on.

        Reserving again moves the last reservation, if nobody has made one since. So a late start wastes none.
        """
        queues = self._store.wait_queues
        rate = self._rate
        budget = self._store.budget()
        wanted = not_before * 1000
        while True:
            header = self._header or queues.open(self.queue)
            next_start = rate.next_start(header)
            latest = (now_millis() + LONGEST_PAUSE) * 1000 + rate.tolerance
            moves_own_reservation = header.reserved_by == self._token
            if moves_own_reservation:
                next_start -= rate.interval
            elif next_start > latest:
                return Reservation(rate.earliest_start(header), is_made=False)

            follows_other_starts = next_start > wanted and header.interval == rate.interval
            if follows_other_starts and not moves_own_reservation:
                self._header = queues.add_start(header, wanted, latest, self._token)
            else:
                following_start = max(next_start, wanted) + rate.interval
                self._header = queues.set_next_start(header, following_start, rate.interval, self._token)

            due = self._own_due_time()
            if due is not None and due >= wanted:
                return Reservation(max(not_before, divide_rounding_up(due - rate.tolerance, 1000)))
            budget.check("other starts kept taking the rate")

    def _own_due_time(self) -> int | None:
        """Return when the last reserved start is due, in microseconds, if this pacer reserved it."""
        if self._header is None or self._header.reserved_by != self._token:
            return None
        return self._header.next_start - self._rate.interval

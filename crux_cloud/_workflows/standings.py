"""Who is ahead in a race.

A late worker finds several branches able to move at once. So each branch has a *standing*: how far it would have got in
time if workers were never late. A branch may act only while that could still make it the winner.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from crux_cloud._util import END_OF_TIME, SECOND, now_millis, time_of

# A longer gap between two steps of a branch is put down to a late worker.
_LONGEST_OWN_GAP = SECOND


class Standing(NamedTuple):
    clock: int
    """When it was last woken, with the time that its steps have taken since."""
    woken: str
    """The place among ids of what last woke it: its run's creation, an event, a timer, a child's end or an answer."""
    last_step_ended: int = 0

    def after_waking(self, cause: str) -> Standing:
        return Standing(max(self.clock, time_of(cause)), max(self.woken, cause))

    def after_working(self, began: int, ended: int) -> Standing:
        follows_at_once = 0 <= began - self.last_step_ended <= _LONGEST_OWN_GAP
        return Standing(
            self.clock + max(ended - (self.last_step_ended if follows_at_once else began), 0), self.woken, ended
        )

    def joined(self, other: Standing) -> Standing:
        return Standing(max(self.clock, other.clock), max(self.woken, other.woken))

    def could_beat(self, ended: Standing) -> bool:
        return self.woken < ended.woken and self.clock <= ended.clock


class Gate:
    """It stands between one branch of a group, with all that is nested in it, and effects outside the journal."""

    def __init__(self, lets_pass: Callable[[Standing], bool]) -> None:
        self._lets_pass = lets_pass
        self.held: list[Standing] = []

    def admits(self, standing: Standing) -> bool:
        if not self._lets_pass(standing):
            self.held.append(standing)
            return False
        return True


class Race:
    """Its replays take turns. In one the branches only learn what has happened, and in the next the leaders act."""

    def __init__(self) -> None:
        self.ended: dict[int, Standing] = {}
        """By the branch's number, in the order of their ending."""
        self.leader: Standing | None = None
        """While it is the leaders' turn to act, the first of them."""
        self.next_timer = END_OF_TIME

    def lets_act(self, standing: Standing) -> bool:
        if self.leader is None or now_millis() >= self.next_timer:
            return False
        is_in_the_lead = standing.woken <= self.leader.woken or time_of(standing.woken) < self.leader.clock
        return is_in_the_lead and self.is_still_in(standing)

    def is_still_in(self, standing: Standing) -> bool:
        return all(map(standing.could_beat, self.ended.copy().values()))

    def first_to_end(self) -> int | None:
        return min(self.ended, key=lambda number: self.ended[number][:2], default=None)

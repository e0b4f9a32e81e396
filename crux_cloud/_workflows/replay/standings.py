"""Who is ahead in a race.

A late worker finds several branches able to move at once. So each branch has a *standing*: how far it would have got in
time if workers were never late. A branch may act only while that could still make it the winner.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from crux_cloud._store import StepRecord
from crux_cloud._util import END_OF_TIME, SECOND, id_bound, now_millis, time_of

# A longer gap between two steps of a branch is put down to a late worker.
_LONGEST_OWN_GAP = SECOND


class Standing(NamedTuple):
    woken: str
    """The stamp of the race's start or, once something has woken the branch, of that."""
    clock: int
    """The time of that stamp, plus the time that the branch's steps have taken since."""
    last_step_ended: int = 0
    has_moved: bool = False

    @classmethod
    def at_the_start(cls, began: int) -> Standing:
        return cls(id_bound(began), began)

    def after_waking(self, cause: str) -> Standing:
        return self.joined(Standing(cause, time_of(cause), has_moved=True))

    def after_working(self, step: StepRecord) -> Standing:
        gap = step.started_at - self.last_step_ended
        took = step.spent + (gap if 0 <= gap <= _LONGEST_OWN_GAP else 0)
        return Standing(self.woken, self.clock + took, step.finished_at or 0, has_moved=True)

    def joined(self, other: Standing) -> Standing:
        if not self.has_moved:  # So an event from before the race puts a branch ahead of the start.
            return other
        return Standing(max(self.woken, other.woken), max(self.clock, other.clock), has_moved=True)

    def could_beat(self, ended: Standing) -> bool:
        return self.woken < ended.woken and self.clock <= ended.clock


class Gate:
    """A check by which a group can keep a branch, and all that is nested in it, from effects outside the journal."""

    def __init__(self, lets_pass: Callable[[Any], bool]) -> None:
        self._lets_pass = lets_pass
        self.blocked: list[Standing | None] = []
        """The standing of each branch that it has turned away."""

    def admits(self, standing: Standing | None) -> bool:
        if not self._lets_pass(standing):
            self.blocked.append(standing)
            return False
        return True


class Race:
    """What is known of an undecided race.

    Its replays alternate. In one the branches only learn what has happened, and in the next the leaders act.
    """

    def __init__(self) -> None:
        self.ended: dict[int, Standing] = {}
        """The standings of the branches that have ended, by their numbers."""
        self.leader: Standing | None = None
        """The standing of the first branch, while it is the leaders' turn to act."""
        self.next_timer = END_OF_TIME

    def lets_act(self, standing: Standing) -> bool:
        if self.leader is None or now_millis() >= self.next_timer:
            return False
        is_in_the_lead = standing.woken <= self.leader.woken or time_of(standing.woken) < self.leader.clock
        return is_in_the_lead and self.is_still_in(standing)

    def is_still_in(self, standing: Standing) -> bool:
        return all(map(standing.could_beat, self.ended.copy().values()))

    def first_to_end(self) -> int | None:
        return min(self.ended, key=lambda number: (self.ended[number].clock, self.ended[number].woken), default=None)

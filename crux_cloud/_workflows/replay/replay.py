"""What all the branches of one replay share."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from crux_cloud._codec import Fingerprints
from crux_cloud._util import time_of, to_datetime
from crux_cloud._workflows.journal import Suspended, Undo
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.unwinding import Unwind

from .repeated_names import NameUses
from .standings import Race


class _Paused(NamedTuple):
    wake_at: int | None
    until_woken: bool


class Replay:
    """One go at taking a run from the top of its body to an outcome. A `Restart` calls the body again within it."""

    def __init__(self, lease: Lease, races: dict[str, Race] | None = None) -> None:
        self.lease = lease
        self.races = {} if races is None else races
        """What earlier replays under the same lease have found out about each undecided race."""
        self.started_at = to_datetime(lease.run.created_at)
        self.moments: dict[datetime, str] = {}
        """Each time that `step.now` has given, with that moment's place among ids."""
        self._wakings: dict[str, datetime] = {}
        self._places_of_wakings: dict[int, str] = {}
        """By the identity of each time that `step.woken_at` has given, since many can share a millisecond."""
        self.untried_microseconds: dict[int, Iterator[int]] = {}
        """For each millisecond in which it has given one."""
        self.timers: list[int] = []
        """The run's own, such as its deadline."""
        self.paused: dict[str, _Paused] = {}
        """By position, the steps on which branches are suspended."""
        self.has_work_left = False
        self.halted: Unwind | None = None
        """Why every branch must stop."""
        self.was_restarted = False
        self.moving: dict[str, set[int]] = {}
        """For each `step.all`, by its position, the branches that were found to have work before the restart."""
        self.bundled: list[str] = []
        """The ids of the events of a batch or a debounce that are its input."""
        self.is_survey = False
        """It goes through every branch that has records, only to fill `undos` and `answer_types`."""
        self.undos: dict[str, Undo] = {}
        self.answer_types: dict[str, Any] = {}
        self.fingerprints = Fingerprints()
        self.name_uses = NameUses(lease.journal, lease.build)
        self.has_met_other_work = False
        """A survey has gone past a record that doesn't fit."""
        self.reached: set[str] = set()
        self._last_order = 0
        self._ordering = threading.Lock()

    def restart(self) -> None:
        self.halted, self.was_restarted = None, True
        self.fingerprints = Fingerprints()
        self.name_uses = NameUses(self.lease.journal, self.lease.build)

    def next_order(self) -> int:
        with self._ordering:
            self._last_order = max(self._last_order, self.lease.journal.highest_order) + 1
            return self._last_order

    def time_of_waking(self, place: str) -> datetime:
        """Give a place among ids as a time, from which `place_of_waking` finds it again."""
        when = self._wakings.setdefault(place, to_datetime(time_of(place)))
        self._places_of_wakings[id(when)] = place
        return when

    def place_of_waking(self, when: object) -> str | None:
        return self._places_of_wakings.get(id(when))

    def paused_under(self, prefix: str) -> dict[str, _Paused]:
        return {position: each for position, each in self.paused.copy().items() if position.startswith(prefix)}

    def forget(self, prefix: str) -> None:
        """The steps whose positions begin so are no longer wanted."""
        self.lease.forget(prefix)
        for position in self.paused_under(prefix):
            del self.paused[position]

    def suspended(self) -> Suspended:
        timers = [*self.timers, *(each.wake_at for each in self.paused.values() if each.wake_at is not None)]
        open_from = min((position for position, each in self.paused.items() if each.until_woken), default=None)
        return Suspended(min(timers, default=None), open_from, self.has_work_left)

"""When the sweeper has something to do, so that the clock can skip the minutes in which it hasn't."""

from bisect import bisect_left, insort
from collections.abc import Callable, Mapping

from crux_cloud._background import LOOK_AHEAD
from crux_cloud._project import Json
from crux_cloud._workflows import Cron
from crux_cloud.testing._account import Change
from crux_cloud.testing._clock import Clock

_MINUTE = 60_000

_Entry = tuple[int, str]


class Timers:
    def __init__(self, clock: Clock, schedules: Callable[[], Mapping[str, Cron]]) -> None:
        self._schedules = schedules
        self._declared: dict[str, Cron] = {}
        self._clock = clock
        self._due: list[_Entry] = []  # What the `due` index holds.
        self._ahead: list[_Entry] = []  # On AWS some sweep has met each entry by this time.
        self._swept_at: int | None = None

    def ask_for_a_sweep(self) -> None:
        insort(self._ahead, (self._clock.now, ""))

    def track(self, change: Change) -> None:
        old, new = _times(change.old), _times(change.new)
        if old == new:
            return
        key, now = repr(change.keys), self._clock.now
        for entries, before, after in zip((self._due, self._ahead), old, new, strict=True):
            if before is not None:
                index = bisect_left(entries, (before, key))
                if entries[index : index + 1] == [(before, key)]:
                    del entries[index]
            if after is not None and (entries is self._due or after > now):
                insort(entries, (after, key))
        if any(due_at is not None and due_at <= now for due_at in (old[0], new[0])):
            self._swept_at = None  # What is overdue has changed, so another sweep may get further.

    def take_sweep(self) -> bool:
        """Whether to sweep now. A sweep that changed nothing isn't repeated until the clock moves."""
        now = self._clock.now
        reached = bisect_left(self._ahead, (now + 1,))
        del self._ahead[:reached]
        if self._take_declared() or reached or self._is_overdue(now):
            self._swept_at = now
            return True
        return False

    def end_sweep(self) -> None:
        """The time that a sweep has taken is no reason for another."""
        if self._swept_at is not None:
            self._swept_at = self._clock.now

    def _is_overdue(self, now: int) -> bool:
        overdue = bisect_left(self._due, (now + 1,))
        if not overdue or self._swept_at is None:
            return bool(overdue)
        return self._due[overdue - 1][0] > self._swept_at or now - self._swept_at >= self._clock.sweep_gap

    def _take_declared(self) -> bool:
        """Whether the code's `cron=` has changed since the last sweep."""
        known, self._declared = self._declared, dict(self._schedules())
        return self._declared != known

    def next_due(self) -> int | None:
        now = self._clock.now
        overdue = bisect_left(self._due, (now + 1,))
        times = [when for when, _ in self._due[overdue : overdue + 1] + self._ahead[:1]]
        if overdue and self._clock.sweep_gap > 1 and self._is_overdue(now):  # It came due as the clock ticked.
            times.append(now)
        if overdue:  # The sweeper left something. Doubling the gap keeps a year from taking 500,000 sweeps.
            times.append(now + max(_MINUTE, now - self._due[overdue - 1][0]))
        return min(times, default=None)


def _times(item: Json | None) -> tuple[int | None, int | None]:
    if not item or "due_at" not in item or "due_shard" not in item:
        return None, None
    due_at = int(item["due_at"]["N"])
    return due_at, due_at - LOOK_AHEAD + _MINUTE

"""Where the window of a wait without `since=` opens, given the branch's earlier waits for the same events."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable
from typing import NamedTuple

from crux_cloud._codec import Match
from crux_cloud._store import RunRecord, StepRecord
from crux_cloud._util import id_bound

_DIGITS = re.compile(r"\d+")
_IN_A_GROUP = -1

Source = tuple[str, Match]
"""An event name and a match, which together are one channel."""


class WaitSummary(NamedTuple):
    """What a later wait must know of an earlier one."""

    name: str
    stems: frozenset[str]
    """Its name without digits. After a group there is one for each branch that waited."""
    step_number: int
    has_predicate: bool
    ended: str = ""
    """The stamp of its event or its deadline."""
    found_none_after: str | None = None
    """Where its window opened, if it timed out."""

    @classmethod
    def of(cls, name: str, step_number: int, *, has_predicate: bool) -> WaitSummary:
        return cls(name, frozenset([_DIGITS.sub("", name)]), step_number, has_predicate)

    def ended_as(self, record: StepRecord) -> WaitSummary:
        if record.event:
            return self._replace(ended=record.event, found_none_after=None)
        return self._replace(ended=id_bound((record.wake_at or 0) + 1), found_none_after=record.after)

    def reads_on_from(self, last: WaitSummary) -> bool:
        """Tell whether it plainly wants every event that an earlier wait for the same ones has left."""
        has_step_between = last.step_number != self.step_number - 1
        is_one_stream = not has_step_between or not self.stems.isdisjoint(last.stems)
        return is_one_stream or self.has_predicate or last.has_predicate


class Ambiguous(NamedTuple):
    """It is unclear whether a wait wants the events that an earlier one has left."""

    earlier_wait: str


class EarlierWaits:
    """One branch's last wait on each channel."""

    def __init__(self, by_channel: ChainMap[Source, WaitSummary]) -> None:
        self.by_channel = by_channel

    def default_window(self, run: RunRecord, wait: WaitSummary, sources: Iterable[Source]) -> str | Ambiguous:
        """Return the stamp after which a new wait's window opens."""
        openings: set[str | None] = set()
        rival = ""
        for source in sources:
            last = self.by_channel.get(source)
            if last is None or wait.reads_on_from(last):
                openings.add(run.window_start)
                continue
            # A timeout shows that nothing is left in that wait's window, and what its since= ruled out stays so.
            opening = None if last.found_none_after is None else max(last.found_none_after, run.window_start)
            openings.add(opening)
            if opening != run.window_start:
                rival = last.name
        agreed = openings.pop() if len(openings) == 1 else None
        return agreed or Ambiguous(rival)

    def note(self, wait: WaitSummary, sources: Iterable[Source]) -> None:
        own = self.by_channel.maps[0]
        for source in sources:
            own[source] = wait

    def note_end(self, record: StepRecord, sources: Iterable[Source]) -> None:
        """Note how the wait that was noted last has ended."""
        for source in sources:
            self.by_channel[source] = self.by_channel[source].ended_as(record)

    def join(self, fork: EarlierWaits) -> None:
        """Take in the waits of a branch that has ended. Those of a group's branches count as one."""
        for source, wait in fork.by_channel.maps[0].items():
            known = self.by_channel.get(source)
            side_by_side = [wait, known] if known and known.step_number == _IN_A_GROUP else [wait]
            last_to_end = max(side_by_side, key=lambda each: each.ended)
            stems = wait.stems.union(*(each.stems for each in side_by_side))
            self.by_channel[source] = last_to_end._replace(
                stems=stems, step_number=_IN_A_GROUP, has_predicate=wait.has_predicate
            )

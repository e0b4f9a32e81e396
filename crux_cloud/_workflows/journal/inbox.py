"""What one branch has received, and by which waits."""

from __future__ import annotations

import re
from collections import ChainMap, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from crux_cloud._codec import Match
from crux_cloud._store import RunRecord, StepRecord
from crux_cloud._util import id_bound, time_of

from .inheritance import Inheritance

_DIGITS = re.compile(r"\d+")


class _LastWait(NamedTuple):
    name: str
    stems: frozenset[str]
    """Its name without digits. After a group there is one for each branch that waited."""
    step_number: int
    has_predicate: bool
    ended: str = ""
    """The place among ids of its event or its deadline."""
    found_none_after: str | None = None
    """If it timed out, where its window opened."""

    def reads_on_from(self, last: _LastWait) -> bool:
        """Whether it plainly wants every event that an earlier wait for the same ones has left."""
        has_step_between = last.step_number != self.step_number - 1
        is_one_stream = not has_step_between or not self.stems.isdisjoint(last.stems)
        return is_one_stream or self.has_predicate or last.has_predicate


class Ambiguous(NamedTuple):
    """It is unclear whether a wait wants the events that an earlier one has left."""

    earlier_wait: str


class Inbox:
    def __init__(self) -> None:
        self.events: ChainMap[str, str] = ChainMap()
        """By id, its trigger included. Each has the `sources` of its wait, if that took events strictly in order."""
        self.waited_until: ChainMap[tuple[str | None, str], int] = ChainMap()
        """For each set of channels and window, the time up to which its waits have got."""
        self.backlogs: dict[tuple[str | None, str], deque[str]] = {}
        """For the same, the events that a scan has found and no wait has taken yet."""
        self.inheritance: Inheritance | None = None
        self._last_waits: ChainMap[tuple[str, Match], _LastWait] = ChainMap()

    @classmethod
    def at_the_start(cls, run: RunRecord, bundled: Iterable[str] = (), inheritance: Inheritance | None = None) -> Inbox:
        inbox = cls()
        inbox.events.update(dict.fromkeys([run.event] if run.event else bundled, ""))
        if inheritance:
            inbox.inheritance = inheritance
            inbox.events.update(inheritance.received)
            for after in _default_windows(run):
                inbox.waited_until.update({(each, after): at for each, at in inheritance.waited_until.items()})
        return inbox

    def receive(self, run: RunRecord, wait: StepRecord, *, has_predicate: bool) -> None:
        """Take in a wait that has ended."""
        if not has_predicate:
            window, until = (wait.sources, wait.after), time_of(wait.event) if wait.event else wait.wake_at or 0
            self.waited_until[window] = until
        if wait.event:
            is_in_order = not has_predicate and wait.after in _default_windows(run)
            self.events[wait.event] = (wait.sources or "") if is_in_order else ""

    def receive_from_child(self, invoke: StepRecord, *, has_used_its_result: bool = True) -> None:
        """Take in the events that a child took under a lent key."""
        ids = invoke.child_kept | invoke.child_passed_up if has_used_its_result else invoke.child_kept
        self.events.update(dict.fromkeys(sorted(ids), ""))

    def keep_what_was_acted_on(self, run: RunRecord, records: list[StepRecord]) -> None:
        """Of a branch that was stopped. Any event that it got after its last effect is left for later waits."""
        last_effect = max((record.position for record in records if record.has_acted), default="")
        for record in records:
            if record.event and record.position < last_effect:
                self.receive(run, record, has_predicate=record.has_predicate)
            elif record.lends_key:
                was_used = record.status != "cancelled" and record.position < last_effect
                self.receive_from_child(record, has_used_its_result=was_used)

    def savepoint(self) -> Callable[[], None]:
        """Returns the function that gives back whatever is received from now on."""
        own, count, waited_until = self.events.maps[0], len(self.events.maps[0]), dict(self.waited_until.maps[0])

        def give_back() -> None:
            while len(own) > count:
                own.popitem()
            self.waited_until.maps[0] = waited_until
            self.backlogs.clear()

        return give_back

    def fork(self, *, parent_goes_on: bool) -> Inbox:
        """For a branch, which receives events independently of the others."""
        fork = Inbox()
        layer: Callable[[Any], Any] = _over_a_copy if parent_goes_on else ChainMap.new_child
        fork.events, fork.waited_until = layer(self.events), layer(self.waited_until)
        fork._last_waits, fork.inheritance = layer(self._last_waits), self.inheritance
        return fork

    def join(self, fork: Inbox) -> None:
        self.events.update(fork.events.maps[0])
        for key, until in fork.waited_until.maps[0].items():
            self.waited_until[key] = max(until, self.waited_until.get(key, 0))
        for channel, wait in fork._last_waits.maps[0].items():
            known = self._last_waits.get(channel)
            side_by_side = [wait, known] if known and known.step_number < 0 else [wait]
            last_to_end = max(side_by_side, key=lambda each: each.ended)
            stems = wait.stems.union(*(each.stems for each in side_by_side))
            self._last_waits[channel] = last_to_end._replace(
                stems=stems, step_number=-1, has_predicate=wait.has_predicate
            )

    def bequeath(self, run: RunRecord, woken: str) -> Inheritance:
        latest_last = sorted(self.waited_until.items(), key=lambda item: item[1])
        in_order = {each: at for (each, after), at in latest_last if each and after in _default_windows(run)}
        return Inheritance(woken, in_order, dict(self.events))

    def note_wait(
        self, run: RunRecord, name: str, channels: Iterable[tuple[str, Match]], step_number: int, *, has_predicate: bool
    ) -> str | Ambiguous:
        """Note that a wait has been reached, and return where its window opens if it has no `since=`."""
        this = _LastWait(name, frozenset([_DIGITS.sub("", name)]), step_number, has_predicate)
        openings: set[str | None] = set()
        rival = ""
        for channel in channels:
            last, self._last_waits[channel] = self._last_waits.get(channel), this
            if last is None or this.reads_on_from(last):
                openings.add(run.window_start)
                continue
            # A timeout shows that nothing is left in that wait's window, and what its since= ruled out stays so.
            opening = None if last.found_none_after is None else max(last.found_none_after, run.window_start)
            openings.add(opening)
            if opening != run.window_start:
                rival = last.name
        opening = openings.pop() if len(openings) == 1 else None
        return opening or Ambiguous(rival)

    def note_end(self, wait: StepRecord, channels: Iterable[tuple[str, Match]]) -> None:
        """Note how the wait that was reached last has ended."""
        ended = wait.event or id_bound((wait.wake_at or 0) + 1)
        found_none_after = None if wait.event else wait.after
        for channel in channels:
            self._last_waits[channel] = self._last_waits[channel]._replace(
                ended=ended, found_none_after=found_none_after
            )


def _default_windows(run: RunRecord) -> set[str]:
    return {run.window_start, run.widest_window_start}


def _over_a_copy(layers: ChainMap[Any, Any]) -> ChainMap[Any, Any]:
    copy: dict[Any, Any] = {}
    for each in reversed(layers.maps):  # `dict(layers)` would look every key up, many times as slowly.
        copy.update(each)
    return ChainMap({}, copy)

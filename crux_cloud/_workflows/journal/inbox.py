"""Which events one branch has received, so that no wait gets one twice."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Callable, Iterable
from typing import Any

from crux_cloud._store import RunRecord, StepRecord
from crux_cloud._util import time_of

from .earlier_waits import EarlierWaits
from .inheritance import Inheritance

Window = tuple[str | None, str]
"""A wait's `sources`, and the stamp after which its window opens."""


class Inbox:
    """What one branch has received. Each map has a layer of the branch's own, over those of the branches around it."""

    def __init__(self) -> None:
        self.events: ChainMap[str, str] = ChainMap()
        """By id, the trigger included. Each has the `sources` of its wait, if that took events strictly in order."""
        self.waited_until: ChainMap[Window, int] = ChainMap()
        """The time up to which the waits with each window have got."""
        self.backlogs: dict[Window, deque[str]] = {}
        """The events that a scan has found in each window, and that no wait has taken yet."""
        self.earlier_waits = EarlierWaits(ChainMap())
        self.inheritance: Inheritance | None = None

    @classmethod
    def at_the_start(cls, run: RunRecord, bundled: Iterable[str] = (), inheritance: Inheritance | None = None) -> Inbox:
        """Make the inbox of a body that has taken no step: it has its input's events, and its predecessors'."""
        inbox = cls()
        inbox.events.update(dict.fromkeys([run.event] if run.event else bundled, ""))
        if inheritance:
            inbox.inheritance = inheritance
            inbox.events.update(inheritance.received)
            for after in {run.window_start, run.widest_window_start}:
                inbox.waited_until.update({(each, after): at for each, at in inheritance.waited_until.items()})
        return inbox

    def receive(self, run: RunRecord, wait: StepRecord, *, has_predicate: bool) -> None:
        """Take in a wait that has ended."""
        event = wait.event
        if not has_predicate:
            self.waited_until.maps[0][wait.sources, wait.after] = time_of(event) if event else wait.wake_at or 0
        if event:
            is_in_order = not has_predicate and _is_a_default_window(run, wait.after)
            self.events.maps[0][event] = (wait.sources or "") if is_in_order else ""

    def receive_from_child(self, invoke: StepRecord, *, has_used_its_result: bool = True) -> None:
        """Take in the events that a child took under its parent's key."""
        ids = invoke.child_kept | invoke.child_passed_up if has_used_its_result else invoke.child_kept
        self.events.update(dict.fromkeys(sorted(ids), ""))

    def keep_what_was_acted_on(self, run: RunRecord, records: list[StepRecord]) -> None:
        """Take in the records of a branch that was stopped. An event after its last effect is left for later waits."""
        last_effect = max((record.position for record in records if record.has_acted), default="")
        for record in records:
            if record.event and record.position < last_effect:
                self.receive(run, record, has_predicate=record.has_predicate)
            elif record.lends_key:
                was_used = record.status != "cancelled" and record.position < last_effect
                self.receive_from_child(record, has_used_its_result=was_used)

    def savepoint(self) -> Callable[[], None]:
        """Return a function that takes back whatever is received from now on."""
        own_events = self.events.maps[0]
        count = len(own_events)
        waited_until = dict(self.waited_until.maps[0])

        def roll_back() -> None:
            while len(own_events) > count:
                own_events.popitem()
            self.waited_until.maps[0] = waited_until
            self.backlogs.clear()

        return roll_back

    def fork(self, *, parent_goes_on: bool) -> Inbox:
        """Make the inbox of a branch, which receives events independently of the others."""
        add_layer: Callable[[Any], Any] = _over_a_copy if parent_goes_on else ChainMap.new_child
        fork = Inbox()
        fork.events = add_layer(self.events)
        fork.waited_until = add_layer(self.waited_until)
        fork.earlier_waits = EarlierWaits(add_layer(self.earlier_waits.by_channel))
        fork.inheritance = self.inheritance
        return fork

    def join(self, fork: Inbox) -> None:
        """Take in what a branch has received."""
        self.events.update(fork.events.maps[0])
        for window, until in fork.waited_until.maps[0].items():
            self.waited_until[window] = max(until, self.waited_until.get(window, 0))
        self.earlier_waits.join(fork.earlier_waits)

    def for_successor(self, run: RunRecord, woken: str) -> Inheritance:
        """Make what the run's successor must know of the events that it has received."""
        waited_until = {}
        for (sources, after), until in sorted(self.waited_until.items(), key=lambda item: item[1]):
            if sources and _is_a_default_window(run, after):
                waited_until[sources] = until  # The latest comes last, and stays.
        return Inheritance(woken, waited_until, dict(self.events))


def _is_a_default_window(run: RunRecord, after: str) -> bool:
    return after == run.window_start or after == run.widest_window_start


def _over_a_copy(layers: ChainMap[Any, Any]) -> ChainMap[Any, Any]:
    copy: dict[Any, Any] = {}
    for each in reversed(layers.maps):  # `dict(layers)` would look every key up, many times as slowly.
        copy.update(each)
    return ChainMap({}, copy)

"""The waiters of an event's channels: which have missed an event, and what an emit does about each.

A waiter is *delivered* its result in the emit's transaction if that is certainly right. Otherwise its run is *notified*
in the transaction, and the worker decides. Waiters that fit neither way are left to a fan-out run, which commits with
the event.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any, NamedTuple

from crux_cloud._store import ChannelRead, EventRecord, Role, Shape, Shapes, Store, Waiter, Write
from crux_cloud._util import SWITCHED_OFF, Safeguard, now_millis, time_of

from .causes import may_reach
from .consumers import Consumers
from .index import catch_up_quickly
from .scanning import POINTER_PAGE, digest_of_ids

_MAX_COUNTED = 1000
"""The most waiters that an emit reads in one channel, or counts in its receipt."""


class ChannelWaiters(NamedTuple):
    """One of an event's channels, and who waits there."""

    shape: Shape
    id: str
    read: ChannelRead


def read_channels(store: Store, shapes: Shapes, payload: Any, limit: int = _MAX_COUNTED) -> list[ChannelWaiters]:
    """Read the waiters of each channel that an event with this payload is in."""
    return [
        ChannelWaiters(shape, channel, store.channels.read(channel, shape.shards, limit))
        for shape, channel in shapes.channels_of(payload)
    ]


def behind(store: Store, shape: Shape, waiters: Sequence[Waiter], pointers: list[str] | None = None) -> list[Waiter]:
    """Return those of one channel's waiters that have, or may have, an event that they haven't seen.

    The channel's `pointers` are read unless the caller has them.
    """
    if not waiters:
        return []
    if pointers is None:
        earliest = min(waiter.cursor for waiter in waiters)
        read = store.channels.pointers(waiters[0].channel, shape.shards, earliest, page=POINTER_PAGE + 1)
        pointers = list(islice(read, POINTER_PAGE + 1))
        if len(pointers) > POINTER_PAGE:  # Too many to compare.
            return list(waiters)
    return [waiter for waiter in waiters if not _has_seen_exactly(waiter, pointers)]


def _has_seen_exactly(waiter: Waiter, pointers: list[str]) -> bool:
    return digest_of_ids(event_id for event_id in pointers if _in_window(waiter, event_id)) == waiter.seen


def _in_window(waiter: Waiter, event_id: str) -> bool:
    return event_id > waiter.cursor and (waiter.deadline is None or time_of(event_id) <= waiter.deadline)


class WaiterWrites:
    """What one try of an emit does about the waiters.

    `room` is how many writes the transaction has left. `writes` exceed it only if the fan-outs alone do. Waiters of
    `ended_runs` are ignored, and those of `written_runs`, whose items the transaction has already, go to a fan-out.
    """

    def __init__(
        self, store: Store, event: EventRecord, room: int, ended_runs: Collection[str], written_runs: Collection[str]
    ) -> None:
        self.writes: list[Write] = []
        self.run_of: dict[Write, str] = {}
        """The run that each write is for. A fan-out's writes aren't here."""
        self.wakes: set[Write] = set()
        """The writes whose only condition is that their run is live."""
        self.woken = 0
        self.delivered = 0
        self._store = store
        self._event = event
        self._room = room
        self._ended_runs = ended_runs
        self._written_runs = written_runs
        self._waiters_by_run: dict[str, list[Waiter]] = defaultdict(list)

    def choose(self, shapes: Shapes, channels: list[ChannelWaiters], consumers: Consumers) -> None:
        """Decide whether each waiter is delivered to, notified or left to a fan-out, and build the writes."""
        # Each channel with waiters may need the one write of a fan-out.
        self._room -= sum(1 for channel in channels if channel.read.waiters)
        matched_steps: set[tuple[str, str]] = set()
        for channel in channels:
            waiters, deliverable = self._waiters_in(shapes, channel)
            needs_fan_out = channel.read.has_more
            for waiter in waiters:
                if waiter.role != Role.UNDECIDED:
                    matched_steps.add((waiter.run, waiter.position))
                if not self._add(waiter, delivers=waiter in deliverable):
                    needs_fan_out = True
            if needs_fan_out:
                self.writes += consumers.fan_out(self._store, self._event, channel.id).writes
        for run_id, waiters in self._waiters_by_run.items():
            wake = self._store.runs.wake(run_id, [waiter.position for waiter in waiters], waiters[0].tenant)
            self.run_of[wake] = run_id
            self.wakes.add(wake)
        self.writes += self.run_of.keys()
        self.woken = min(len(matched_steps), _MAX_COUNTED)

    def _waiters_in(self, shapes: Shapes, channel: ChannelWaiters) -> tuple[list[Waiter], set[Waiter]]:
        """Return the channel's waiters that the event is for, and those among them whose result it certainly is."""
        waiters = [
            waiter
            for waiter in channel.read.waiters
            if _in_window(waiter, self._event.id) and waiter.run not in self._ended_runs
        ]
        if self._event.confinement:
            # None is delivered to. Whether one could be depends on other tenants' events, which the receipt would show.
            runs = self._store.runs.get_many(sorted({waiter.run for waiter in waiters}))
            reached = {run.id for run in runs if may_reach(self._store, self._event, run)}
            return [waiter for waiter in waiters if waiter.run in reached], set()
        candidates = [waiter for waiter in waiters if waiter.role == Role.ONLY]
        deliverable = _up_to_date(self._store, shapes, channel, candidates)
        # The event that puts a waiter in doubt may be the very one that has just disarmed it, in a racing emit.
        if doubted := [waiter for waiter in candidates if waiter not in deliverable]:
            still_armed = {waiter.item_key for waiter in self._store.channels.current(doubted)}
            disarmed = {waiter.item_key for waiter in doubted} - still_armed
            waiters = [waiter for waiter in waiters if waiter.item_key not in disarmed]
        return waiters, deliverable

    def _add(self, waiter: Waiter, *, delivers: bool) -> bool:
        """Have the transaction deliver to the waiter or notify its run. Return False if the transaction can't."""
        store = self._store
        delivery = []
        if delivers:
            delivery = [store.steps.deliver(waiter, self._event, now_millis()), store.channels.disarm(waiter)]
        cost = len(delivery)
        if waiter.run not in self._waiters_by_run:  # One write wakes a run for all its steps.
            cost += 1
        if cost > self._room or waiter.run in self._written_runs:
            return False
        self._room -= cost
        self._waiters_by_run[waiter.run].append(waiter)
        if delivers:
            self.delivered += 1
            self.run_of.update(dict.fromkeys(delivery, waiter.run))
        return True


def _up_to_date(store: Store, shapes: Shapes, channel: ChannelWaiters, waiters: list[Waiter]) -> set[Waiter]:
    """Return those of the channel's `waiters` for which no earlier event can be outstanding."""
    if not waiters:
        return set()
    shape = channel.shape
    pointers = channel.read.pointers
    earliest = min(waiter.cursor for waiter in waiters)
    may_lack_pointers = not shape.is_caught_up or earliest < shape.indexed_from
    if may_lack_pointers:
        if not catch_up_quickly(store, shapes, shape, earliest):
            return set()
        pointers = None  # They must be read again.
    if Safeguard.SEEN_CHECK in SWITCHED_OFF:
        return set(waiters)
    return set(waiters) - set(behind(store, shape, waiters, pointers))

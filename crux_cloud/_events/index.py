"""The index of events by channel: keeping it complete, and reading it.

Events that were emitted before a shape was registered have no pointers in it, but they are all in the name's log. The
*past* ones are indexed by the first scan that reaches back to them. The *recent* ones come from emits that may have
been under way during the registration, so every scan checks for them until one does so later than any emit can last.
The shape is then *caught up*.
"""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice, takewhile
from typing import Any, NamedTuple

from crux_cloud._codec import Match, Paths, channel_of, log_channel
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._store import LOG_SHARDS, ChannelRead, EventRecord, LogEntry, Shape, Shapes, Store, Waiter
from crux_cloud._util import MINUTE, SWITCHED_OFF, Safeguard, id_bound, new_token, now_millis, time_of

COMMIT_WINDOW = MINUTE
"""Longer than an emit can last, with the difference between two hosts' clocks added."""

MAX_SHAPES = 16

_INDEX_BATCH = 100
_QUICK_PAGE = 500
_QUICK_EVENTS = 25
_POINTER_PAGE = 1000
MAX_COUNTED = 1000
"""Of a channel's waiters, by one emit."""


class ExpiredError(SignalError):
    """Retention has removed the payload of an event that a wait has had in its window, and may have matched."""

    code = "event_expired"

    def __init__(self, event_id: str) -> None:
        super().__init__(
            f"Event {event_id} came in its window and may have been for it, but retention has removed it. Give the "
            "wait a since= to go without it, and retry the run. To keep such events, raise RetentionDays."
        )
        self.event_id = event_id


def register_shape(store: Store, name: str, paths: Paths) -> tuple[Shapes, Shape]:
    budget = store.budget()
    while True:
        shapes = store.channels.shapes(name)
        if shape := shapes.find(paths):
            return shapes, shape
        if paths and sum(bool(known.paths) for known in shapes.all) >= MAX_SHAPES:
            raise ConfigError(
                f"Waits on {name!r} already match on {MAX_SHAPES} different sets of fields, which is the limit. "
                "Match on one of those sets, or retire an unused one with `crux doctor`.",
                code="too_many_shapes",
            )
        store.catalog.note("events", [name])  # From here on its emits don't.
        now = now_millis()
        shape = Shape(paths, new_token()[:8], now, indexed_from=id_bound(now - COMMIT_WINDOW))
        if not paths:
            shape = replace(shape, shards=LOG_SHARDS, is_caught_up=True, indexed_from="")  # Every event is in the log.
        if stored := store.channels.replace_shapes(shapes, [*shapes.all, shape]):
            return stored, shape
        budget.wait("the shapes kept changing")


def catch_up(store: Store, shapes: Shapes, shape: Shape, after: str) -> bool:
    """Give every event later than `after` its pointer in `shape`. Read the pointers only after this.

    Returns False if there was much to do, or anything else that is for a worker.
    """
    try:
        return _catch_up(store, shapes, shape, after, None)
    except ExpiredError:
        return False


def _catch_up(store: Store, shapes: Shapes, shape: Shape, after: str, should_stop: Callable[[], bool] | None) -> bool:
    """It goes back no further than an expired event, whose channel nobody can tell."""
    if not shape.is_caught_up:
        recent, quiet_from = id_bound(shape.registered_at - COMMIT_WINDOW), shape.registered_at + COMMIT_WINDOW
        is_last_check = now_millis() > quiet_from
        start = recent if is_last_check else max(after, recent)
        if _index_range(store, shapes, shape, start, id_bound(quiet_from), should_stop) != start:
            return False
        if is_last_check:
            _amend(store, shapes.name, shape, lambda known: replace(known, is_caught_up=True))
    if after >= shape.indexed_from:
        return True
    reached = _index_range(store, shapes, shape, after, shape.indexed_from, should_stop)
    _amend(store, shapes.name, shape, lambda known: replace(known, indexed_from=min(known.indexed_from, reached)))
    return reached == after


def _index_range(
    store: Store, shapes: Shapes, shape: Shape, after: str, before: str, should_stop: Callable[[], bool] | None
) -> str:
    """Work back from `before`, and return how far it got."""
    unindexed = partial(store.channels.unindexed, log_channel(shapes.name), shapes.log_shards, shape, after, before)
    batch: list[LogEntry] = []
    if should_stop is None:  # The caller is an emit or a sweep, which has no time for more than a little.
        for entry in unindexed(page=_QUICK_PAGE):
            if entry is None or len(batch) == _QUICK_EVENTS:  # More than a page to read, or too many to index.
                return before
            batch.append(entry)
    else:
        for entry in filter(None, unindexed()):
            batch.append(entry)
            if len(batch) == _INDEX_BATCH:
                _index_logged(store, shape, batch)
                if should_stop():
                    return entry.event_id
                batch = []
    _index_logged(store, shape, batch)
    return after


def index_events(store: Store, shape: Shape, events: Iterable[EventRecord]) -> None:
    channels = ((event.id, channel_of(event.name, shape.paths, store.events.payload(event))) for event in events)
    store.write_many(store.channels.point(channel, shape.shards, id_) for id_, channel in channels if channel)


def _index_logged(store: Store, shape: Shape, entries: list[LogEntry]) -> None:
    ids, reader = [entry.event_id for entry in entries], object()
    found = (store.events.find(id_, ids[at + 1 :], reader) for at, id_ in enumerate(ids))
    events = [event for event in takewhile(bool, found) if event]
    index_events(store, shape, (event for event in events if not event.is_erased))
    # Marks come second, so whoever sees a mark will find the pointer.
    store.write_many(store.channels.mark_indexed(entry, shape) for entry in entries[: len(events)])
    if len(events) < len(ids):
        raise ExpiredError(ids[len(events)])


def _amend(store: Store, name: str, shape: Shape, change: Callable[[Shape], Shape]) -> None:
    """Losing a race here costs the next scan a read of the log, and nothing else."""
    shapes = store.channels.shapes(name)
    amended = tuple(change(known) if known.id == shape.id else known for known in shapes.all)
    if amended != shapes.all:
        store.channels.replace_shapes(shapes, amended)


class Channel(NamedTuple):
    """All that it takes to read one. It has none of the values that were matched."""

    name: str
    paths: Paths
    id: str

    @classmethod
    def of(cls, name: str, match: Match) -> Channel:
        return cls(name, match.paths, match.channel(name))


class Scan(NamedTuple):
    cursor: str
    """It trails the present, because an event can commit after one with a later id."""
    events: Sequence[str] = ()
    """Oldest first. No producer has an earlier event that is missing from them."""
    seen: dict[str, str] | None = None
    """Each channel's digest, if the scan found nothing and read to the end."""

    @property
    def is_complete(self) -> bool:
        return self.seen is not None


def window_end(deadline: int | None) -> str | None:
    return None if deadline is None else id_bound(deadline + 1)


def scan(
    store: Store,
    channels: Sequence[Channel],
    after: str,
    deadline: int | None,
    passed_over: Callable[[str], bool],
    should_stop: Callable[[], bool],
    *,
    owed_after: str,
    will_be_checked: bool = False,
) -> Scan:
    """No read is a snapshot: it can miss an event and yet find the same producer's next one, in another
    shard, source or page. So an event counts only once a second read shows nothing new before it.

    `will_be_checked` says that finding nothing only leads to a new waiter, which reconciling will check. It raises
    `ExpiredError` if it can't tell whether an event later than `owed_after` matched.
    """
    cursor = max(after, id_bound(now_millis() - COMMIT_WINDOW))
    known: set[str] = set()
    while True:
        passed: dict[str, list[str]] = {}
        reads = []
        for name, paths, channel in channels:
            # Every emit of a name reads its shapes, so that item is the first to be full. Outdated ones can only hide
            # an event, which is harmless as long as the cursor stays where it is.
            may_be_outdated = will_be_checked and cursor == after and not known
            remembered = _remembered_shape(store, name, paths) if may_be_outdated else None
            shapes, shape = remembered or register_shape(store, name, paths)
            try:
                if not _catch_up(store, shapes, shape, after, should_stop):
                    return Scan(after)
            except ExpiredError as expired:
                if expired.event_id > owed_after:
                    raise
            pointers = store.channels.pointers(channel, shape.shards, after, window_end(deadline), page=_POINTER_PAGE)
            reads.append(_unpassed(pointers, passed_over, cursor, passed.setdefault(channel, [])))
        found = [id_ for id_, _ in islice(groupby(heapq.merge(*reads)), _POINTER_PAGE)]
        if not found:
            return Scan(cursor, seen={channel: _digest(ids) for channel, ids in passed.items()})
        if confirmed := list(takewhile(known.__contains__, found)):
            return Scan(after, confirmed)
        known.update(found)


def _remembered_shape(store: Store, name: str, paths: Paths) -> tuple[Shapes, Shape] | None:
    shapes = store.channels.shapes_if_read_since(name, now_millis() - COMMIT_WINDOW)
    shape = shapes.find(paths) if shapes else None
    return (shapes, shape) if shapes and shape and shape.is_caught_up else None


def _unpassed(
    pointers: Iterable[str], passed_over: Callable[[str], bool], cursor: str, passed: list[str]
) -> Iterator[str]:
    for event_id in pointers:
        if not passed_over(event_id):
            yield event_id
        elif event_id > cursor:
            passed.append(event_id)


def _digest(event_ids: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(set(event_ids))).encode()).hexdigest()[:16]


class ChannelWaiters(NamedTuple):
    """One of an event's channels, and who waits there."""

    shape: Shape
    id: str
    read: ChannelRead


def read_channels(store: Store, shapes: Shapes, payload: Any, limit: int = MAX_COUNTED) -> list[ChannelWaiters]:
    return [
        ChannelWaiters(shape, channel, store.channels.read(channel, shape.shards, limit))
        for shape, channel in shapes.channels_of(payload)
    ]


def up_to_date(store: Store, shapes: Shapes, channel: ChannelWaiters, waiters: list[Waiter]) -> set[Waiter]:
    """Those of its waiters for which no earlier event can be outstanding."""
    if not waiters:
        return set()
    shape, pointers = channel.shape, channel.read.pointers
    earliest = min(waiter.cursor for waiter in waiters)
    may_lack_pointers = not shape.is_caught_up or earliest < shape.indexed_from
    if may_lack_pointers:
        if not catch_up(store, shapes, shape, earliest):
            return set()
        pointers = None
    if Safeguard.SEEN_CHECK in SWITCHED_OFF:
        return set(waiters)
    return set(waiters) - set(behind(store, shape, waiters, pointers))


def behind(store: Store, shape: Shape, waiters: Sequence[Waiter], pointers: list[str] | None = None) -> list[Waiter]:
    """Those of one channel's waiters that have, or may have, an event to look at."""
    if not waiters:
        return []
    if pointers is None:
        earliest = min(waiter.cursor for waiter in waiters)
        read = store.channels.pointers(waiters[0].channel, shape.shards, earliest, page=_POINTER_PAGE + 1)
        pointers = list(islice(read, _POINTER_PAGE + 1))
        if len(pointers) > _POINTER_PAGE:
            return list(waiters)
    return [waiter for waiter in waiters if _digest(id_ for id_ in pointers if in_window(waiter, id_)) != waiter.seen]


def in_window(waiter: Waiter, event_id: str) -> bool:
    return event_id > waiter.cursor and (waiter.deadline is None or time_of(event_id) <= waiter.deadline)

"""Registering a shape, and indexing the events that were emitted without it.

Those are all in the name's log. The *past* ones are indexed by the first look that reaches back to them. The
*recent* ones come from emits that may have been under way during the registration, so every look checks for them
until one does so later than any emit can last. That *seals* the shape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from crux_cloud.store import LOG_SHARDS, EventRecord, LogEntry, Shape, Shapes, Store
from crux_cloud.values import _clock
from crux_cloud.values._durations import MINUTE
from crux_cloud.values._errors import ConfigError
from crux_cloud.values._matching import Paths, channel_of, log_channel

SETTLING = MINUTE
"""Longer than an emit can last, with the difference between two hosts' clocks added."""

MAX_SHAPES = 16

_BATCH = 100
_QUICK_PAGE = 500
_QUICK_EVENTS = 25


def register(store: Store, name: str, paths: Paths) -> tuple[Shapes, Shape]:
    patience = store.table.patience()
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
        now = _clock.now()
        shape = Shape(paths, _clock.token()[:8], now, indexed_from=_clock.bound(now - SETTLING))
        if not paths:
            shape = replace(shape, shards=LOG_SHARDS, sealed=True, indexed_from="")  # Every event is in the log.
        if stored := store.channels.replace_shapes(shapes, [*shapes.all, shape]):
            return stored, shape
        patience.wait("the shapes kept changing")


def is_complete(shape: Shape, after: str) -> bool:
    return shape.sealed and after >= shape.indexed_from


def catch_up(
    store: Store, shapes: Shapes, shape: Shape, after: str, should_stop: Callable[[], bool] | None = None
) -> bool:
    """Give every event later than `after` its pointer in `shape`. Read the pointers only after this.

    Returns False if it gave up: when `should_stop` said so or, without that, when there was much to do.
    """
    if not shape.sealed:
        recent, settled_at = _clock.bound(shape.registered_at - SETTLING), shape.registered_at + SETTLING
        sealing = _clock.now() > settled_at
        start = recent if sealing else max(after, recent)
        if _index_range(store, shapes, shape, start, _clock.bound(settled_at), should_stop) != start:
            return False
        if sealing:
            _amend(store, shapes.name, shape, lambda known: replace(known, sealed=True))
    if after >= shape.indexed_from:
        return True
    reached = _index_range(store, shapes, shape, after, shape.indexed_from, should_stop)
    _amend(store, shapes.name, shape, lambda known: replace(known, indexed_from=min(known.indexed_from, reached)))
    return reached == after


def _index_range(
    store: Store, shapes: Shapes, shape: Shape, after: str, before: str, should_stop: Callable[[], bool] | None
) -> str:
    """Work back from `before`, and return how far it got."""
    page = None if should_stop else _QUICK_PAGE
    batch: list[LogEntry] = []
    for entry in store.channels.unindexed(log_channel(shapes.name), shapes.log_shards, shape, after, before, page=page):
        if should_stop is None and (entry is None or len(batch) == _QUICK_EVENTS):
            return before
        if entry:
            batch.append(entry)
        if should_stop and len(batch) == _BATCH:
            _index_logged(store, shape, batch)
            if should_stop():
                return batch[-1].event_id
            batch = []
    _index_logged(store, shape, batch)
    return after


def index(store: Store, shape: Shape, events: Iterable[EventRecord]) -> None:
    channels = ((event.id, channel_of(event.name, shape.paths, store.events.payload(event))) for event in events)
    store.table.write_many(store.channels.point(channel, shape.shards, id_) for id_, channel in channels if channel)


def _index_logged(store: Store, shape: Shape, entries: list[LogEntry]) -> None:
    ids = [entry.event_id for entry in entries]
    index(store, shape, filter(None, (store.events.find(id_, ids[at + 1 :]) for at, id_ in enumerate(ids))))
    # Marks come second, so whoever sees a mark will find the pointer.
    store.table.write_many(store.channels.mark_indexed(entry, shape) for entry in entries)


def _amend(store: Store, name: str, shape: Shape, change: Callable[[Shape], Shape]) -> None:
    """Losing a race here costs the next look a read of the log, and nothing else."""
    shapes = store.channels.shapes(name)
    amended = tuple(change(known) if known.id == shape.id else known for known in shapes.all)
    if amended != shapes.all:
        store.channels.replace_shapes(shapes, amended)

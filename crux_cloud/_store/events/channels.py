"""Shapes, and the channels in which pointers to events meet waiters.

A channel has one partition a shard. Pointers sort by event id under `p#`; waiters live in shard 0 under `w#`.
The channel of the empty shape is the name's *log*, where each pointer lists the shapes it is indexed in.
"""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, ClassVar, NamedTuple

from crux_cloud._codec import Paths, channel_of
from crux_cloud._store.dynamodb import (
    EXISTS,
    IS_NEW,
    Item,
    ItemKey,
    Record,
    Table,
    Write,
    check_format,
    delete,
    from_attribute,
    from_stored,
    new_item,
    put,
    shard_of,
    stored_as,
    to_stored,
    update,
)
from crux_cloud._util import Cache, merged, now_millis

LOG_SHARDS = 4
_NO_END = "g"  # Sorts above every id.
_GLANCE = 24  # Pointers or waiters that fit in about one read unit.


@dataclass(frozen=True)
class Shape:
    """The field paths that some wait has matched on, and how far the name's events are indexed by them."""

    paths: Paths = stored_as("paths")
    id: str = stored_as("id")
    registered_at: int = stored_as("registered_at")
    indexed_from: str = stored_as("indexed_from")
    """Events with earlier ids may lack their pointers."""
    is_caught_up: bool = stored_as("sealed", absent=False)
    """Until it is, so may those that were being emitted while it was registered."""
    shards: int = stored_as("shards", absent=1)


@dataclass(frozen=True)
class Shapes:
    """The shapes that waits have used on one name."""

    name: str
    all: tuple[Shape, ...] = ()
    revision: int = 0

    def find(self, paths: Paths) -> Shape | None:
        return next((shape for shape in self.all if shape.paths == paths), None)

    def channels_of(self, payload: Any) -> list[tuple[Shape, str]]:
        """The payload's channel in each shape whose fields it has."""
        return [(shape, channel) for shape in self.all if (channel := channel_of(self.name, shape.paths, payload))]

    @property
    def log_shards(self) -> int:
        log = self.find(())
        return log.shards if log else LOG_SHARDS


class Role:
    """What an event in a waiter's channel means for its wait."""

    ONLY = "only"
    """The wait has no other channel and no predicate, so the event ends it."""
    ONE_OF_SEVERAL = "several"
    """Another of its channels may have an older event."""
    UNDECIDED = "candidate"
    """A worker must judge the event, by a predicate or as a `cancel_on`."""


class Waiter(Record):
    """One step, waiting on one channel."""

    kind: ClassVar[str] = "waiter"

    channel: str = stored_as("channel")
    run: str = stored_as("run")
    position: str = stored_as("position")
    name: str = stored_as("name", absent="")
    shape: str = stored_as("shape", absent="")
    revision: int = stored_as("revision", absent=0)
    """That of the step record which was written with it."""
    cursor: str = stored_as("cursor", absent="")
    seen: str = stored_as("seen", absent="")
    """A digest of the pointers after the cursor, when the worker scanned."""
    armed: str = stored_as("armed", absent="")
    deadline: int | None = stored_as("deadline", absent=None)
    role: str = stored_as("role", absent="only")
    """One of `Role`."""

    @property
    def item_key(self) -> ItemKey:
        return (_partition(self.channel, 0), f"w#{self.run}#{self.position}")


class LogEntry(NamedTuple):
    event_id: str
    item: Item


class ChannelRead(NamedTuple):
    waiters: list[Waiter]
    has_more: bool
    pointers: list[str] | None
    """Ascending, and back to the earliest cursor. None if the one read didn't reach that far."""


def _partition(channel: str, shard: int) -> str:
    return f"channel#{channel}#{shard}"


def _event_id(pointer: Item) -> str:
    return str(pointer["sk"]["S"][2:])


class Channels:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._last_read: Cache[tuple[int, Shapes]] = Cache(1000)

    def shapes_if_read_since(self, name: str, since: int) -> Shapes | None:
        """As this process last read them, which costs no request."""
        read_at, shapes = self._last_read.get(name) or (0, None)
        return shapes if read_at >= since else None

    def shapes(self, name: str) -> Shapes:
        now, shapes = now_millis(), self._read_shapes(name)
        self._last_read.put(name, (now, shapes), 1)
        return shapes

    def _read_shapes(self, name: str) -> Shapes:
        item = self._table.get((f"shapes#{name}", "shapes"))
        if item is None:
            return Shapes(name)
        check_format(item)
        stored = json.loads(item["shapes"]["S"])
        shapes = (from_stored(Shape, shape | {"paths": tuple(map(tuple, shape["paths"]))}) for shape in stored)
        return Shapes(name, tuple(shapes), int(item["revision"]["N"]))

    def replace_shapes(self, old: Shapes, shapes: Iterable[Shape]) -> Shapes | None:
        """Store `shapes` in place of `old`. None if they have changed since they were read."""
        new = Shapes(old.name, tuple(shapes), old.revision + 1)
        text = json.dumps([to_stored(shape) for shape in new.all], separators=(",", ":"))
        item = new_item("shapes", (f"shapes#{old.name}", "shapes"), shapes=text, revision=new.revision)
        write = put(item, "#revision = :read" if old.revision else IS_NEW, read=old.revision)
        return new if self._table.commit_if(write) else None

    def point(self, channel: str, shards: int, event_id: str, shapes: frozenset[str] = frozenset()) -> Write:
        key = (_partition(channel, shard_of(event_id, shards)), f"p#{event_id}")
        return put(new_item("pointer", key, shapes=shapes))

    def unpoint(self, channel: str, shards: int, event_id: str, fewest: int = 1) -> list[Write]:
        """From each shard that it may have gone to, under this shard count or a smaller one."""
        candidates = sorted({shard_of(event_id, count) for count in range(fewest, shards + 1)})
        return [delete((_partition(channel, shard), f"p#{event_id}")) for shard in candidates]

    def pointers(
        self,
        channel: str,
        shards: int,
        after: str = "",
        before: str | None = None,
        *,
        descending: bool = False,
        page: int | None = None,
        lacking: str | None = None,
    ) -> Iterator[str]:
        """Event ids strictly between `after` and `before`, read as they are needed. A log's may be `lacking` a mark."""
        reads = [
            (_event_id(item) for items, _ in pages for item in items)
            for pages in self._read_shards(
                channel, shards, after, before, descending=descending, page=page, lacking=lacking
            )
        ]
        # After a change of shard count, a pointer that was written again can stand in two shards.
        return (event_id for event_id, _ in groupby(merged(reads, reverse=descending)))

    def unindexed(
        self, log: str, shards: int, shape: Shape, after: str, before: str, *, page: int | None = None
    ) -> Iterator[LogEntry | None]:
        """The log's entries that aren't indexed in `shape`, newest first. None marks each further page."""

        def entries(pages: Iterator[tuple[list[Item], bool]]) -> Iterator[tuple[str, LogEntry | None]]:
            for items, has_more in pages:
                yield from ((_event_id(item), LogEntry(_event_id(item), item)) for item in items)
                if has_more:
                    yield _NO_END, None

        reads = self._read_shards(log, shards, after, before, descending=True, page=page, lacking=shape.id)
        pairs = heapq.merge(*map(entries, reads), key=lambda pair: pair[0], reverse=True)
        return (entry for _, entry in pairs)

    def mark_indexed(self, entry: LogEntry, shape: Shape) -> Write:
        """Racing another shape's mark can drop one of them, which only has that event indexed again."""
        marks = from_attribute(entry.item["shapes"]) if "shapes" in entry.item else frozenset()
        return put({**entry.item, "shapes": {"SS": sorted(marks | {shape.id})}})

    def mark(self, log: str, shards: int, event_id: str, marks: set[str]) -> list[Write]:
        """One for each shard that it may be in. The others are refused."""
        keys = (write.item_key for write in self.unpoint(log, shards, event_id, LOG_SHARDS))
        return [update(key, "ADD #shapes :marks", EXISTS, marks=marks) for key in keys if key]

    def _read_shards(
        self,
        channel: str,
        shards: int,
        after: str,
        before: str | None,
        *,
        descending: bool,
        page: int | None,
        lacking: str | None = None,
    ) -> list[Iterator[tuple[list[Item], bool]]]:
        # BETWEEN is inclusive. "!" sorts below every digit, so it excludes `after` and nothing else.
        low, high = f"p#{after}!", f"p#{before or _NO_END}"
        if low > high:
            return []
        return [
            self._table.pages(
                "#pk = :partition AND #sk BETWEEN :low AND :high",
                where=lacking and "NOT contains(#shapes, :shape)",
                descending=descending,
                page=page,
                partition=_partition(channel, shard),
                low=low,
                high=high,
                shape=lacking,
            )
            for shard in range(shards)
        ]

    def read(self, channel: str, shards: int, limit: int) -> ChannelRead:
        """A channel's waiters. Usually the same request brings the pointers that they must be checked by."""
        pages = self._table.pages("#pk = :partition", descending=True, page=_GLANCE, partition=_partition(channel, 0))
        items, has_more = next(pages)
        waiters = [Waiter.from_item(item) for item in items if item["kind"]["S"] == Waiter.kind]
        pointers = [_event_id(item) for item in reversed(items[len(waiters) :])]
        has_many_waiters = has_more and not pointers
        if has_many_waiters:
            waiters = list(islice(self.waiters(channel, page=limit + 1), limit + 1))
            return ChannelRead(waiters[:limit], len(waiters) > limit, None)
        reaches_back = not has_more or all(pointers[0] <= waiter.cursor for waiter in waiters)
        has_all_pointers = shards == 1 and reaches_back
        return ChannelRead(waiters[::-1], False, pointers if has_all_pointers else None)

    def waiters(self, channel: str, after: Sequence[str] = (), page: int | None = None) -> Iterator[Waiter]:
        """In order of run and position, from after the pair given."""
        items = self._table.query(
            "#pk = :partition AND #sk > :after",
            page=page,
            partition=_partition(channel, 0),
            after="w#" + "#".join(after),
        )
        return map(Waiter.from_item, items)

    def current(self, waiters: Iterable[Waiter]) -> Iterator[Waiter]:
        """Those that are still armed, as they now stand."""
        return self._table.load_many(Waiter, (waiter.item_key for waiter in waiters))

    def arm(self, waiter: Waiter) -> Write:
        return put(waiter.to_item())

    def disarm(self, waiter: Waiter) -> Write:
        return delete(waiter.item_key)

"""Shapes, which are the sets of fields that waits match on, and the item that lists those of one event name."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from crux_cloud._codec import Paths, channel_of
from crux_cloud._store.dynamodb import (
    IS_NEW,
    ItemKey,
    Table,
    check_format,
    from_stored,
    new_item,
    put,
    stored_as,
    to_stored,
)
from crux_cloud._util import MINUTE, SECOND, Cache, current_clock, new_id, now_millis, time_of

LOG_SHARDS = 4

_CACHED_FOR = SECOND
_WAIT_FOR_CACHES = _CACHED_FOR + 100
_CHANGE_FOLLOWS_WITHIN = 15 * SECOND
_EMITS_KNOW_WITHIN = 3 * MINUTE  # The change takes up to a minute to apply, and so does an emit that crossed it.
_ANNOUNCEMENT_LASTS = 2 * MINUTE
"""By then its change has been applied or never will be, and whoever announced it may have died."""


@dataclass(frozen=True)
class Shape:
    """The field paths that some wait has matched on, and how far the name's events are indexed by them."""

    paths: Paths = stored_as("paths")
    id: str = stored_as("id")
    registered_at: int = stored_as("registered_at")
    indexed_from: str = stored_as("indexed_from")
    """Events with earlier ids may lack their pointers."""
    is_caught_up: bool = stored_as("sealed", absent=False)
    """Until the shape is caught up, events that were being emitted while it was registered may lack pointers too."""
    shards: int = stored_as("shards", absent=1)
    earlier_shards: tuple[int, ...] | None = stored_as("earlier_shards", absent=None)
    """These are all the counts that it has had before. If they aren't known, it may have had any."""
    grown_at: int | None = stored_as("grown_at", absent=None)

    def grown_to(self, shards: int) -> Shape:
        if shards <= self.shards:
            return self
        return replace(self, shards=shards, earlier_shards=tuple(self.shard_counts), grown_at=now_millis())

    @property
    def shard_counts(self) -> Sequence[int]:
        """Return each count by which a pointer may have been given its shard."""
        if self.earlier_shards is None:
            return range(1 if self.paths else LOG_SHARDS, self.shards + 1)
        return [*self.earlier_shards, self.shards]


class Shapes(NamedTuple):
    """The shapes that waits have used on one name."""

    name: str
    all: tuple[Shape, ...] = ()
    revision: int = 0
    announced: str | None = None
    """Someone said at this stamp that they would change the shapes, and nobody has done so since."""

    @property
    def is_about_to_change(self) -> bool:
        return self.announced is not None and now_millis() < time_of(self.announced) + _ANNOUNCEMENT_LASTS

    @property
    def may_change(self) -> bool:
        """Say whether a change that is sent now will be applied while its announcement lasts."""
        return self.announced is not None and now_millis() < time_of(self.announced) + _CHANGE_FOLLOWS_WITHIN

    def find(self, paths: Paths) -> Shape | None:
        return next((shape for shape in self.all if shape.paths == paths), None)

    def channels_of(self, payload: Any) -> list[tuple[Shape, str]]:
        """Return the payload's channel in each shape whose fields it has."""
        channels = ((shape, channel_of(self.name, shape.paths, payload)) for shape in self.all)
        return [(shape, channel) for shape, channel in channels if channel]

    @property
    def log_shards(self) -> int:
        log = self.find(())
        return log.shards if log else LOG_SHARDS

    def log_shard_counts(self, event_id: str) -> Sequence[int]:
        """Return each count by which the event may have been given its shard of the log."""
        log = self.find(())
        if log is None:
            return [LOG_SHARDS]
        is_since_growth = log.grown_at is not None and time_of(event_id) > log.grown_at + _EMITS_KNOW_WITHIN
        return [log.shards] if is_since_growth else log.shard_counts


def shapes_key(name: str) -> ItemKey:
    return (f"shapes#{name}", "shapes")


@lru_cache(maxsize=256)  # Every emit reads its name's shapes, which seldom change.
def _parse_shapes(text: str) -> tuple[Shape, ...]:
    return tuple(map(_shape_from, json.loads(text)))


def _shape_from(stored: dict[str, Any]) -> Shape:
    paths = tuple(tuple(path) for path in stored["paths"])
    earlier_shards = tuple(stored.get("earlier_shards") or ()) or None
    return from_stored(Shape, stored | {"paths": paths, "earlier_shards": earlier_shards})


class ShapeItems:
    """Reads and changes the shapes of each name.

    A busy name's item can't serve every emit, so a process caches it for a second. No emit is misled by that, because
    whoever changes the shapes announces it in the item, which is then not cached, and waits for the caches to expire.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._last_read: Cache[tuple[int, Shapes]] = Cache(1000)

    def shapes(self, name: str) -> Shapes:
        began_at = current_clock().local()
        shapes = self._read_shapes(name)
        self._last_read.put(name, (began_at, shapes), 1)
        return shapes

    def cached_shapes(self, name: str) -> Shapes:
        """Return the shapes as they stand, mostly without a request. They may understate how far indexing has got."""
        shapes = self.shapes_if_read_within(name, _CACHED_FOR)
        if shapes and not shapes.is_about_to_change and current_clock().runs_by_itself:
            return shapes
        return self.shapes(name)

    def shapes_if_read_within(self, name: str, millis: int) -> Shapes | None:
        """Return the shapes as this process last read them, if that is no longer ago. This costs no request."""
        read_at, shapes = self._last_read.get(name) or (0, None)
        return shapes if 0 <= current_clock().local() - read_at <= millis else None

    def _read_shapes(self, name: str) -> Shapes:
        item = self._table.get(shapes_key(name))
        if item is None:
            return Shapes(name)
        check_format(item)
        announced = item["announced"]["S"] if "announced" in item else None
        return Shapes(name, _parse_shapes(item["shapes"]["S"]), int(item["revision"]["N"]), announced)

    def change_shapes(self, name: str, change: Callable[[Shapes], Iterable[Shape]]) -> Shapes:
        """Add a shape, remove one or give one more shards, and return the result. It takes a little over a second.

        `change` gets the shapes as they stand, perhaps several times, and returns those that are to be stored.
        """
        budget = self._table.budget()
        awaited = None
        shapes = self.shapes(name)
        while (changed := tuple(change(shapes))) != shapes.all:
            if not shapes.may_change:
                stored = self._replace(shapes, shapes.all, new_id())
            elif shapes.announced == awaited:
                stored = self._replace(shapes, changed, None)
                if stored:
                    return stored
            else:
                awaited = shapes.announced
                current_clock().pause(_WAIT_FOR_CACHES / SECOND)
                revision = shapes.revision
                shapes = self.shapes(name)
                if shapes.revision != revision:  # Others have been changing them, and time spent on that isn't lost.
                    budget = self._table.budget()
                continue
            if stored is None:
                budget.wait("the shapes kept changing")
            shapes = stored or self.shapes(name)
        return shapes

    def note_progress(self, old: Shapes, shapes: Iterable[Shape]) -> None:
        """Store how far the shapes are indexed, unless they have changed since `old` was read."""
        self._replace(old, shapes, old.announced)

    def _replace(self, old: Shapes, shapes: Iterable[Shape], announced: str | None) -> Shapes | None:
        """Store `shapes` instead of `old`, and return them. Return None if they have changed since `old` was read."""
        new = Shapes(old.name, tuple(shapes), old.revision + 1, announced)
        text = json.dumps([to_stored(shape) for shape in new.all], separators=(",", ":"))
        item = new_item("shapes", shapes_key(old.name), shapes=text, revision=new.revision, announced=announced)
        is_unchanged = "#revision = :read" if old.revision else IS_NEW
        return new if self._table.commit_if(put(item, is_unchanged, read=old.revision)) else None

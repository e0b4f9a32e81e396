"""Shapes, which are the sets of fields that waits match on, and the item that lists those of one event name."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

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
from crux_cloud._util import Cache, now_millis

LOG_SHARDS = 4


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


@dataclass(frozen=True)
class Shapes:
    """The shapes that waits have used on one name."""

    name: str
    all: tuple[Shape, ...] = ()
    revision: int = 0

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


def shapes_key(name: str) -> ItemKey:
    return (f"shapes#{name}", "shapes")


@lru_cache(maxsize=256)  # Every emit reads its name's shapes, which seldom change.
def _parse_shapes(text: str) -> tuple[Shape, ...]:
    return tuple(map(_shape_from, json.loads(text)))


def _shape_from(stored: dict[str, Any]) -> Shape:
    paths = tuple(tuple(path) for path in stored["paths"])
    return from_stored(Shape, stored | {"paths": paths})


class ShapeItems:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._last_read: Cache[tuple[int, Shapes]] = Cache(1000)

    def shapes_if_read_since(self, name: str, since: int) -> Shapes | None:
        """Return the shapes as this process last read them, if it did so since that time. This costs no request."""
        read_at, shapes = self._last_read.get(name) or (0, None)
        return shapes if read_at >= since else None

    def shapes(self, name: str) -> Shapes:
        now = now_millis()
        shapes = self._read_shapes(name)
        self._last_read.put(name, (now, shapes), 1)
        return shapes

    def _read_shapes(self, name: str) -> Shapes:
        item = self._table.get(shapes_key(name))
        if item is None:
            return Shapes(name)
        check_format(item)
        return Shapes(name, _parse_shapes(item["shapes"]["S"]), int(item["revision"]["N"]))

    def replace_shapes(self, old: Shapes, shapes: Iterable[Shape]) -> Shapes | None:
        """Store `shapes` instead of `old`, and return them. Return None if they have changed since `old` was read."""
        new = Shapes(old.name, tuple(shapes), old.revision + 1)
        text = json.dumps([to_stored(shape) for shape in new.all], separators=(",", ":"))
        item = new_item("shapes", shapes_key(old.name), shapes=text, revision=new.revision)
        is_unchanged = "#revision = :read" if old.revision else IS_NEW
        return new if self._table.commit_if(put(item, is_unchanged, read=old.revision)) else None

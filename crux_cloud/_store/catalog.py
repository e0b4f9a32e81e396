"""Lists of the names in use, so that nothing ever has to scan for them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from crux_cloud._codec import compact_json
from crux_cloud._util import Cache

from .dynamodb import Table, new_item, put

_MANIFEST = ("catalog#app", "manifest")
_MANIFEST_BYTES = 300_000

Topic = Literal["workflows", "events", "lines", "states", "shards", "scheduled", "untagged", "confining"]
"""These are stored names. "lines" lists wait queues, "states" machines' states, "shards" indexes' sizes,
"scheduled" the workflows that have had a schedule, "untagged" those that had no `tags=` for its input, and "confining"
the names of the tags to which API keys have been confined."""


class Catalog:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._noted: Cache[bool] = Cache(10_000)

    def note(self, topic: Topic, names: Iterable[str]) -> None:
        """Add names to a topic's list. Each process writes a name only once."""
        new = sorted({name for name in names if not self._noted.get(f"{topic}#{name}")})
        self._table.write_many(put(new_item("name", (f"catalog#{topic}", name))) for name in new)
        for name in new:
            self._noted.put(f"{topic}#{name}", True, 1)

    def names(self, topic: Topic, after: str = "") -> Iterator[str]:
        condition = "#pk = :partition AND #sk > :after" if after else "#pk = :partition"
        for item in self._table.query(condition, partition=f"catalog#{topic}", after=after):
            yield item["sk"]["S"]

    def pairs(self, topic: Topic) -> Iterator[tuple[str, str]]:
        """Yield each of a topic's names, split at its first slash."""
        for name in self.names(topic):
            first, _, second = name.partition("/")
            yield first, second

    def manifest(self) -> dict[str, Any] | None:
        item = self._table.get(_MANIFEST)
        return json.loads(item["manifest"]["S"]) if item else None

    def publish(self, manifest: dict[str, Any], published: dict[str, Any] | None) -> None:
        """Store the manifest, unless it is the same as the one that is `published` already."""
        if len(compact_json(manifest).encode()) > _MANIFEST_BYTES:
            manifest = _without_schemas(manifest)  # Schemas only prefill a form, so they can go.
        if published != manifest:
            self._table.commit(put(new_item("manifest", _MANIFEST, manifest=compact_json(manifest))))


def _without_schemas(manifest: dict[str, Any]) -> dict[str, Any]:
    starts = {name: start | {"input": None} for name, start in manifest["starts"].items()}
    return manifest | {"signals": {name: {} for name in manifest["signals"]}, "starts": starts}

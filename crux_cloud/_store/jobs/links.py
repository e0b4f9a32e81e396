"""Links, which lead from a run or an event to what came of it.

Other items name only their causes. So that an erasure by tag needn't read the table, a tagged run, its triggering event
and all that comes of them are *linked*: each gets a link for any consequence that neither a journal nor an id reveals.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from crux_cloud._store.dynamodb import ItemKey, Record, Table, Write, delete, put, stored_as


class Link(Record):
    """A note that the target came of the source."""

    kind: ClassVar[str] = "link"

    source: str = stored_as("source")
    target: str = stored_as("target")
    """This is the id of an event or a run, or a machine's name and an instance's id with a slash between."""
    is_to_a_bundle: bool = stored_as("bundle", absent=False)

    @property
    def item_key(self) -> ItemKey:
        return (_partition(self.source), self.target)


def _partition(source: str) -> str:
    return f"links#{source}"


class Links:
    def __init__(self, table: Table) -> None:
        self._table = table

    def add(self, source: str, target: str, *, is_to_a_bundle: bool = False) -> Write:
        return put(Link(source, target, is_to_a_bundle).to_item())

    def remove_one(self, source: str, target: str) -> Write:
        return delete(Link(source, target).item_key)

    def read(self, source: str) -> Iterator[Link]:
        return map(Link.from_item, self._table.query("#pk = :partition", partition=_partition(source)))

    def remove(self, source: str) -> None:
        self._table.delete_partition(_partition(source))

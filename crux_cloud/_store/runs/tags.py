"""The index that finds runs by their tags. Its entries commit with their run, so it never lags."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

from crux_cloud._codec import digest
from crux_cloud._store.dynamodb import ItemKey, Table, Write, delete, new_item, put, shard_of
from crux_cloud._util import in_parallel, merged

_SHARDS = 4  # A tag that most runs have, such as a large tenant's, would fill one partition at 500 runs a second.
_PAGE = 100


def _partition(name: str, value: str, shard: int) -> str:
    return f"tag#{digest([name, value])[:32]}#{shard}"


def _entries(run_id: str, tags: Mapping[str, str]) -> list[ItemKey]:
    return [(_partition(name, value, shard_of(run_id, _SHARDS)), run_id) for name, value in tags.items()]


def add_tags(run_id: str, tags: Mapping[str, str]) -> list[Write]:
    return [put(new_item("tag", key)) for key in _entries(run_id, tags)]


def remove_tags(run_id: str, tags: Mapping[str, str]) -> list[Write]:
    return [delete(key) for key in _entries(run_id, tags)]


class TagIndex:
    def __init__(self, table: Table) -> None:
        self._table = table

    def candidates(self, tags: Mapping[str, str], before: str | None = None) -> Iterator[str]:
        """List the ids of runs that may have all these tags, newest first. Each has one of them at least.

        For each page it takes the tag whose runs are sparsest there, so a common tag beside a rare one costs little.
        """
        while True:
            pages = in_parallel(partial(self._page, before), list(tags.items()))
            # That is the shortest page, or among full ones, the one that reaches furthest back.
            sparsest = min(pages, key=lambda ids: (len(ids), ids[-1:]))
            yield from sparsest
            if len(sparsest) < _PAGE:
                return
            before = sparsest[-1]

    def oldest_first(self, tags: Mapping[str, str], after: str, before: str) -> Iterator[str]:
        """List the ids, between two stamps, of the runs that have the tag which looks rarest of these."""
        if after >= before:
            return iter(())
        pages = {tag: self._page(before, tag) for tag in tags.items()}
        name, value = min(pages, key=lambda tag: (len(pages[tag]), pages[tag][-1:]))
        condition = "#pk = :partition AND #sk BETWEEN :low AND :high"
        shards = (
            self._table.query(
                condition, page=_PAGE, partition=_partition(name, value, shard), low=after or "0", high=before
            )
            for shard in range(_SHARDS)
        )
        ids = merged((item["sk"]["S"] for item in items) for items in shards)
        return (run_id for run_id in ids if after < run_id < before)

    def _page(self, before: str | None, tag: tuple[str, str]) -> list[str]:
        """Return the newest page of the ids below `before` of the runs that have this tag."""
        name, value = tag
        shards = (self._ids_in(_partition(name, value, shard), before) for shard in range(_SHARDS))
        return list(islice(merged(shards, reverse=True), _PAGE))

    def _ids_in(self, partition: str, before: str | None) -> Iterator[str]:
        condition = "#pk = :partition AND #sk < :before"
        high = before or "g"  # "g" sorts above every id.
        items = self._table.query(condition, descending=True, page=_PAGE, partition=partition, before=high)
        return (item["sk"]["S"] for item in items)

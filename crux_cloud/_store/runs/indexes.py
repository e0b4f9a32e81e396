"""The two indexes that find runs: by the time when they are due, and by their workflow and age. Both may lag."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from crux_cloud._store.dynamodb import Item, ItemKey, Table, key_item
from crux_cloud._util import END_OF_TIME, merged

from .due_writes import DUE_SHARDS
from .lifecycle_writes import LISTING_SHARDS
from .run_record import id_in, run_key


class Due(NamedTuple):
    at: int
    id: str
    """That of a run, or the item key of a line's header or entry."""
    workflow: str
    shard: str


Places = Mapping[str, tuple[int, str]]
"""By shard, the time and the id of the last entry that was read."""


def is_run(due_id: str) -> bool:
    return " " not in due_id


def due_key(due_id: str) -> ItemKey:
    partition, _, sort = due_id.partition(" ")
    return run_key(due_id) if is_run(due_id) else (partition, sort)


def _due_id(item: Item) -> str:
    return id_in(item) if item["sk"]["S"] == "run" else f"{item['pk']['S']} {item['sk']['S']}"


class RunIndexes:
    def __init__(self, table: Table) -> None:
        self._table = table

    def due(self, until: int = 2 * END_OF_TIME, after: Places | None = None, page: int = 500) -> Iterator[Due]:
        """What is due by then, soonest first. Every live run is due at some time."""
        shards = map(str, range(DUE_SHARDS))
        return merged(self._due_in(shard, until, (after or {}).get(shard), page) for shard in shards)

    def due_runs(self, until: int = 2 * END_OF_TIME) -> Iterator[str]:
        return (entry.id for entry in self.due(until) if is_run(entry.id))

    def _due_in(self, shard: str, until: int, after: tuple[int, str] | None, page: int) -> Iterator[Due]:
        start = None
        if after:
            if after[0] > until:  # DynamoDB refuses to start outside the range.
                return
            start = key_item(due_key(after[1])) | {"due_shard": {"S": shard}, "due_at": {"N": str(after[0])}}
        condition = "#due_shard = :shard AND #due_at <= :until"
        for item in self._table.query(condition, index="due", page=page, start=start, shard=shard, until=until):
            yield Due(int(item["due_at"]["N"]), _due_id(item), item.get("workflow", {}).get("S", ""), shard)

    def listed(
        self,
        workflows: Iterable[str],
        *,
        only_failed: bool = False,
        after: str = "",
        before: str | None = None,
        descending: bool = True,
        page: int = 100,
    ) -> Iterator[str]:
        """Run ids, in order of their age."""
        if before is not None and f"{after}!" > before:
            return
        shards = ["failed", *(() if only_failed else range(LISTING_SHARDS))]
        reads = (
            self._table.query(
                "#listing = :listing AND #pk BETWEEN :after AND :last",
                index="listing",
                descending=descending,
                page=page,
                listing=f"{workflow}#{shard}",
                after=run_key(f"{after}!")[0],  # It sorts just above `after`.
                last=run_key(before or "g")[0],
            )
            for workflow in workflows
            for shard in shards
        )
        previous = before  # BETWEEN includes it.
        for run_id in merged((map(id_in, read) for read in reads), reverse=descending):
            if run_id != previous:  # A run that has just failed can show in two places.
                yield run_id
            previous = run_id

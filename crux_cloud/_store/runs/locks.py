"""Small items that decide between racers: which run has a key, the last cron tick, how far the sweeps have got."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import ClassVar

from crux_cloud._store.dynamodb import (
    IS_NEW,
    ItemKey,
    Record,
    Table,
    Write,
    copy_with,
    delete,
    new_item,
    put,
    stored_as,
)


class LockRecord(Record):
    """The last holder of something that only one may hold."""

    kind: ClassVar[str] = "lock"

    name: str = stored_as("name")
    revision: int = stored_as("revision", absent=0)
    run: str | None = stored_as("run", absent=None)
    """Its last holder, which may have ended."""
    tick: int | None = stored_as("tick", absent=None)
    cursor: str = stored_as("cursor", absent="")
    awaited: frozenset[str] = stored_as("awaited", absent=frozenset())
    """The `awaited` of the latest run that had any, among those that have held it before `run`."""

    @property
    def item_key(self) -> ItemKey:
        return (f"lock#{self.name}", "lock")


class Locks:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, name: str) -> LockRecord:
        unused = LockRecord(name)
        return self._table.load(LockRecord, unused.item_key) or unused

    def retention_cutoff(self) -> int:
        """The time from which retention's current round keeps everything, or 0 if there has been no round."""
        return int(json.loads(self.get("retention").cursor or "{}").get("cutoff", 0))

    def get_with_arrivals(self, name: str) -> tuple[LockRecord, Iterator[str]]:
        """Also the ids of the runs that want it and that no worker has seen, oldest first. It is one request."""
        items = self._table.query("#pk = :partition", page=10, partition=f"lock#{name}")
        first = list(islice(items, 1))
        lock = LockRecord.from_item(first.pop()) if first and first[0]["kind"]["S"] == "lock" else LockRecord(name)
        return lock, (item["sk"]["S"].removeprefix("r#") for item in chain(first, items))

    def announce(self, name: str, run_id: str) -> Write:
        return put(new_item("arrival", (f"lock#{name}", f"r#{run_id}")))

    def withdraw(self, name: str, run_id: str) -> Write:
        return delete((f"lock#{name}", f"r#{run_id}"))

    def take(self, read: LockRecord, run: str | None = None, tick: int | None = None, cursor: str = "") -> Write:
        taken = copy_with(read, revision=read.revision + 1, run=run, tick=tick, cursor=cursor)
        # The holder counts too, because a lock that retention has removed starts its revisions again.
        unchanged = "#revision = :read" + (" AND #run = :holder" if read.run else "")
        return put(taken.to_item(), unchanged if read.revision else IS_NEW, read=read.revision, holder=read.run)

    def note(self, read: LockRecord, cursor: str) -> LockRecord:
        """For a cursor that only saves work: of two writers, either may win."""
        noted = copy_with(read, cursor=cursor)
        self._table.commit(put(noted.to_item()))
        return noted

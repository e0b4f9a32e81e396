"""Small items that decide between racers: which run has a key, the last cron tick, how far the sweeps have got."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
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
    """This run was the last holder, and may have ended."""
    tick: int | None = stored_as("tick", absent=None)
    cursor: str = stored_as("cursor", absent="")
    awaited: frozenset[str] = stored_as("awaited", absent=frozenset())
    """This is the `awaited` of the latest holder before `run` that had any."""

    @property
    def item_key(self) -> ItemKey:
        return (f"lock#{self.name}", "lock")


def _arrival_key(name: str, run_id: str) -> ItemKey:
    return (f"lock#{name}", f"r#{run_id}")


class Locks:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, name: str) -> LockRecord:
        unused = LockRecord(name)
        return self._table.load(LockRecord, unused.item_key) or unused

    def retention_cutoff(self) -> int:
        """Return the time from which retention's current round keeps everything, or 0 if there has been no round."""
        return int(json.loads(self.get("retention").cursor or "{}").get("cutoff", 0))

    def get_with_arrivals(self, name: str) -> tuple[LockRecord, Iterator[str]]:
        """Read in one request a lock and its arrivals, oldest first.

        An *arrival* is the id of a run that wants the lock, and that no worker has seen yet.
        """
        items = self._table.query("#pk = :partition", page=10, partition=f"lock#{name}")
        lock = LockRecord(name)
        first = next(items, None)  # The lock's own item, if it has one, sorts before the arrivals.
        if first and first["kind"]["S"] == LockRecord.kind:
            lock = LockRecord.from_item(first)
        elif first:
            items = chain([first], items)
        return lock, (item["sk"]["S"].removeprefix("r#") for item in items)

    def announce(self, name: str, run_id: str) -> Write:
        """Add a run to the lock's arrivals."""
        return put(new_item("arrival", _arrival_key(name, run_id)))

    def withdraw(self, name: str, run_id: str) -> Write:
        """Remove a run from the lock's arrivals."""
        return delete(_arrival_key(name, run_id))

    def take(self, read: LockRecord, run: str | None = None, tick: int | None = None, cursor: str = "") -> Write:
        """Store the lock's next revision, unless someone else has taken the lock since it was read."""
        taken = copy_with(read, revision=read.revision + 1, run=run, tick=tick, cursor=cursor)
        if not read.revision:
            is_unchanged = IS_NEW
        elif read.run:  # The holder counts too, because a lock that retention has removed starts its revisions again.
            is_unchanged = "#revision = :read AND #run = :holder"
        else:
            is_unchanged = "#revision = :read"
        return put(taken.to_item(), is_unchanged, read=read.revision, holder=read.run)

    def remove(self, name: str, holder_id: str) -> Write:
        """Delete a lock, unless another run has taken it since this holder."""
        has_same_holder = "#run = :run"
        return delete(LockRecord(name).item_key, has_same_holder, run=holder_id)

    def forget(self, name: str) -> Write:
        """Delete a lock, whoever has it."""
        return delete(LockRecord(name).item_key)

    def note(self, read: LockRecord, cursor: str) -> LockRecord:
        """Store a cursor that only saves work, so that of two writers either may win. Return the lock as stored."""
        noted = copy_with(read, cursor=cursor)
        self._table.commit(put(noted.to_item()))
        return noted

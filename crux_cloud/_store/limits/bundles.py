"""The entries of events that wait for a batch or a debounce, and a batch's count of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

from crux_cloud._store.dynamodb import (
    CONFINED_VERSION,
    EXISTS,
    ItemKey,
    Record,
    Table,
    Write,
    assign,
    copy_with,
    delete,
    put,
    stored_as,
    update,
)
from crux_cloud._store.runs import WATCHDOG
from crux_cloud._util import now_millis, time_of

from .headers import QueueHeader, WaitQueue, queue_due_attributes, queue_partition


class BundleEntry(Record):
    """An event that waits for its batch, or for a debounce's quiet."""

    kind: ClassVar[str] = "entry"

    queue_id: str = stored_as("line")
    event: str = stored_as("event")
    queue_kind: str = stored_as("line_kind")
    name: str = stored_as("name")
    key: str = stored_as("key", absent="")
    size: int = stored_as("size", absent=0)
    depth: int = stored_as("depth", absent=0)
    replay: str = stored_as("replay", absent="")
    """If an event replay has brought the event, this is the stamp at which that replay began."""
    replayed_at: int = stored_as("replayed_at", absent=0)
    confinement: str | None = stored_as("confinement", absent=None)
    """This is its event's, and that of every other entry in its wait queue."""

    @property
    def format_version(self) -> int:
        return CONFINED_VERSION if self.confinement else 1

    @property
    def item_key(self) -> ItemKey:
        return _entry_key(self.queue_id, self.event)

    @property
    def queue(self) -> WaitQueue:
        return WaitQueue(self.queue_id, self.queue_kind, self.name, self.key)

    @property
    def arrived_at(self) -> int:
        return self.replayed_at or time_of(self.event)

    def replayed(self, replay: str) -> BundleEntry:
        return copy_with(self, replay=replay, replayed_at=now_millis())


def _entry_key(queue_id: str, event_id: str) -> ItemKey:
    return (queue_partition(queue_id), f"e#{event_id}")


class BundleWrites:
    _table: Table

    def add_entry(self, entry: BundleEntry) -> Write:
        """Store an entry, and make it due in case the stream never tells anyone of it."""
        return put(entry.to_item(**queue_due_attributes(entry.event, now_millis() + WATCHDOG)))

    def stop_watching(self, entry: BundleEntry) -> Write:
        """Take an entry out of the `due` index."""
        return assign(entry.item_key, queue_due_attributes(entry.event, None), EXISTS)

    def remove_entries(self, queue: WaitQueue, event_ids: Iterable[str]) -> None:
        self._table.write_many(delete(_entry_key(queue.id, event_id)) for event_id in event_ids)

    def count_entries(self, header: QueueHeader, entries: Sequence[BundleEntry]) -> QueueHeader | None:
        """Add the entries to the batch's count if a run is collecting, and return the header as it then stands."""
        change = "ADD #told_events :events, #told_bytes :size"
        is_being_collected = "attribute_exists(#run)"
        size = sum(entry.size for entry in entries)
        write = update(header.item_key, change, is_being_collected, events=len(entries), size=size)
        return self._table.apply_and_read(write, QueueHeader, "ALL_NEW")

    def correct_count(self, header: QueueHeader, entries: Sequence[BundleEntry]) -> Write:
        """Note how far the batch's count is off, given all the `entries` that were read after `header`."""
        size = sum(entry.size for entry in entries)
        surplus = {"surplus_events": header.told_events - len(entries), "surplus_bytes": header.told_bytes - size}
        has_same_collector = "#run = :run"
        return assign(header.item_key, surplus, has_same_collector, run=header.run)

"""`store.wait_queues`: reading wait queues and writing their headers. Tickets, rates and bundles have a module each.

Runs and steps wait in a wait queue for one key of a limit, and a batch or a debounce keeps one key's events in one.

A wait queue is one partition, so one query reads it: its header under `a`, then entries under `e#`, the tickets that
hold a slot under `h#`, and those that wait under `w#`, oldest first. No two writers need the same item, so none uses a
transaction.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from crux_cloud._store.catalog import Catalog
from crux_cloud._store.dynamodb import (
    IS_NEW,
    Item,
    ItemKey,
    RefusedError,
    Table,
    Write,
    assign,
    copy_with,
    delete,
    put,
    still_has,
)
from crux_cloud._store.runs import WATCHDOG
from crux_cloud._util import DAY, now_millis

from .bundles import BundleEntry, BundleWrites
from .headers import HEADER_SORT_KEY, QueueHeader, WaitQueue, queue_due_attributes, queue_partition
from .overrides import Override, Overrides
from .rates import RateWrites
from .tickets import HOLDER_PREFIX, Ticket, TicketItems, ticket_from

_FAR_OFF = 30 * DAY


class QueueRead:
    """One read of a wait queue. It has every holder, and reads on as its waiting tickets or entries are asked for."""

    def __init__(
        self, queue: WaitQueue, items: Iterator[Item], all_overrides: Overrides, overrides: Sequence[Override] | None
    ) -> None:
        self.queue = queue
        self._all_overrides = all_overrides
        self._overrides = overrides
        self.header: QueueHeader | None = None
        self.holders: dict[str, Ticket] = {}
        self._backlog_read: list[Item] = []
        self._backlog_unread = items
        for item in items:
            sort_key = item["sk"]["S"]
            if sort_key == HEADER_SORT_KEY:
                self.header = QueueHeader.from_item(item)
            elif sort_key.startswith(HOLDER_PREFIX):
                holder = ticket_from(item)
                self.holders[holder.order] = holder
            else:
                self._backlog_read.append(item)
                break

    @property
    def has_backlog(self) -> bool:
        """Say whether any ticket or entry is waiting."""
        return bool(self._backlog_read)

    @property
    def overrides(self) -> Sequence[Override]:
        """Return the overrides that apply to the queue. Unless the reader gave them, the first use reads them."""
        if self._overrides is None:
            (self._overrides,) = self._all_overrides.of_queues([self.queue])
        return self._overrides

    def waiting(self) -> Iterator[Ticket]:
        return map(ticket_from, self._backlog())

    def entries(self) -> Iterator[BundleEntry]:
        return map(BundleEntry.from_item, self._backlog())

    def _backlog(self) -> Iterator[Item]:
        yield from self._backlog_read.copy()
        for item in self._backlog_unread:
            self._backlog_read.append(item)
            yield item


def _listing(kind: str, name: str) -> str:
    return f"crux.line/{kind}/{name}"


class WaitQueues(TicketItems, RateWrites, BundleWrites):
    def __init__(self, table: Table, catalog: Catalog, overrides: Overrides) -> None:
        self._table = table
        self._catalog = catalog
        self._overrides = overrides

    def read(self, queue: WaitQueue, page: int, overrides: Sequence[Override] | None = None) -> QueueRead:
        items = self._table.query("#pk = :partition", page=page, partition=queue_partition(queue.id))
        return QueueRead(queue, items, self._overrides, overrides)

    def get_due(self, keys: Iterable[ItemKey]) -> tuple[list[QueueHeader], list[BundleEntry]]:
        """Read the headers and entries to which these keys from the `due` index lead."""
        items = list(self._table.get_many(keys))
        headers = [QueueHeader.from_item(item) for item in items if item["kind"]["S"] == QueueHeader.kind]
        entries = [BundleEntry.from_item(item) for item in items if item["kind"]["S"] == BundleEntry.kind]
        return headers, entries

    def names(self) -> Iterator[tuple[str, str]]:
        """Yield the kind and name of every wait queue that there has been."""
        return self._catalog.pairs("lines")

    def listed(self, kind: str, name: str, after: str = "", page: int = 100) -> Iterator[QueueHeader]:
        """Read the headers of that kind and name, in the order of their ids. The index may lag."""
        items = self._table.query(
            "#listing = :listing AND #pk > :after",
            index="listing",
            page=page,
            listing=_listing(kind, name),
            after=queue_partition(after),
        )
        return self._table.load_many(QueueHeader, ((item["pk"]["S"], HEADER_SORT_KEY) for item in items))

    def open(self, queue: WaitQueue) -> QueueHeader:
        """Return the wait queue's header, creating it if there is none."""
        header = QueueHeader(queue.id, queue.kind, queue.name)
        write = self.replace(None, header)
        try:
            self._table.commit(write)
        except RefusedError as refusal:
            return refusal.found(write, QueueHeader) or header
        return header

    def replace(self, old: QueueHeader | None, new: QueueHeader) -> Write:
        """Store `new` unless the header has changed since `old` was read. The catalog is told its name at once."""
        self._catalog.note("lines", [f"{new.queue_kind}/{new.name}"])
        # A wait queue whose run is collecting needs no watching: that run is due itself.
        due = queue_due_attributes(new.id, None if new.run else now_millis() + WATCHDOG)
        item = copy_with(new, due_at=None).to_item(listing=_listing(new.queue_kind, new.name), **due)
        if old is None:
            return put(item, IS_NEW)
        is_unchanged = still_has("revision", old.revision, "read")
        return put(item, is_unchanged, read=old.revision)

    def watch(self, header: QueueHeader, *, closely: bool, at: int | None = None) -> Write:
        """Move the header's `due_at` to `at`, or else to a time that is near if `closely` and far off if not."""
        delay = WATCHDOG if closely else _FAR_OFF
        due = queue_due_attributes(header.id, at or now_millis() + delay)
        is_in_due_index = "attribute_exists(#due_at)"
        return assign(header.item_key, due, is_in_due_index)

    def remove(self, header: QueueHeader) -> Write:
        """Delete the header, unless a start has been reserved or a bundle opened since it was read."""
        has_no_new_start = still_has("next_start", header.next_start)
        has_no_new_bundle = still_has("revision", header.revision)
        when = f"{has_no_new_start} AND {has_no_new_bundle}"
        return delete(header.item_key, when, next_start=header.next_start, revision=header.revision)

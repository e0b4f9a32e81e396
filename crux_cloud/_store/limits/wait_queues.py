"""Lines: where runs and steps wait for one key of a limit, and where a batch or a debounce keeps one key's events.

A line is one partition, so one query reads it: its header under `a`, then events under `e#`, the tickets that hold a
slot under `h#`, and those that wait under `w#`, oldest first. No two writers need the same item, so none uses a
transaction.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from crux_cloud._codec import digest
from crux_cloud._store.catalog import Catalog
from crux_cloud._store.dynamodb import (
    EXISTS,
    IS_NEW,
    Item,
    ItemKey,
    Record,
    RefusedError,
    Table,
    Write,
    assign,
    copy_with,
    delete,
    new_item,
    put,
    shard_of,
    stored_as,
    update,
)
from crux_cloud._store.runs import DUE_SHARDS, WATCHDOG, position_hash, run_key
from crux_cloud._util import DAY, now_millis, time_of

_KEY_SHOWN = 100
_FAR_OFF = 30 * DAY


class QueueKind:
    SLOTS = "slots"
    RATE = "rate"
    KEY = "key"
    """That of `on_conflict="queue"`."""
    PAUSE = "pause"
    BATCH = "batch"
    DEBOUNCE = "debounce"


def _as_text(key: str) -> str:
    return key.encode(errors="backslashreplace").decode()


def shown_key(key: str) -> str:
    return _as_text(key)[:_KEY_SHOWN]


class WaitQueue(NamedTuple):
    id: str
    kind: str
    name: str
    """Of the limit or the workflow."""
    key: str
    """Its beginning, for people to read. It is empty if the line is everyone's."""

    @classmethod
    def of(cls, kind: str, name: str, key: str = "") -> WaitQueue:
        return cls(digest([kind, name, _as_text(key)])[:24], kind, name, shown_key(key))


class QueueHeader(Record):
    """What a line is for. By it the sweeper and operators find the line.

    It outlasts the runs that used it, so it doesn't have the key, which may be personal data.
    """

    kind: ClassVar[str] = "line"

    id: str = stored_as("id")
    queue_kind: str = stored_as("line_kind")
    name: str = stored_as("name")
    due_at: int | None = stored_as("due_at", absent=None)
    next_start: int = stored_as("next_start", absent=0)
    """For a rate: when the next start would be due if there were no burst, in microseconds."""
    interval: int = stored_as("interval", absent=0)
    """The microseconds between starts by which that was reckoned."""
    reserved_by: str = stored_as("reserved_by", absent="")
    run: str | None = stored_as("run", absent=None)
    """For a bundle: the run that is collecting it."""
    newest: str = stored_as("newest", absent="")
    """The last event that a debounce has given to a run."""
    revision: str = stored_as("revision", absent="")
    opened_at: int = stored_as("opened_at", absent=0)
    """When the first event of that run's arrived. Release 0.2 went by the run's id."""
    told_events: int = stored_as("told_events", absent=0)
    """For a batch: how many events it has been told of, some of them more than once."""
    told_bytes: int = stored_as("told_bytes", absent=0)
    surplus_events: int | None = stored_as("surplus_events", absent=None)
    """By how many that was too high when the events were last read. None until they have been."""
    surplus_bytes: int = stored_as("surplus_bytes", absent=0)

    @property
    def item_key(self) -> ItemKey:
        return (_partition(self.id), "a")

    @property
    def queue(self) -> WaitQueue:
        return WaitQueue(self.id, self.queue_kind, self.name, "")

    @property
    def is_watched(self) -> bool:
        return self.due_at is not None and self.due_at <= now_millis() + 2 * WATCHDOG

    @property
    def has_starts_ahead(self) -> bool:
        return self.next_start > now_millis() * 1000


class Ticket(NamedTuple):
    """One run's or step's place in a line. Hundreds may be read at once, so its item repeats nothing of its key."""

    queue: str
    order: str
    """It sorts by age, and ends in a token: no two tickets ever have the same."""
    run: str
    position: str = ""
    called_by: str = ""
    """For one that was given its slot by another: who did that, and when."""
    called_at: int = 0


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
    """For an event that a replay has brought: where that replay began among ids."""
    replayed_at: int = stored_as("replayed_at", absent=0)

    @property
    def arrived_at(self) -> int:
        return self.replayed_at or time_of(self.event)

    def replayed(self, replay: str) -> BundleEntry:
        return copy_with(self, replay=replay, replayed_at=now_millis())

    @property
    def item_key(self) -> ItemKey:
        return _entry_key(self.queue_id, self.event)

    @property
    def queue(self) -> WaitQueue:
        return WaitQueue(self.queue_id, self.queue_kind, self.name, self.key)


class QueueRead:
    """One read of a line. It has every holder, and reads on as its waiting tickets or its events are asked for."""

    def __init__(self, queue: WaitQueue, items: Iterator[Item]) -> None:
        self.queue = queue
        self.header: QueueHeader | None = None
        self.holders: dict[str, Ticket] = {}
        self._read: list[Item] = []
        self._unread = items
        for item in items:
            if item["sk"]["S"] == "a":
                self.header = QueueHeader.from_item(item)
            elif item["sk"]["S"].startswith("h#"):
                holder = _ticket(item)
                self.holders[holder.order] = holder
            else:
                self._read.append(item)
                break

    @property
    def has_backlog(self) -> bool:
        return bool(self._read)

    def waiting(self) -> Iterator[Ticket]:
        return map(_ticket, self._rest())

    def entries(self) -> Iterator[BundleEntry]:
        return map(BundleEntry.from_item, self._rest())

    def _rest(self) -> Iterator[Item]:
        yield from self._read.copy()
        for item in self._unread:
            self._read.append(item)
            yield item


def _partition(queue_id: str) -> str:
    return f"line#{queue_id}"


def _entry_key(queue_id: str, event_id: str) -> ItemKey:
    return (_partition(queue_id), f"e#{event_id}")


def _ticket_key(ticket: Ticket, *, holds: bool) -> ItemKey:
    return (_partition(ticket.queue), f"{'h' if holds else 'w'}#{ticket.order}")


def _ticket(item: Item) -> Ticket:
    run, position, called_by = (item.get(name, {}).get("S", "") for name in ("run", "position", "by"))
    called_at = int(item.get("at", {}).get("N", 0))
    return Ticket(item["pk"]["S"].removeprefix("line#"), item["sk"]["S"][2:], run, position, called_by, called_at)


def _ticket_item(ticket: Ticket, *, holds: bool) -> Item:
    fields = {"run": ticket.run, "position": ticket.position, "by": ticket.called_by, "at": ticket.called_at}
    return new_item("ticket", _ticket_key(ticket, holds=holds), 1, **{name: it or None for name, it in fields.items()})


def _due(id_: str, at: int | None) -> dict[str, Any]:
    """Release 0.1 expects a workflow in each entry of the index."""
    fields = {"due_shard": str(shard_of(id_, DUE_SHARDS)), "due_at": at, "workflow": "crux.line"}
    return fields if at else dict.fromkeys(fields)


def _listing(kind: str, name: str) -> str:
    return f"crux.line/{kind}/{name}"


class WaitQueues:
    def __init__(self, table: Table, catalog: Catalog) -> None:
        self._table = table
        self._catalog = catalog

    def read(self, queue: WaitQueue, page: int) -> QueueRead:
        return QueueRead(queue, self._table.query("#pk = :partition", page=page, partition=_partition(queue.id)))

    def waiting(self, queue: WaitQueue, after: str = "", page: int = 500) -> Iterator[Ticket]:
        condition, partition = "#pk = :partition AND #sk > :after", _partition(queue.id)
        return map(_ticket, self._table.query(condition, page=page, partition=partition, after=f"w#{after}"))

    def is_waiting(self, ticket: Ticket) -> bool:
        return self._table.get(_ticket_key(ticket, holds=False)) is not None

    def enqueue(self, ticket: Ticket) -> Write:
        return put(_ticket_item(ticket, holds=False))

    def add_holder(self, ticket: Ticket) -> Write:
        """It is refused if it is a repeat, which might undo `pass_on`."""
        return put(_ticket_item(ticket, holds=True), IS_NEW)

    def pass_on(self, ticket: Ticket) -> Write:
        """Have a slot held by the run that `ticket` now names."""
        return put(_ticket_item(ticket, holds=True))

    def grant(self, ticket: Ticket) -> bool:
        """Give a waiting ticket a slot. False if someone else has just done so."""
        write = self.add_holder(ticket)
        try:
            self._table.commit(write)
        except RefusedError as refusal:
            return _ticket(refusal.failed[write] or _ticket_item(ticket, holds=True)).called_by == ticket.called_by
        return True

    def dequeue(self, ticket: Ticket) -> Write:
        """It is refused if the ticket was no longer waiting."""
        return delete(_ticket_key(ticket, holds=False), EXISTS)

    def free(self, ticket: Ticket) -> Write:
        """It is refused if the slot is free already, or has passed to the run's successor."""
        return delete(_ticket_key(ticket, holds=True), "#run = :run", run=ticket.run)

    def take_back(self, ticket: Ticket) -> list[Write]:
        """Free a step's slot, unless a worker has its run. The run must be queued, so that the step asks again."""
        is_between_workers = "#status = :queued AND attribute_not_exists(#lease)"
        tags = {position_hash(ticket.position)}
        touch = update(run_key(ticket.run), "ADD #touched :tags", is_between_workers, queued="queued", tags=tags)
        return [touch, self.free(ticket)]

    def open(self, queue: WaitQueue) -> QueueHeader:
        """The line's header, which is made if there is none."""
        header = QueueHeader(queue.id, queue.kind, queue.name)
        write = self.replace(None, header)
        try:
            self._table.commit(write)
        except RefusedError as refusal:
            return refusal.found(write, QueueHeader) or header
        return header

    def replace(self, old: QueueHeader | None, new: QueueHeader) -> Write:
        """One whose run is collecting needs no watching: that run is due itself."""
        self._catalog.note("lines", [f"{new.queue_kind}/{new.name}"])
        due = _due(new.id, None if new.run else now_millis() + WATCHDOG)
        item = {name: value for name, value in new.to_item().items() if name not in due}
        item |= new_item(new.kind, new.item_key, listing=_listing(new.queue_kind, new.name), **due)
        if old is None:
            return put(item, IS_NEW)
        return put(item, "#revision = :read" if old.revision else "attribute_not_exists(#revision)", read=old.revision)

    def watch(self, header: QueueHeader, *, closely: bool, at: int | None = None) -> Write:
        due = _due(header.id, at or now_millis() + (WATCHDOG if closely else _FAR_OFF))
        return assign(header.item_key, due, "attribute_exists(#due_at)")

    def remove(self, header: QueueHeader) -> Write:
        """Unless a start has been reserved, or a bundle opened, since it was read."""
        read = {"next_start": header.next_start, "revision": header.revision}
        clauses = (f"#{name} = :{name}" if value else f"attribute_not_exists(#{name})" for name, value in read.items())
        return delete(header.item_key, " AND ".join(clauses), **read)

    def set_next_start(self, read: QueueHeader, next_start: int, interval: int, by: str) -> QueueHeader | None:
        """Unless another start has been reserved since. Returns the header as it then stands, either way."""
        unchanged = "#next_start = :read" if read.next_start else f"{EXISTS} AND attribute_not_exists(#next_start)"
        fields = {"next_start": next_start, "interval": interval, "reserved_by": by}
        return self._header_after(assign(read.item_key, fields, unchanged, read=read.next_start))

    def add_start(self, read: QueueHeader, earliest: int, latest: int, by: str) -> QueueHeader | None:
        """Take the next start, whichever that is between these two. Many can do so at once."""
        change = "SET #next_start = #next_start + :interval, #reserved_by = :by"
        when = "#interval = :interval AND #next_start BETWEEN :earliest AND :latest"
        write = update(read.item_key, change, when, interval=read.interval, by=by, earliest=earliest, latest=latest)
        return self._header_after(write)

    def _header_after(self, write: Write) -> QueueHeader | None:
        try:
            return QueueHeader.from_item(self._table.apply(write, ReturnValues="ALL_NEW")["Attributes"])
        except RefusedError as refusal:
            return refusal.found(write, QueueHeader)

    def add_entry(self, entry: BundleEntry) -> Write:
        """It is due, in case the stream never tells anyone of it."""
        return put(entry.to_item(**_due(entry.event, now_millis() + WATCHDOG)))

    def tell_of(self, header: QueueHeader, entries: Sequence[BundleEntry]) -> QueueHeader | None:
        """Add them to the tally of the run that is collecting. Returns the header as it then stands, either way."""
        change, size = "ADD #told_events :events, #told_bytes :size", sum(entry.size for entry in entries)
        write = update(header.item_key, change, "attribute_exists(#run)", events=len(entries), size=size)
        return self._header_after(write)

    def correct_tally(self, header: QueueHeader, entries: Sequence[BundleEntry]) -> Write:
        """Note how far the tally is off, by all the `entries` that were read after `header`."""
        size = sum(entry.size for entry in entries)
        surplus = {"surplus_events": header.told_events - len(entries), "surplus_bytes": header.told_bytes - size}
        return assign(header.item_key, surplus, "#run = :run", run=header.run)

    def stop_watching(self, entry: BundleEntry) -> Write:
        return assign(entry.item_key, _due(entry.event, None), EXISTS)

    def remove_entries(self, queue: WaitQueue, event_ids: Iterable[str]) -> None:
        self._table.write_many(delete(_entry_key(queue.id, event_id)) for event_id in event_ids)

    def get_due(self, keys: Iterable[ItemKey]) -> tuple[list[QueueHeader], list[BundleEntry]]:
        items = list(self._table.get_many(keys))
        headers = [QueueHeader.from_item(item) for item in items if item["kind"]["S"] == QueueHeader.kind]
        return headers, [BundleEntry.from_item(item) for item in items if item["kind"]["S"] == BundleEntry.kind]

    def names(self) -> Iterator[tuple[str, str]]:
        """The kind and name of every line that there has been."""
        return ((kind, name) for kind, _, name in (each.partition("/") for each in self._catalog.names("lines")))

    def listed(self, kind: str, name: str, after: str = "", page: int = 100) -> Iterator[QueueHeader]:
        """In the order of their ids. The index may lag."""
        condition, listing = "#listing = :listing AND #pk > :after", _listing(kind, name)
        items = self._table.query(condition, index="listing", page=page, listing=listing, after=_partition(after))
        return self._table.load_many(QueueHeader, ((item["pk"]["S"], "a") for item in items))

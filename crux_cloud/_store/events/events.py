"""Events, and the idempotency keys that guard them."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

from crux_cloud._errors import StoreError
from crux_cloud._store.dynamodb import (
    CONFINED_VERSION,
    EXISTS,
    IS_NEW,
    Item,
    ItemKey,
    Record,
    Table,
    Write,
    check_format,
    put,
    stored_as,
    update,
)
from crux_cloud._store.values import ERASED, Values
from crux_cloud._types import Event, Receipt
from crux_cloud._util import HOUR, Cache, now_millis, time_of, to_datetime

_WRITE_UNIT = 1024
_PACKED_FROM = 2 * _WRITE_UNIT
_PACKED_VERSION = 4
GONE_VERSION = 6


class Gone:
    """The reasons why an event's payload can't be read."""

    ERASED = "erased"
    EXPIRED = "expired"
    """The item and pointers stay while an older run does, so that a wait can tell that it has missed the event."""


class EventRecord(Record):
    """An event, with what its emit knew and did."""

    kind: ClassVar[str] = "event"

    id: str = stored_as("id")
    name: str = stored_as("name")
    payload: str = stored_as("payload")
    receipt: str = stored_as("receipt", absent="")
    """This is what the emit answered, for an emitter that never heard that it had succeeded."""
    idempotency_hash: str | None = stored_as("key_hash", absent=None)

    # Origin

    cause: str | None = stored_as("cause", absent=None)
    """This run, or a subscriber of this event, emitted the event."""
    depth: int = stored_as("depth", absent=0)
    """The chain of causes that led to the event is this long."""
    carries: str | None = stored_as("carries", absent=None)
    """The data in a machine's transition came of this run or event. It is None if the data came of this very event."""
    trace: str | None = stored_as("trace", absent=None)
    """This is the `traceparent` of the emit."""
    confinement: str | None = stored_as("confinement", absent=None)
    """The event came of an API key that is confined to these tags, and reaches only runs that have them."""

    # Consequences

    shapes: frozenset[str] = stored_as("shapes", absent=frozenset())
    """The emitter knew of these shapes. Reconciling covers the rest."""
    woke: frozenset[str] = stored_as("woke", absent=frozenset())
    """The emit woke these runs."""
    inert: bool = stored_as("inert", absent=False)
    """The event triggers no run: it announces the last in a chain of failing handlers of failures."""
    bundled: frozenset[str] = stored_as("bundled", absent=frozenset())
    """These workflows with a batch or a debounce have had the event."""
    joined_at: int = stored_as("joined_at", absent=0)
    """The event was last put in a bundle at this time, if that was after its commit."""
    taken_by: frozenset[str] = stored_as("taken_by", absent=frozenset())
    """For each keyed workflow that the event triggers and that waits for it, this has its lock and the taking run."""
    failed_for: frozenset[str] = stored_as("failed_for", absent=frozenset())
    """These subscribers may have a record of their failure on the event."""
    is_linked: bool = stored_as("is_linked", absent=False)
    """Its cause is linked, or it triggers a workflow with `tags=`. What comes of it after its emit gets a link."""

    # Removal

    gone: str | None = stored_as("gone", absent=None)
    """This is one of `Gone`, once the payload can't be read."""
    channels: frozenset[str] = stored_as("channels", absent=frozenset())
    """The event has pointers in these channels. They are listed only once there is no payload to tell them by."""
    erased_by: str | None = stored_as("erased_by", absent=None)
    expiring: bool = stored_as("expiring", absent=False)
    """Retention has removed all but this item and its payload."""

    @property
    def item_key(self) -> ItemKey:
        return event_key(self.id)

    @property
    def format_version(self) -> int:
        if self.confinement:
            return CONFINED_VERSION
        return GONE_VERSION if self.gone else 1

    @property
    def is_erased(self) -> bool:
        return self.gone == Gone.ERASED

    @property
    def has_expired(self) -> bool:
        return self.expiring or self.gone == Gone.EXPIRED

    def to_packed_item(self) -> Item:
        """Build the item, with the payload compressed if that saves a write unit. In a transaction, each costs two."""
        item = self.to_item()
        plain = self.payload.encode()
        if len(plain) <= _PACKED_FROM:
            return item
        packed = zlib.compress(plain)
        if len(packed) <= len(plain) - _WRITE_UNIT:
            item |= {"payload": {"B": packed}, "v": {"N": str(max(_PACKED_VERSION, self.format_version))}}
        return item

    @classmethod
    def from_item(cls, item: Item) -> Self:
        check_format(item)
        if packed := item.get("payload", {}).get("B"):
            if isinstance(packed, str):  # A stream's record is JSON, which has bytes in base64.
                packed = base64.b64decode(packed)
            item = item | {"payload": {"S": zlib.decompress(packed).decode()}}
        return super().from_item(item)


class IdempotencyRecord(Record):
    """The first use of an idempotency key."""

    kind: ClassVar[str] = "key"

    idempotency_hash: str = stored_as("key_hash")
    answer: str = stored_as("answer")
    """This is the receipt of an event, or the id of a run."""
    digests: frozenset[str] = stored_as("digests", absent=frozenset())
    is_erased: bool = stored_as("erased", absent=False)
    """The digests have been erased, so any repeat counts as a duplicate."""

    @property
    def item_key(self) -> ItemKey:
        return _idempotency_key(self.idempotency_hash)


def event_key(event_id: str) -> ItemKey:
    return (f"event#{event_id}", "event")


def _idempotency_key(idempotency_hash: str) -> ItemKey:
    return (f"key#{idempotency_hash}", "key")


class Events:
    def __init__(self, table: Table, values: Values) -> None:
        self._table = table
        self._values = values
        self._recent: Cache[tuple[EventRecord, object]] = Cache(16 * 1024 * 1024)

    def add(self, record: EventRecord | IdempotencyRecord) -> Write:
        item = record.to_packed_item() if isinstance(record, EventRecord) else record.to_item()
        return put(item, IS_NEW)

    def note_bundled(self, event_id: str, by: str) -> Write:
        """Note that a workflow, or the event replay with that id, has bundled the event. A repeat is refused."""
        is_first_time = "NOT contains(#bundled, :mark)"
        change = "SET #joined_at = :now ADD #bundled :marks"
        when = f"{EXISTS} AND {is_first_time}"
        return update(event_key(event_id), change, when, now=now_millis(), mark=by, marks={by})

    def note_taken(self, event_id: str, by: str) -> Write:
        """Add a lock and the run that took the event under it to the event's `taken_by`."""
        return update(event_key(event_id), "ADD #taken_by :marks", EXISTS, marks={by})

    def get(self, event_id: str) -> EventRecord | None:
        return self._table.load(EventRecord, event_key(event_id))

    def get_idempotency(self, idempotency_hash: str) -> IdempotencyRecord | None:
        return self._table.load(IdempotencyRecord, _idempotency_key(idempotency_hash))

    def get_many(self, event_ids: Iterable[str]) -> Iterator[EventRecord]:
        """Read the events that exist and have not expired."""
        return (record for record in self.get_all(event_ids) if not record.has_expired)

    def get_all(self, event_ids: Iterable[str]) -> Iterator[EventRecord]:
        """Read the events that exist, including expired ones of which only the item is left."""
        return self._table.load_many(EventRecord, map(event_key, event_ids))

    def require(self, event_id: str, upcoming: Iterable[str] = (), reader: object = None) -> EventRecord:
        record = self.find(event_id, upcoming, reader)
        if record is None:
            raise StoreError(f"Event {event_id} is gone: retention has removed it.", code="expired", transient=False)
        return record

    def find(self, event_id: str, upcoming: Iterable[str] = (), reader: object = None) -> EventRecord | None:
        """Return an event that another item names, or None if it has expired. `upcoming` events are read with it.

        A `reader` gets only what it has read itself. What another read earlier may have been erased since.
        """
        record = self._remembered(event_id, reader)
        if record is not None:
            return record
        if others := list(upcoming):
            for found in self.get_many([event_id, *others]):
                self._remember(found, reader)
            record = self._remembered(event_id, reader)
        return record or self._read_alone(event_id, reader)

    def _read_alone(self, event_id: str, reader: object) -> EventRecord | None:
        may_be_committing = time_of(event_id) > now_millis() - HOUR
        record = self._table.require(EventRecord, event_key(event_id)) if may_be_committing else self.get(event_id)
        if record is None or record.has_expired:
            return None
        self._remember(record, reader)
        return record

    def _remembered(self, event_id: str, reader: object) -> EventRecord | None:
        record, read_by = self._recent.get(event_id) or (None, None)
        return record if reader in (None, read_by) else None

    def _remember(self, record: EventRecord, reader: object) -> None:
        self._recent.put(record.id, (record, reader), len(record.payload) + 1000)

    def payload(self, record: EventRecord) -> Any:
        return ERASED if record.is_erased else json.loads(self._values.read(record.payload))

    def open(self, record: EventRecord) -> Event[Any]:
        """Return the event as users see it, with its payload read and decoded."""
        return Event(record.id, record.name, self.payload(record), to_datetime(time_of(record.id)))

    @staticmethod
    def write_receipt(receipt: Receipt) -> str:
        return json.dumps([receipt.id, receipt.name, receipt.woken, receipt.deferred, receipt.run_ids])

    @staticmethod
    def read_receipt(text: str) -> Receipt:
        id_, name, woken, deferred, run_ids, *_ = json.loads(text)
        emitted_at = to_datetime(time_of(id_))
        return Receipt(id_, name, emitted_at, woken, deferred, len(run_ids), tuple(run_ids))

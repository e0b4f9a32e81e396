"""Events, and the idempotency keys that guard them."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

from crux_cloud._errors import StoreError
from crux_cloud._store.dynamodb import (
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
    ERASED = "erased"
    EXPIRED = "expired"
    """Its item and pointers stay while an older run does, so that a wait can tell that it has missed the event."""


class EventRecord(Record):
    """An event, with what its emit knew and did."""

    kind: ClassVar[str] = "event"

    id: str = stored_as("id")
    name: str = stored_as("name")
    payload: str = stored_as("payload")
    receipt: str = stored_as("receipt", absent="")
    """What the emit answered, for an emitter that never heard that it had succeeded."""
    depth: int = stored_as("depth", absent=0)
    cause: str | None = stored_as("cause", absent=None)
    """The run, or the event whose subscriber, emitted it."""
    idempotency_hash: str | None = stored_as("key_hash", absent=None)
    shapes: frozenset[str] = stored_as("shapes", absent=frozenset())
    """Those that the emitter knew of. Reconciling covers the rest."""
    woke: frozenset[str] = stored_as("woke", absent=frozenset())
    bundled: frozenset[str] = stored_as("bundled", absent=frozenset())
    """The workflows with a batch or a debounce that have had it."""
    taken_by: frozenset[str] = stored_as("taken_by", absent=frozenset())
    """For each keyed workflow that both is triggered by it and waits for it, the key's lock and the run that had it."""
    inert: bool = stored_as("inert", absent=False)
    """Triggers no run: it announces the last in a chain of failing handlers of failures."""

    carries: str | None = stored_as("carries", absent=None)
    """For a machine's transition: the run or event that its data came of, unless that is this event."""
    trace: str | None = stored_as("trace", absent=None)
    """The `traceparent` of its emit."""
    failed_for: frozenset[str] = stored_as("failed_for", absent=frozenset())
    """The subscribers that may have a record of their failure on it."""
    joined_at: int = stored_as("joined_at", absent=0)
    """When it was last put in a bundle, if that was after its commit."""

    is_linked: bool = stored_as("is_linked", absent=False)
    """Its cause is linked, or it triggers a workflow with `tags=`. What comes of it after its emit gets a link."""

    gone: str | None = stored_as("gone", absent=None)
    """One of `Gone`, once its payload can't be read."""
    channels: frozenset[str] = stored_as("channels", absent=frozenset())
    """Those that it has pointers in, once there is no payload to tell that by."""
    erased_by: str | None = stored_as("erased_by", absent=None)
    expiring: bool = stored_as("expiring", absent=False)
    """Retention has removed all but this item and its payload."""

    @property
    def item_key(self) -> ItemKey:
        return event_key(self.id)

    @property
    def format_version(self) -> int:
        return GONE_VERSION if self.gone else 1

    @property
    def is_erased(self) -> bool:
        return self.gone == Gone.ERASED

    @property
    def has_expired(self) -> bool:
        return self.expiring or self.gone == Gone.EXPIRED

    def to_packed_item(self) -> Item:
        """With the payload compressed, if that saves write units: in a transaction, each KB costs two."""
        item, text = self.to_item(), self.payload.encode()
        if len(text) > _PACKED_FROM and len(packed := zlib.compress(text)) <= len(text) - _WRITE_UNIT:
            item |= {"payload": {"B": packed}, "v": {"N": str(_PACKED_VERSION)}}
        return item

    @classmethod
    def from_item(cls, item: Item) -> Self:
        check_format(item)
        if packed := item.get("payload", {}).get("B"):
            # A stream's record is JSON, and has it in base64.
            text = zlib.decompress(base64.b64decode(packed) if isinstance(packed, str) else packed).decode()
            item = item | {"payload": {"S": text}}
        return super().from_item(item)


class IdempotencyRecord(Record):
    """The first use of an idempotency key."""

    kind: ClassVar[str] = "key"

    idempotency_hash: str = stored_as("key_hash")
    answer: str = stored_as("answer")
    """The receipt of an event, or the id of a run."""
    digests: frozenset[str] = stored_as("digests", absent=frozenset())
    is_erased: bool = stored_as("erased", absent=False)
    """It has no digests then, and any repeat is a duplicate."""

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
        return put(record.to_packed_item() if isinstance(record, EventRecord) else record.to_item(), IS_NEW)

    def note_bundled(self, event_id: str, mark: str) -> Write:
        """`mark` is the workflow's name, or a replay's id. It is refused if that has been noted already."""
        when = f"{EXISTS} AND NOT contains(#bundled, :mark)"
        change = "SET #joined_at = :now ADD #bundled :marks"
        return update(event_key(event_id), change, when, now=now_millis(), mark=mark, marks={mark})

    def note_taken(self, event_id: str, mark: str) -> Write:
        return update(event_key(event_id), "ADD #taken_by :marks", EXISTS, marks={mark})

    def get(self, event_id: str) -> EventRecord | None:
        return self._table.load(EventRecord, event_key(event_id))

    def get_idempotency(self, idempotency_hash: str) -> IdempotencyRecord | None:
        return self._table.load(IdempotencyRecord, _idempotency_key(idempotency_hash))

    def get_many(self, event_ids: Iterable[str]) -> Iterator[EventRecord]:
        return (record for record in self.get_all(event_ids) if not record.has_expired)

    def get_all(self, event_ids: Iterable[str]) -> Iterator[EventRecord]:
        """Also those of which only the item is left."""
        return self._table.load_many(EventRecord, map(event_key, event_ids))

    def require(self, event_id: str, upcoming: Iterable[str] = (), reader: object = None) -> EventRecord:
        record = self.find(event_id, upcoming, reader)
        if record is None:
            raise StoreError(f"Event {event_id} is gone: retention has removed it.", code="expired", transient=False)
        return record

    def find(self, event_id: str, upcoming: Iterable[str] = (), reader: object = None) -> EventRecord | None:
        """An event that another item names; None if it has expired. `upcoming` ones are read along with it.

        A `reader` gets only what it has read itself. What another read earlier may have been erased since.
        """
        record = self._remembered(event_id, reader)
        if record is None and (others := list(upcoming)):
            for found in self.get_many([event_id, *others]):
                self._remember(found, reader)
            record = self._remembered(event_id, reader)
        if record is None:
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
        return Event(record.id, record.name, self.payload(record), to_datetime(time_of(record.id)))

    @staticmethod
    def write_receipt(receipt: Receipt) -> str:
        return json.dumps([receipt.id, receipt.name, receipt.woken, receipt.deferred, receipt.run_ids])

    @staticmethod
    def read_receipt(text: str) -> Receipt:
        id_, name, woken, deferred, run_ids, *_ = json.loads(text)
        emitted_at = to_datetime(time_of(id_))
        return Receipt(id_, name, emitted_at, woken, deferred, len(run_ids), tuple(run_ids))

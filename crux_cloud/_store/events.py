"""Events, and the idempotency keys that guard them."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from crux_cloud._errors import StoreError
from crux_cloud._types import Event, Receipt
from crux_cloud._util import HOUR, Cache, now_millis, time_of, to_datetime

from .items import EXISTS, IS_NEW, Item, ItemKey, Record, Write, check_format, put, stored_as, update
from .table import Table
from .values import Values

_WRITE_UNIT = 1024
_PACKED_FROM = 2 * _WRITE_UNIT
_PACKED_VERSION = 4


@dataclass(frozen=True, slots=True)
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
    inert: bool = stored_as("inert", absent=False)
    """Triggers no run: it announces the last in a chain of failing handlers of failures."""

    expiring: bool = stored_as("expiring", absent=False)
    """Retention has removed all but this item and its payload."""

    @property
    def item_key(self) -> ItemKey:
        return event_key(self.id)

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
        return super(EventRecord, cls).from_item(item)


@dataclass(frozen=True, slots=True)
class IdempotencyRecord(Record):
    """The first use of an idempotency key."""

    kind: ClassVar[str] = "key"

    idempotency_hash: str = stored_as("key_hash")
    answer: str = stored_as("answer")
    """The receipt of an event, or the id of a run."""
    digests: frozenset[str] = stored_as("digests", absent=frozenset())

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
        self._recent: Cache[EventRecord] = Cache(16 * 1024 * 1024)

    def add(self, record: EventRecord | IdempotencyRecord) -> Write:
        return put(record.to_packed_item() if isinstance(record, EventRecord) else record.to_item(), IS_NEW)

    def note_bundled(self, event_id: str, workflow: str) -> Write:
        """It is refused if that has been noted already."""
        when = f"{EXISTS} AND NOT contains(#bundled, :workflow)"
        return update(event_key(event_id), "ADD #bundled :workflows", when, workflow=workflow, workflows={workflow})

    def get(self, event_id: str) -> EventRecord | None:
        return self._table.load(EventRecord, event_key(event_id))

    def get_idempotency(self, idempotency_hash: str) -> IdempotencyRecord | None:
        return self._table.load(IdempotencyRecord, _idempotency_key(idempotency_hash))

    def get_many(self, event_ids: Iterable[str]) -> Iterator[EventRecord]:
        records = self._table.load_many(EventRecord, map(event_key, event_ids))
        return (record for record in records if not record.expiring)

    def require(self, event_id: str, upcoming: Iterable[str] = ()) -> EventRecord:
        record = self.find(event_id, upcoming)
        if record is None:
            raise StoreError(f"Event {event_id} is gone: retention has removed it.", code="expired", transient=False)
        return record

    def find(self, event_id: str, upcoming: Iterable[str] = ()) -> EventRecord | None:
        """An event that another item names; None if it has expired. `upcoming` ones are read along with it."""
        record = self._recent.get(event_id)
        if record is None and (others := list(upcoming)):
            for found in self.get_many([event_id, *others]):
                self._remember(found)
            record = self._recent.get(event_id)
        if record is None:
            may_be_committing = time_of(event_id) > now_millis() - HOUR
            record = self._table.require(EventRecord, event_key(event_id)) if may_be_committing else self.get(event_id)
        if record is None or record.expiring:
            return None
        self._remember(record)
        return record

    def _remember(self, record: EventRecord) -> None:
        self._recent.put(record.id, record, len(record.payload) + 1000)

    def payload(self, record: EventRecord) -> Any:
        return json.loads(self._values.read(record.payload))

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

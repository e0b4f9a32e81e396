"""API keys. Only a hash of each is stored."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from .dynamodb import ItemKey, Record, Table, delete, put, stored_as

_PARTITION = "api-keys"


class ApiKeyRecord(Record):
    """What an API key may do. The key itself is never stored."""

    kind: ClassVar[str] = "api-key"

    id: str = stored_as("id")
    name: str = stored_as("name")
    hash: str = stored_as("hash")
    created_at: int = stored_as("created_at")
    patterns: frozenset[str] = stored_as("patterns")
    grants: frozenset[str] = stored_as("grants")
    confinement: str | None = stored_as("confinement", absent=None)
    """The key reaches only runs with these tags."""

    @property
    def item_key(self) -> ItemKey:
        return (_PARTITION, self.id)


class ApiKeys:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, key_id: str) -> ApiKeyRecord | None:
        return self._table.load(ApiKeyRecord, (_PARTITION, key_id))

    def all(self) -> Iterator[ApiKeyRecord]:
        return map(ApiKeyRecord.from_item, self._table.query("#pk = :partition", partition=_PARTITION))

    def add(self, record: ApiKeyRecord) -> None:
        self._table.commit(put(record.to_item()))

    def remove(self, record: ApiKeyRecord) -> None:
        self._table.commit(delete(record.item_key))

"""DynamoDB itself: items, expressions and requests. It knows no kind of record."""

from .items import (
    CONFINED_VERSION,
    FORMAT_VERSION,
    Item,
    ItemKey,
    check_format,
    from_attribute,
    has_newer_format,
    key_item,
    key_of,
    new_item,
    shard_of,
)
from .records import Record, copy_with, from_stored, stored_as, to_stored
from .table import MAX_WRITES, RefusedError, Table
from .user_writes import check_user_writes
from .writes import EXISTS, IS_NEW, Write, assign, check, delete, expressions, put, still_has, update

__all__ = [
    "CONFINED_VERSION",
    "EXISTS",
    "FORMAT_VERSION",
    "IS_NEW",
    "MAX_WRITES",
    "Item",
    "ItemKey",
    "Record",
    "RefusedError",
    "Table",
    "Write",
    "assign",
    "check",
    "check_format",
    "check_user_writes",
    "copy_with",
    "delete",
    "expressions",
    "from_attribute",
    "from_stored",
    "has_newer_format",
    "key_item",
    "key_of",
    "new_item",
    "put",
    "shard_of",
    "still_has",
    "stored_as",
    "to_stored",
    "update",
]

"""DynamoDB's items and their typed attributes. Users' data is only ever JSON text in an item."""

from __future__ import annotations

from typing import Any

from crux_cloud._errors import StoreError
from crux_cloud._util import well_formed

FORMAT_VERSION = 7
"""The newest format that this code reads. An item is written as version 1 unless an older reader would misread it."""
CONFINED_VERSION = 7
"""The format of a run, an event or an entry that has a confinement. An older reader would let it reach any tenant."""

Item = dict[str, dict[str, Any]]
ItemKey = tuple[str, str]
"""An item's partition key and sort key."""

NO_VALUE = (None, frozenset[str]())
"""These values get no attribute. DynamoDB has no empty sets."""


def to_attribute(value: Any) -> dict[str, Any]:
    """Convert a string, a bool, an int, or a non-empty set of strings or ints, to DynamoDB's form."""
    if isinstance(value, str):
        return {"S": well_formed(value)}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, int):
        return {"N": str(value)}
    any_member = next(iter(value))
    set_type = "SS" if isinstance(any_member, str) else "NS"
    return {set_type: sorted(map(str, value))}


def from_attribute(attribute: dict[str, Any]) -> Any:
    if "S" in attribute:
        return well_formed(attribute["S"])  # Release 0.2 stored an answer's error as it came.
    ((kind, value),) = attribute.items()
    if kind == "N":
        return int(value)
    if kind == "SS":
        return frozenset(value)
    if kind == "NS":
        return frozenset(map(int, value))
    return value


def key_item(key: ItemKey) -> Item:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def key_of(item: Item) -> ItemKey:
    return (item["pk"]["S"], item["sk"]["S"])


def new_item(kind: str, key: ItemKey, version: int = 1, /, **attributes: Any) -> Item:
    """Build an item of that kind and format version, leaving out attributes that are None or an empty set."""
    item = key_item(key)
    item["kind"] = {"S": kind}
    item["v"] = {"N": str(version)}
    for name, value in attributes.items():
        if value not in NO_VALUE:
            item[name] = to_attribute(value)
    return item


def has_newer_format(item: Item) -> bool:
    return int(item["v"]["N"]) > FORMAT_VERSION


def check_format(item: Item) -> None:
    if has_newer_format(item):
        raise StoreError(
            f"The table holds data of format {item['v']['N']}, and this crux-cloud reads format "
            f"{FORMAT_VERSION}. Upgrade crux-cloud here.",
            code="newer_format",
            transient=False,
        )


def shard_of(id_: str, shards: int) -> int:
    """Choose a shard by the last digits of an id, which are random."""
    return int(id_[-4:], 16) % shards

"""Records as DynamoDB items. Users' data is only ever JSON text in them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from crux_cloud.values._errors import StoreError

FORMAT_VERSION = 2
"""The newest that this code reads. An item is written as version 1 unless an older reader would misread it."""

Item = dict[str, dict[str, Any]]
Key = tuple[str, str]
T = TypeVar("T")


def to_attribute(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"S": value}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, int):
        return {"N": str(value)}
    return {"SS" if isinstance(next(iter(value)), str) else "NS": sorted(map(str, value))}


def from_attribute(attribute: dict[str, Any]) -> Any:
    ((kind, value),) = attribute.items()
    if kind == "N":
        return int(value)
    if kind in ("SS", "NS"):
        return frozenset(value if kind == "SS" else map(int, value))
    return value


def key_item(key: Key) -> Item:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def new_item(kind: str, key: Key, v: int = 1, **attributes: Any) -> Item:
    present = {name: to_attribute(value) for name, value in attributes.items() if value not in _ABSENT}
    return {**key_item(key), "kind": {"S": kind}, "v": {"N": str(v)}, **present}


_ABSENT = (None, frozenset[str]())


def check_format(item: Item) -> None:
    if int(item["v"]["N"]) > FORMAT_VERSION:
        raise StoreError(
            f"The table holds data of format {item['v']['N']}, and this crux-cloud reads format "
            f"{FORMAT_VERSION}. Upgrade crux-cloud here.",
            code="newer_format",
            transient=False,
        )


def stored_as(name: str, absent: Any = dataclasses.MISSING) -> Any:
    """Pin a field's stored name, and what it means when it is `absent`.

    Both are part of the format, and tests/formats holds them. The field's name in Python is free to change.
    """
    return dataclasses.field(default=absent, metadata={"stored_as": name})


class StoredField(NamedTuple):
    python_name: str
    absent: Any


def _read_layout(kind: Any) -> dict[str, StoredField]:
    """By stored name."""
    return {each.metadata["stored_as"]: StoredField(each.name, each.default) for each in dataclasses.fields(kind)}


layout_of: Callable[[type], dict[str, StoredField]] = functools.cache(_read_layout)


def to_stored(value: object, *names: str) -> dict[str, Any]:
    """Its fields by their stored names: all of them, or those named."""
    layout = layout_of(type(value))
    return {name: getattr(value, layout[name].python_name) for name in names or layout}


def from_stored(kind: type[T], fields: Mapping[str, Any]) -> T:
    """Fields that only a newer version knows are left out."""
    layout = layout_of(kind)
    return kind(**{layout[name].python_name: value for name, value in fields.items() if name in layout})


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """An item, with an attribute for each field that has another value than its absence would mean."""

    kind: ClassVar[str]

    @property
    def key(self) -> Key:
        raise NotImplementedError

    @property
    def format_version(self) -> int:
        return 1

    def to_item(self, **extra: Any) -> Item:
        layout = layout_of(type(self))
        present = {name: value for name, value in to_stored(self).items() if value != layout[name].absent}
        return new_item(self.kind, self.key, self.format_version, **present, **extra)

    @classmethod
    def from_item(cls, item: Item) -> Self:
        check_format(item)
        layout = layout_of(cls)
        return cls(
            **{layout[name].python_name: from_attribute(value) for name, value in item.items() if name in layout}
        )


def shard_of(id_: str, shards: int) -> int:
    return int(id_[-4:], 16) % shards


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch

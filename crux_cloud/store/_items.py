"""Records as DynamoDB items. Users' data is only ever JSON text in them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar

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


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """A dataclass with an attribute for each field that isn't at its default."""

    kind: ClassVar[str]

    @property
    def key(self) -> Key:
        raise NotImplementedError

    @property
    def format_version(self) -> int:
        return 1

    def to_item(self, **extra: Any) -> Item:
        fields = _defaults(type(self)).items()
        changed = {name: value for name, default in fields if (value := getattr(self, name)) != default}
        return new_item(self.kind, self.key, self.format_version, **changed, **extra)

    @classmethod
    def from_item(cls, item: Item) -> Self:
        check_format(item)
        names = _defaults(cls)
        return cls(**{name: from_attribute(value) for name, value in item.items() if name in names})


def _read_defaults(record: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(record)}


_defaults: Callable[[type], dict[str, Any]] = functools.cache(_read_defaults)


def shard_of(id_: str, shards: int) -> int:
    return int(id_[-4:], 16) % shards


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch

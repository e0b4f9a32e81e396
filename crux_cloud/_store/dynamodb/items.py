"""DynamoDB's items as records, and writes to them as plain data that can be put together in one transaction.

Users' data is only ever JSON text in an item. In an expression, `#name` is the attribute of that stored name and
`:name` is the keyword argument, so users' text only ever arrives as a value.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

from crux_cloud._errors import StoreError
from crux_cloud._util import well_formed

FORMAT_VERSION = 6
"""The newest that this code reads. An item is written as version 1 unless an older reader would misread it."""

Item = dict[str, dict[str, Any]]
ItemKey = tuple[str, str]
T = TypeVar("T")


def to_attribute(value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"S": well_formed(value)}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, int):
        return {"N": str(value)}
    return {"SS" if isinstance(next(iter(value)), str) else "NS": sorted(map(str, value))}


def from_attribute(attribute: dict[str, Any]) -> Any:
    ((kind, value),) = attribute.items()
    if kind == "S":
        return well_formed(value)  # Release 0.2 stored an answer's error as it came.
    if kind == "N":
        return int(value)
    if kind in ("SS", "NS"):
        return frozenset(value if kind == "SS" else map(int, value))
    return value


def key_item(key: ItemKey) -> Item:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def new_item(kind: str, key: ItemKey, v: int = 1, /, **attributes: Any) -> Item:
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


def stored_names(kind: type, python_names: Iterable[str]) -> list[str]:
    """Translate the names of fields into the names under which they are stored."""
    by_python_name = {field.python_name: name for name, field in layout_of(kind).items()}
    return [by_python_name[name] for name in python_names]


def from_stored(kind: type[T], fields: Mapping[str, Any]) -> T:
    """Fields that only a newer version knows are left out."""
    layout = layout_of(kind)
    return kind(**{layout[name].python_name: value for name, value in fields.items() if name in layout})


@dataclass_transform(frozen_default=True)
def storable(kind: type[T]) -> type[T]:
    """`dataclass` for a `Record`. It inherits what it can, because generating methods slows every cold start."""
    return dataclass(frozen=True, slots=True, eq=False, repr=False)(kind)


@storable
class Record:
    """An item, with an attribute for each field that has another value than its absence would mean."""

    kind: ClassVar[str]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and to_stored(other) == to_stored(self)

    def __hash__(self) -> int:
        return hash(self.item_key)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({to_stored(self)})"

    @property
    def item_key(self) -> ItemKey:
        raise NotImplementedError

    @property
    def format_version(self) -> int:
        return 1

    def to_item(self, **extra: Any) -> Item:
        layout = layout_of(type(self))
        present = {name: value for name, value in to_stored(self).items() if value != layout[name].absent}
        return new_item(self.kind, self.item_key, self.format_version, **present, **extra)

    @classmethod
    def from_item(cls, item: Item) -> Self:
        check_format(item)
        layout = layout_of(cls)
        return cls(
            **{layout[name].python_name: from_attribute(value) for name, value in item.items() if name in layout}
        )


def shard_of(id_: str, shards: int) -> int:
    return int(id_[-4:], 16) % shards


IS_NEW = "attribute_not_exists(#pk)"
EXISTS = "attribute_exists(#pk)"

_PLACEHOLDER = re.compile(r"[#:]\w+")


@dataclass(frozen=True, eq=False)
class Write:
    """One action of a transaction. It is compared by identity, so that a refusal can name it."""

    action: str
    request: dict[str, Any]
    item_key: ItemKey | None = None
    index: int | None = None
    """For a user's own write, which names its own table and has no `item_key`: its place in their list."""
    on_commit: Callable[[], None] | None = None
    """Called once DynamoDB has confirmed it."""


def expressions(texts: Mapping[str, str | None], values: Mapping[str, Any]) -> dict[str, Any]:
    """Request parameters with exactly the names and values in use: DynamoDB refuses spare ones."""
    request: dict[str, Any] = {parameter: text for parameter, text in texts.items() if text}
    for placeholder in _PLACEHOLDER.findall(" ".join(request.values())):
        name = placeholder[1:]
        if placeholder[0] == "#":
            request.setdefault("ExpressionAttributeNames", {})[placeholder] = name
        else:
            request.setdefault("ExpressionAttributeValues", {})[placeholder] = to_attribute(values[name])
    if "ConditionExpression" in request:
        request["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
    return request


def put(item: Item, when: str | None = None, /, **values: Any) -> Write:
    request = {"Item": item, **expressions({"ConditionExpression": when}, values)}
    return Write("Put", request, (item["pk"]["S"], item["sk"]["S"]))


def update(key: ItemKey, change: str, when: str | None, /, **values: Any) -> Write:
    texts = {"UpdateExpression": change, "ConditionExpression": when}
    return Write("Update", {"Key": key_item(key), **expressions(texts, values)}, key)


def assign(key: ItemKey, fields: Mapping[str, Any], when: str, /, add: str = "", **values: Any) -> Write:
    """An update that sets `fields`, and removes those that are None."""
    kept = {name: value for name, value in fields.items() if value is not None}
    clauses = {
        "SET": ", ".join(f"#{name} = :new_{name}" for name in kept),
        "REMOVE": ", ".join(f"#{name}" for name in fields if name not in kept),
        "ADD": add,
    }
    change = " ".join(f"{verb} {clause}" for verb, clause in clauses.items() if clause)
    return update(key, change, when, **{f"new_{name}": value for name, value in kept.items()}, **values)


def delete(key: ItemKey, when: str | None = None, /, **values: Any) -> Write:
    return Write("Delete", {"Key": key_item(key), **expressions({"ConditionExpression": when}, values)}, key)


def check(key: ItemKey, when: str, /, **values: Any) -> Write:
    request = {"Key": key_item(key), **expressions({"ConditionExpression": when}, values)}
    return Write("ConditionCheck", request, key)

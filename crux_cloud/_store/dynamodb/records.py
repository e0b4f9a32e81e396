"""Records, which are the immutable objects that items are read into, and the names under which fields are stored."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self, TypeVar, dataclass_transform

from .items import NO_VALUE, Item, ItemKey, check_format, from_attribute, new_item, to_attribute

T = TypeVar("T")


def stored_as(name: str, absent: Any = dataclasses.MISSING) -> Any:
    """Declare a field's stored name, and the value that the field has when its attribute is `absent`.

    Both are part of the format, and tests/formats checks them. The field's name in Python is free to change.
    """
    return dataclasses.field(default=absent, metadata={"stored_as": name})


class StoredField(NamedTuple):
    python_name: str
    stored_name: str
    absent: Any


def _read_layout(kind: Any) -> dict[str, StoredField]:
    """Return the fields of a dataclass by their stored names."""
    fields = [StoredField(each.name, each.metadata["stored_as"], each.default) for each in dataclasses.fields(kind)]
    return {field.stored_name: field for field in fields}


layout_of: Callable[[type], dict[str, StoredField]] = functools.cache(_read_layout)


def to_stored(value: object, *names: str) -> dict[str, Any]:
    """Return the values of the fields that have these stored names, or of all fields, by stored name."""
    layout = layout_of(type(value))
    return {name: getattr(value, layout[name].python_name) for name in names or layout}


def from_stored(kind: type[T], fields: Mapping[str, Any]) -> T:
    """Build a dataclass from values by stored name, ignoring any that only a newer version knows."""
    layout = layout_of(kind)
    return kind(**{layout[name].python_name: value for name, value in fields.items() if name in layout})


@dataclass_transform(frozen_default=True)
class Record:
    """One item of the table. A subclass declares its fields with `stored_as`, and acts as a frozen dataclass.

    An item has no attribute for a field that has its `absent` value, and few of a record's fields have any other. So an
    instance holds only the fields that it was given, and the class supplies the rest. Building, copying and converting
    a record then cost nothing for the fields that it doesn't use. `vars(record)` lacks those; `to_stored` has them all.
    """

    kind: ClassVar[str]
    _fields: ClassVar[dict[str, StoredField]]
    """This has the fields by their names in Python."""
    _required: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        # This only collects the fields. Generating methods for each class would slow every cold start.
        dataclasses.dataclass(cls, init=False, repr=False, eq=False, match_args=False)
        cls._fields = {field.python_name: field for field in layout_of(cls).values()}
        cls._required = frozenset(name for name, field in cls._fields.items() if field.absent is dataclasses.MISSING)

    def __init__(self, /, *in_order: Any, **by_name: Any) -> None:
        values = vars(self)
        values.update(zip(self._fields, in_order, strict=False), **by_name)
        has_extra_arguments = len(values) < len(in_order) + len(by_name)
        if has_extra_arguments or not self._required <= values.keys() <= self._fields.keys():
            raise TypeError(f"{type(self).__name__} was given the wrong fields: {', '.join(values)}")

    if not TYPE_CHECKING:  # mypy would take `__setattr__` as leave to set any attribute.

        def __setattr__(self, name: str, value: object = None) -> NoReturn:
            raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")

        __delattr__ = __setattr__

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

    @classmethod
    def stored_names(cls, python_names: Iterable[str]) -> list[str]:
        """Translate the names of fields into the names under which they are stored."""
        return [cls._fields[name].stored_name for name in python_names]

    def to_item(self, **extra: Any) -> Item:
        """Build the record's item, with `extra` attributes such as an index's keys."""
        item = new_item(self.kind, self.item_key, self.format_version, **extra)
        for name, value in vars(self).items():
            field = self._fields[name]
            if value != field.absent and value not in NO_VALUE:
                item[field.stored_name] = to_attribute(value)
        return item

    @classmethod
    def from_item(cls, item: Item) -> Self:
        """Read an item, ignoring any attributes that only a newer version knows."""
        check_format(item)
        layout = layout_of(cls)
        values = {layout[name].python_name: from_attribute(value) for name, value in item.items() if name in layout}
        if not cls._required <= values.keys():
            raise TypeError(f"The item lacks a field of {cls.__name__}.")
        return _with_values(cls, values)


def _with_values(kind: type[T], values: dict[str, Any]) -> T:
    """Build a record from fields that are known to be its own, without the checks of `__init__`."""
    record = object.__new__(kind)
    object.__setattr__(record, "__dict__", values)
    return record


def _copy_with(record: Record, /, **changes: Any) -> Record:
    """Return a copy of a record with these fields changed."""
    if not changes.keys() <= record._fields.keys():
        raise TypeError(f"{type(record).__name__} was given the wrong fields: {', '.join(changes)}")
    return _with_values(type(record), vars(record) | changes)


# `dataclasses.replace` gives the same result, but goes through every field of the class. mypy checks the names and
# types of the changes only for that function, so it is told that the two are one.
if TYPE_CHECKING:
    from dataclasses import replace as copy_with
else:
    copy_with = _copy_with


__all__ = ["Record", "copy_with", "from_stored", "layout_of", "stored_as", "to_stored"]

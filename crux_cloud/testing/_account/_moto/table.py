"""A moto table, with the sorted partitions that let a request touch only the items it is about."""

import zlib
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple

from moto.dynamodb.models.dynamo_type import DynamoType, Item

from crux_cloud._project import Json

from .limits import ITEM_BYTES, KEY_BYTES, invalid, item_size, value_size

Key = tuple[Any, ...]

_HASHES = 2**32
_SCALARS = frozenset({"S", "N", "B", "BOOL", "NULL"})


class Row(NamedTuple):
    """An item as boto3 sees it and as moto does. Never changed: a write makes a new one."""

    plain: Json
    attrs: Json
    size: int


_NO_ROW = Row({}, {}, 0)


class Change(NamedTuple):
    keys: Json
    old: Json | None
    new: Json | None
    size: int


def plain(attrs: Json) -> Json:
    # Nearly every attribute that is read is a scalar, and a call for each would double the cost.
    return {name: {each.type: each.value} if each.type in _SCALARS else _plain(each) for name, each in attrs.items()}


def _plain(value: Any) -> Json:
    match value.type:
        case "M":
            return {"M": plain(value.value)}
        case "L":
            return {"L": [_plain(member) for member in value.value]}
        case "SS" | "NS" | "BS":
            return {value.type: list(value.value)}
    return {value.type: value.value}


def typed(item: Json) -> Json:
    return {name: DynamoType(value) for name, value in item.items()}


@dataclass
class Index:
    """The table's own order, or a secondary index. An entry is the sort key, if any, then the item's key."""

    keys: tuple[str, ...]
    projected: set[str] | None = None
    is_global: bool = False
    partitions: dict[Any, list[Key]] = field(default_factory=dict)

    def holds(self, row: Row) -> bool:
        return row.plain.keys() >= set(self.keys)

    def span(self, partition: Any, operator: str, bounds: list[Any]) -> tuple[list[Key], int, int]:
        entries = self.partitions.get(partition, [])
        if not operator:
            return entries, 0, len(entries)
        if bounds[0] > bounds[-1]:
            raise invalid("The BETWEEN operator requires upper bound to be greater than or equal to lower")
        sort_key = _sort_key(operator, bounds)
        low, high = (bisect_left(entries, bounds[0], key=sort_key), bisect_right(entries, bounds[-1], key=sort_key))
        spans = {"<": (0, low), "<=": (0, high), ">": (high, len(entries)), ">=": (low, len(entries))}
        return entries, *spans.get(operator, (low, high))


def _hashed(partition: Any) -> tuple[int, Any]:
    text = str(partition.normalize() if isinstance(partition, Decimal) else partition)
    return (zlib.crc32(text.encode(errors="replace")), partition)


def _sort_key(operator: str, bounds: list[Any]) -> Callable[[Key], Any]:
    return (lambda entry: entry[0][: len(bounds[0])]) if operator == "BEGINS_WITH" else itemgetter(0)


class Table:
    def __init__(self, model: Any, watchers: list[Callable[[Change], None]]) -> None:
        self.keys: tuple[str, ...] = tuple(model.table_key_attrs)
        self.rows: dict[Key, Row] = {}
        self.indexes: dict[str | None, Index] = {None: Index(self.keys)}
        self._by_hash: list[tuple[int, Any]] | None = None
        """The table's partitions, from its first scan on."""
        self._model = model
        self._watchers = watchers
        self._types = {entry["AttributeName"]: entry["AttributeType"] for entry in model.attr}
        for index in model.all_indexes():
            keys = tuple(index.schema_key_attrs)
            projected = {*self.keys, *keys, *index.projection.get("NonKeyAttributes", [])}
            everything = index.projection["ProjectionType"] == "ALL"
            self.indexes[index.name] = Index(keys, None if everything else projected, index in model.global_indexes)
        self._key_limits = [
            limit for index in self.indexes.values() for limit in zip(index.keys, KEY_BYTES.values(), strict=False)
        ]
        for item in model.all_items():
            row = self.row(dict(item.attrs))
            self._store(self.key_in(row.plain), None, row)

    def scalar(self, name: str, value: Json) -> Any:
        """A key attribute as a Python value that sorts as DynamoDB sorts it."""
        if (content := value.get(kind := self._types[name])) is None:
            raise invalid(f"One or more parameter values were invalid: Type mismatch for key {name}")
        if not content:
            raise invalid(f"The AttributeValue for a key attribute cannot be empty. Key: {name}")
        return Decimal(content) if kind == "N" else content

    def key(self, key: Json) -> Key:
        if len(key) != len(self.keys):
            raise invalid("The provided key element does not match the schema")
        self._check_keys(key)
        return self.key_in(key)

    def key_in(self, item: Json) -> Key:
        for name in self.keys:
            if name not in item:
                raise invalid(f"One or more parameter values were invalid: Missing the key {name}")
        return tuple([self.scalar(name, item[name]) for name in self.keys])

    def row(self, attrs: Json) -> Row:
        return self.revised(_NO_ROW, attrs)

    def revised(self, old: Row, attrs: Json) -> Row:
        """The row that has these attributes. Those that it shares with `old` aren't measured or checked again."""
        added = plain({name: value for name, value in attrs.items() if value is not old.attrs.get(name)})
        dropped = {name: value for name, value in old.plain.items() if name in added or name not in attrs}
        size = old.size - item_size(dropped) + item_size(added)
        if size > ITEM_BYTES:
            raise invalid("Item size has exceeded the maximum allowed size")
        self._check_keys(added)
        return Row({name: added.get(name) or old.plain[name] for name in attrs}, attrs, size)

    def commit(self, key: Key, new: Row | None) -> None:
        old = self.rows.get(key)
        if (old and old.attrs) == (new and new.attrs):
            return
        self._store(key, old, new)
        row = new or old
        assert row
        self._mirror(row, old, new)
        keys = {name: row.plain[name] for name in self.keys}
        size = sum(image.size for image in (old, new) if image)
        for watcher in self._watchers:
            watcher(Change(keys, old.plain if old else None, new.plain if new else None, size))

    def index_writes(self, old: Row | None, new: Row | None) -> Iterator[tuple[str, int]]:
        """The partition and size of each: none if an entry stays as it is, and two if its key changes."""
        for name, index in self.indexes.items():
            if name is None:
                continue
            entries = [self._projected(index, row) for row in (old, new) if row and index.holds(row)]
            if len(entries) == 2 and all(entries[0].plain[key] == entries[1].plain[key] for key in index.keys):
                entries = entries[1:] if entries[0].plain != entries[1].plain else []
            for entry in entries:
                yield f"{name} {entry.attrs[index.keys[0]].value}", entry.size

    def pretend(self, keys: Json, item: Json | None) -> None:
        key = self.key_in(keys)
        if item or key in self.rows:
            self._store(key, self.rows.get(key), self.row(typed(item)) if item else None)

    def query(
        self, index: Index, condition: tuple[Json, str, list[Json]], after: Json | None, forward: bool
    ) -> Iterator[Row]:
        value, operator, limits = condition
        partition = self.scalar(index.keys[0], value)
        bounds = [self.scalar(index.keys[1], limit) for limit in limits]
        entries, low, high = index.span(partition, operator, bounds)
        if after is not None:
            if after.keys() != {*self.keys, *index.keys}:
                raise invalid("The provided starting key is invalid")
            place, entry = self._place(index, self.key_in(after), after)
            _, first, end = Index(index.keys, partitions={place: [entry]}).span(partition, operator, bounds)
            if first == end:
                raise invalid("The provided starting key is outside query boundaries")
            if forward:
                low = bisect_right(entries, entry)
            else:
                high = bisect_left(entries, entry)
        positions = range(low, high) if forward else range(high - 1, low - 1, -1)
        return (self._projected(index, self.rows[entries[position][-1]]) for position in positions)

    def scan(self, segment: int, segments: int, after: Json | None) -> Iterator[Row]:
        """As on AWS, partitions come in the order of their keys' hashes, and a segment is a range of those."""
        low, high = (_HASHES * each // segments for each in (segment, segment + 1))
        partitions, last = self.indexes[None].partitions, None if after is None else self.key(after)
        first = (low,) if last is None else _hashed(last[0])
        if not low <= first[0] < high:
            raise invalid("The provided starting key does not map to the provided segment")
        if self._by_hash is None:
            self._by_hash = sorted(map(_hashed, partitions))
        for at in range(bisect_left(self._by_hash, first), bisect_left(self._by_hash, (high,))):
            keys = (entry[-1] for entry in partitions[self._by_hash[at][1]])
            yield from (self.rows[key] for key in keys if last is None or key[0] != last[0] or key > last)

    def moto_item(self, row: Row) -> Any:
        # moto's constructor keeps every instance for ever, and measures the item again for each attribute.
        item: Any = object.__new__(Item)
        item.hash_key, item.range_key = row.attrs[self.keys[0]], row.attrs.get(self._model.range_key_attr)
        item.attrs = dict(row.attrs)
        return item

    def _projected(self, index: Index, row: Row) -> Row:
        if index.projected is None:
            return row
        item = {name: value for name, value in row.plain.items() if name in index.projected}
        return Row(item, {name: row.attrs[name] for name in item}, item_size(item))

    def _check_keys(self, item: Json) -> None:
        for name, limit in self._key_limits:
            if name in item:
                if value_size(item[name]) > limit:
                    raise invalid(f"Size of key {name} has exceeded the maximum of {limit} bytes")
                self.scalar(name, item[name])

    def _place(self, index: Index, key: Key, item: Json) -> tuple[Any, Key]:
        partition, *order = [self.scalar(name, item[name]) for name in index.keys]
        return partition, (*order, key)

    def _store(self, key: Key, old: Row | None, new: Row | None) -> None:
        had_its_partition = key[0] in self.indexes[None].partitions
        if new:
            self.rows[key] = new
        else:
            del self.rows[key]
        for index in self.indexes.values():
            was = self._place(index, key, old.plain) if old and index.holds(old) else None
            now = self._place(index, key, new.plain) if new and index.holds(new) else None
            if was and was != now:
                entries = index.partitions[was[0]]
                del entries[bisect_left(entries, was[1])]
                if not entries:
                    del index.partitions[was[0]]
            if now and was != now:
                insort(index.partitions.setdefault(now[0], []), now[1])
        if self._by_hash is not None and had_its_partition != (key[0] in self.indexes[None].partitions):
            if had_its_partition:
                del self._by_hash[bisect_left(self._by_hash, _hashed(key[0]))]
            else:
                insort(self._by_hash, _hashed(key[0]))

    def _mirror(self, row: Row, old: Row | None, new: Row | None) -> None:
        """Keep moto's own table in step, for an index's Scan, PartiQL, backups and a user's own streams."""
        item = self.moto_item(row)
        items, place = self._model.items, item.hash_key
        if item.range_key is not None:
            items, place = items[place], item.range_key
        if new:
            items[place] = item
        else:
            del items[place]
        if self._model.stream_shard is not None:
            self._model.stream_shard.add(old and self.moto_item(old), new and item)

"""Whom an erasure is for, and whom a value names."""

from __future__ import annotations

import enum
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from uuid import UUID

from crux_cloud._codec import MISSING, Match, canonical, value_at
from crux_cloud._store import ERASED, leftovers_of
from crux_cloud._util import Pattern, digits_or_same

from .strings import Strings, folded, values_within


class Verdict(enum.Enum):
    OWNED = enum.auto()
    SHARED = enum.auto()


class _Field(NamedTuple):
    """A field by which the person is known, such as `customer`, and the value that it has for the person."""

    path: Any
    value: Any


class Naming(NamedTuple):
    """Whom a value names, going by those objects in it that have the fields by which the person is known."""

    own: list[Any]
    """The objects that name the person."""
    others: list[Any]
    """The objects that name other people. Of an object that names the person too, this has only the other names."""
    other_names: set[str]
    """What the other people have in those fields."""

    @property
    def verdict(self) -> Verdict | None:
        if not self.own:
            return None
        return Verdict.SHARED if self.others else Verdict.OWNED

    @property
    def has_only_others(self) -> bool:
        return bool(self.others) and not self.own

    def strings(self) -> Strings:
        """Return the strings that only the person's objects have."""
        return Strings.of(self.own).without(Strings.of(self.others))


class Person:
    """The person as an erasure's match or tags describe them. In the erasure of a run or an instance, nothing does."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.pattern = Pattern(arguments["pattern"]) if "pattern" in arguments else None
        self.match = Match.read(arguments.get("match", []))
        self._payload_fields = [_Field(path, json.loads(text)) for path, text in self.match.conditions]
        tags = [_Field((name,), value) for name, value in arguments.get("tags", {}).items()]
        self._tag_fields = tags or self._payload_fields
        self.is_named_everywhere = "tags" in arguments or arguments.get("pattern") == "**"
        """If not, the match's fields may mean something else in a run's input, such as an order's id."""
        self.leftovers = leftovers_of(arguments)
        """Every erasure of this person keeps its leftovers under this id."""

    @property
    def may_be_named(self) -> bool:
        return bool(self._tag_fields)

    def covers_event(self, event_name: str, event_id: str, job: str) -> bool:
        """Return whether the event fits the pattern and is older than the job. It is a root if its payload matches."""
        return self.pattern is not None and event_id < job and self.pattern.matches(event_name)

    @property
    def name(self) -> str | None:
        """The value by which the person is known, if there is just one. Of several, one may be a whole tenant's."""
        if len(self._tag_fields) != 1:
            return None
        name = digits_or_same(self._tag_fields[0].value)
        return name if isinstance(name, str) and folded(name) else None

    @property
    def strings(self) -> Strings:
        return Strings(frozenset([folded(self.name)])) if self.name else Strings()

    def judge_instance_data(self, data: Any) -> Verdict | None:
        """Judge an instance's data by whom it names. Like an input, the data counts only if `is_named_everywhere`."""
        return self.named_in(data).verdict if self.is_named_everywhere else None

    def named_in(self, value: Any, tags: Mapping[str, str] | None = None) -> Naming:
        """Return whom the value names at any depth, together with whom the tags name."""
        naming = Naming([], [], set())
        if self._payload_fields:
            for candidate in _objects_in(value):
                _classify(candidate, self._payload_fields, naming)
        if tags and self._tag_fields:
            _classify(dict(tags), self._tag_fields, naming)
        return naming

    def named_in_tags(self, tags: Mapping[str, str]) -> Naming:
        return self.named_in(None, tags)

    def judge(self, value: Any, strings: Strings, tags: Mapping[str, str] | None = None) -> Verdict | None:
        """Judge a value that came of something shared, which had been given these `strings`."""
        if value == ERASED:  # Another person's erasure took the value, and what came of it may still be this person's.
            return Verdict.SHARED
        naming = self.named_in(value, tags)
        if naming.own:
            return naming.verdict
        is_someone_elses = naming.others and naming.other_names.isdisjoint(strings.own)
        if is_someone_elses:
            return None
        return Verdict.SHARED if strings.occur_in(value, self.strings.own) else None


def _objects_in(value: Any) -> Iterator[dict[Any, Any]]:
    pending = [value]
    while pending:
        value = pending.pop()
        pending += values_within(value)
        if isinstance(value, dict):
            yield value


def _classify(candidate: dict[Any, Any], fields: list[_Field], naming: Naming) -> None:
    """Add the object to the person's, to other people's, to both or to neither."""
    is_own = True
    other_names: set[str] = set()
    for field in fields:
        found = value_at(candidate, field.path)
        if found is MISSING:
            return
        is_a_list_of_names = isinstance(found, list | tuple | set | frozenset) and not isinstance(field.value, list)
        names = set(map(_as_name, found if is_a_list_of_names else [found]))
        own_name = _as_name(field.value)
        if own_name not in names:
            is_own = False
        other_names |= {name for name in names if name is not None and name != own_name}
    if is_own:
        naming.own.append(candidate)
    if other_names:
        naming.others.append(sorted(other_names) if is_own else candidate)
        naming.other_names.update(map(folded, other_names))


def _as_name(value: Any) -> str | None:
    """Return the value as text, the same for a whole number as for its digits. An object or None is nobody's name."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str | int | float | UUID):
        return str(value)
    is_a_flat_list = isinstance(value, list) and all(isinstance(each, str | int | float) for each in value)
    if value == {} or is_a_flat_list:
        return canonical(value)
    return None

"""Whom an erasure is for, and whom a value names."""

from __future__ import annotations

import enum
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from uuid import UUID

from crux_cloud._codec import MISSING, Match, canonical, value_at
from crux_cloud._store import ERASED
from crux_cloud._util import Pattern, digits_or_same

from .strings import Strings, folded, parts_of


class Verdict(enum.Enum):
    OWNED = enum.auto()
    SHARED = enum.auto()


class Naming(NamedTuple):
    """The objects of a value that have the fields by which the person is known."""

    own: list[Any]
    others: list[Any]
    other_names: set[str]
    """What those others have in the fields."""

    @property
    def verdict(self) -> Verdict | None:
        return None if not self.own else Verdict.SHARED if self.others else Verdict.OWNED

    @property
    def has_only_others(self) -> bool:
        return bool(self.others) and not self.own

    def strings(self) -> Strings:
        return Strings.of(self.own).without(Strings.of(self.others))


class Person:
    """An erasure of a run or of an instance has a person whom nothing names."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.pattern = Pattern(arguments["pattern"]) if "pattern" in arguments else None
        self.match = Match.read(arguments.get("match", []))
        self._fields = [(path, json.loads(text)) for path, text in self.match.conditions]
        self._tags = [((name,), value) for name, value in arguments.get("tags", {}).items()] or self._fields
        self.is_named_everywhere = "tags" in arguments or arguments.get("pattern") == "**"
        """Otherwise the match's fields may mean something else in a run's input, such as an order's id."""

    @property
    def may_be_named(self) -> bool:
        return bool(self._tags)

    def is_among(self, event_name: str, event_id: str, job: str) -> bool:
        """Whether the erasure starts from this event if its payload matches."""
        return self.pattern is not None and event_id < job and self.pattern.matches(event_name)

    @property
    def strings(self) -> Strings:
        """The value by which the person is known. Of several, one may be a whole tenant's."""
        name = digits_or_same(self._tags[0][1]) if len(self._tags) == 1 else None
        return Strings(frozenset([folded(name)])) if isinstance(name, str) and folded(name) else Strings()

    def named_in_data(self, data: Any) -> Verdict | None:
        """Judge an instance's data, which like an input counts only under the pattern `**`."""
        return self.named_in(data).verdict if self.is_named_everywhere else None

    def named_in(self, value: Any, tags: Mapping[str, str] | None = None) -> Naming:
        naming = Naming([], [], set())
        for each in _objects_in(value) if self._fields else ():
            _sort(each, self._fields, naming)
        if tags and self._tags:
            _sort(dict(tags), self._tags, naming)
        return naming

    def judge(self, value: Any, strings: Strings, tags: Mapping[str, str] | None = None) -> Verdict | None:
        """Judge a value that came of something shared, which had been given these `strings`."""
        if value == ERASED:  # Another person's erasure took it, and what came of it may still be this one's.
            return Verdict.SHARED
        naming = self.named_in(value, tags)
        if naming.own:
            return naming.verdict
        is_someone_elses = naming.others and naming.other_names.isdisjoint(strings.own)
        return Verdict.SHARED if not is_someone_elses and strings.occur_in(value, self.strings.own) else None


def _objects_in(value: Any) -> Iterator[dict[Any, Any]]:
    pending = [value]
    while pending:
        value = pending.pop()
        pending += parts_of(value)
        if isinstance(value, dict):
            yield value


def _sort(candidate: dict[Any, Any], fields: list[tuple[Any, Any]], naming: Naming) -> None:
    """Add the object to the person's, to other people's, to both or to neither."""
    is_own, other_names = True, set[str]()
    for path, wanted in fields:
        found = value_at(candidate, path)
        if found is MISSING:
            return
        is_a_list_of_names = isinstance(found, list | tuple | set | frozenset) and not isinstance(wanted, list)
        names = set(map(_as_name, found if is_a_list_of_names else [found]))
        is_own &= _as_name(wanted) in names
        other_names |= {name for name in names if name is not None and name != _as_name(wanted)}
    if is_own:
        naming.own.append(candidate)
    if other_names:
        naming.others.append(sorted(other_names) if is_own else candidate)
        naming.other_names.update(map(folded, other_names))


def _as_name(value: Any) -> str | None:
    """Give one form to a whole number and its digits. An object, or nothing, is nobody's name."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str | int | float | UUID):
        return str(value)
    if value == {} or (isinstance(value, list) and all(isinstance(each, str | int | float) for each in value)):
        return canonical(value)
    return None

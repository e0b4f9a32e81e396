"""A person's strings, by which a copy is recognised where nothing names whose it is."""

from __future__ import annotations

import dataclasses
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._store import ERASED, Judgement, Lead
from crux_cloud._types import Event

_LONGEST = 100  # A longer string is known by its two ends.
_MOST_STRINGS = 5000
_MOST_BYTES = 100_000
_FEWEST_DIGITS = 4  # A smaller number is a count, and means nothing by itself.
_FIELD_NAME = re.compile(r"[a-z_][a-zA-Z_]*\d?")
_ANY_TEXT = ""
"""The empty string occurs in every text. It stands for more strings than an item should hold."""


class Strings(NamedTuple):
    """A set of the person's strings, all in the form that `folded` gives."""

    own: frozenset[str] = frozenset()
    longer: frozenset[str] = frozenset()
    """Other people's strings that contain one of the person's, as `Anna` contains `Ann`."""

    @classmethod
    def of(cls, value: Any) -> Strings:
        """Collect the strings in a value, taking all of it for the person's."""
        own: set[str] = set()
        for text in map(folded, _texts(value, fewest_digits=_FEWEST_DIGITS)):
            is_distinctive = len(text) > 1 or not text.isascii()
            if is_distinctive and text != ERASED:
                own.update([text[:_LONGEST], text[-_LONGEST:]])
        return cls(frozenset(own))

    @classmethod
    def read(cls, stored: str | None) -> Strings:
        return cls(*map(frozenset, json.loads(stored))) if stored else cls()

    @classmethod
    def read_all(cls, records: Iterable[Judgement | Lead]) -> Strings:
        """Return all the strings that these judgements or leads have."""
        return cls().plus(*(cls.read(record.strings) for record in records))

    def write(self) -> str | None:
        """Return the form that is stored, which is None if there are no strings."""
        text = compact_json([sorted(self.own), sorted(self.longer)])
        is_too_much = _ANY_TEXT in self.own or len(self.own) > _MOST_STRINGS or len(text.encode()) > _MOST_BYTES
        if is_too_much:
            return compact_json([[_ANY_TEXT], []])
        return text if self.own else None

    def plus(self, *more: Strings) -> Strings:
        own = self.own.union(*(each.own for each in more))
        longer = self.longer.union(*(each.longer for each in more))
        return Strings(own, longer)

    def without(self, others: Strings) -> Strings:
        """Leave out the strings that other people's data has too, such as a currency or a status."""
        own = self.own - others.own
        if len(own) > _MOST_STRINGS:
            return Strings(own)
        together = "\n".join(others.own)
        contained = [text for text in own if text and text in together]
        longer = (other for other in others.own if any(text in other for text in contained))
        return Strings(own, self.longer.union(longer))

    def occur_in(self, value: Any, keys: Collection[str] = ()) -> bool:
        """Return whether the value has any of the strings. `keys` count even if they look like the names of fields."""
        text = searchable(value, keys)
        longest_first = sorted(self.longer - self.own, key=lambda other: (-len(other), other))
        for other in longest_first:
            text = text.replace(other, "\n")
        return bool(text) and any(_occurs(own, text) for own in self.own)

    def spans_in(self, texts: Mapping[str, str]) -> str:
        """Return where each string first stands in these texts, which tells nothing to whoever lacks the texts."""
        spans = []
        for own in sorted(self.own):
            for name, text in texts.items():
                if own in text:
                    start = text.index(own)
                    spans.append([name, len(text), start, start + len(own)])
                    break
        return compact_json(spans)

    @classmethod
    def from_spans(cls, spans: str, texts: Mapping[str, str]) -> Strings:
        """Read back what `spans_in` pointed at, in those of the texts that no erasure has changed since."""
        own = set()
        for name, length, start, end in json.loads(spans):
            text = texts.get(name, "")
            if len(text) == length:
                own.add(text[start:end])
        return cls(frozenset(own))


def folded(text: str) -> str:
    """Return the form in which texts are compared, whatever their letter case or their Unicode composition."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def searchable(value: Any, keys: Collection[str] = ()) -> str:
    """Return all the text of a value. Of its fields' names, only those among `keys` count."""
    texts = _texts(value, fewest_digits=1, keys=keys)
    return "\n".join(folded(text) for text in texts if text != ERASED)


def values_within(value: Any) -> Iterable[Any]:
    """Return what a decoded value holds, apart from any keys."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, Event):
        return [value.payload]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return value
    return vars(value).values() if dataclasses.is_dataclass(value) else ()


def _texts(value: Any, *, fewest_digits: int, keys: Collection[str] = ()) -> Iterator[str]:
    """Yield the text of each scalar in the value, at any depth."""
    pending = [value]
    while pending:
        value = pending.pop()
        pending += values_within(value)
        if isinstance(value, dict):  # A key that doesn't look like a field's name is data.
            pending += (key for key in value if not _FIELD_NAME.fullmatch(str(key)) or folded(str(key)) in keys)
        elif isinstance(value, bytes):
            yield value.decode(errors="replace")
        elif isinstance(value, int | float):
            if not isinstance(value, bool) and sum(map(str.isdigit, str(value))) >= fewest_digits:
                yield str(value)
        elif value is not None and not _is_a_container(value):
            yield str(value)


def _is_a_container(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset) or dataclasses.is_dataclass(value)


def _occurs(own: str, text: str) -> bool:
    """Return whether one of the person's strings is in the text.

    A number or a very short word must stand by itself, since it is a part of many a stranger's id.
    """
    if own not in text:
        return False
    is_a_word = own.isascii() and own.isalnum()
    if is_a_word and (own.isdigit() or len(own) <= 3):
        return re.search(rf"(?<![0-9a-z]){own}(?![0-9a-z])", text) is not None
    return True

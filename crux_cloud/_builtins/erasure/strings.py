"""A person's strings, by which a copy is recognised where nothing names whose it is."""

from __future__ import annotations

import dataclasses
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._store import ERASED
from crux_cloud._types import Event

_LONGEST = 100  # A longer string is known by its two ends.
_MOST, _MOST_BYTES = 5000, 100_000
_FEWEST_DIGITS = 4  # A smaller number is a count, and means nothing by itself.
_FIELD_NAME = re.compile(r"[a-z_][a-zA-Z_]*\d?")
_ANY_TEXT = ""
"""It occurs in every text, and stands for more strings than an item should hold."""


class Strings(NamedTuple):
    """They are all in the form that `folded` gives."""

    own: frozenset[str] = frozenset()
    longer: frozenset[str] = frozenset()
    """Other people's strings that contain one of them, as `Anna` contains `Ann`."""

    @classmethod
    def of(cls, *values: Any) -> Strings:
        texts = (folded(text) for value in values for text in _texts(value, fewest_digits=_FEWEST_DIGITS))
        telling = (text for text in texts if text != ERASED and (len(text) > 1 or not text.isascii()))
        return cls(frozenset(end for text in telling for end in (text[:_LONGEST], text[-_LONGEST:])))

    @classmethod
    def read(cls, stored: str | None) -> Strings:
        return cls(*map(frozenset, json.loads(stored))) if stored else cls()

    def write(self) -> str | None:
        text = compact_json([sorted(self.own), sorted(self.longer)])
        is_too_much = _ANY_TEXT in self.own or len(self.own) > _MOST or len(text.encode()) > _MOST_BYTES
        return compact_json([[_ANY_TEXT], []]) if is_too_much else text if self.own else None

    def plus(self, *more: Strings) -> Strings:
        return Strings(self.own.union(*(it.own for it in more)), self.longer.union(*(it.longer for it in more)))

    def without(self, others: Strings) -> Strings:
        """Leave out the strings that other people's data has too, such as a currency or a status."""
        own = self.own - others.own
        if len(own) > _MOST:
            return Strings(own)
        together = "\n".join(others.own)
        contained = [text for text in own if text and text in together]
        longer = (other for other in others.own if any(text in other for text in contained))
        return Strings(own, self.longer.union(longer))

    def occur_in(self, value: Any, keys: Collection[str] = ()) -> bool:
        """`keys` count even if they look like the names of fields."""
        text = searchable(value, keys)
        for other in sorted(self.longer - self.own, key=lambda other: (-len(other), other)):
            text = text.replace(other, "\n")
        return bool(text) and any(_occurs(own, text) for own in self.own)

    def spans_in(self, texts: Mapping[str, str]) -> str:
        """Say where the strings stand in these texts, which tells nothing to whoever lacks the texts."""
        spans = []
        for own in sorted(self.own):
            if (name := next((name for name, text in texts.items() if own in text), None)) is not None:
                start = texts[name].index(own)
                spans.append([name, len(texts[name]), start, start + len(own)])
        return compact_json(spans)

    @classmethod
    def at(cls, spans: str, texts: Mapping[str, str]) -> Strings:
        """Read back what `spans_in` pointed at, in those of the texts that no erasure has changed since."""
        intact = (
            (name, start, end) for name, length, start, end in json.loads(spans) if len(texts.get(name, "")) == length
        )
        return cls(frozenset(texts.get(name, "")[start:end] for name, start, end in intact))


def folded(text: str) -> str:
    """Give the form in which texts are compared, whatever their letter case or their Unicode composition."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def searchable(value: Any, keys: Collection[str] = ()) -> str:
    """Give all the text of a value. Of its fields' names, only those among `keys` count."""
    texts = _texts(value, fewest_digits=1, keys=keys)
    return "\n".join(folded(text) for text in texts if text != ERASED)


def parts_of(value: Any) -> Iterable[Any]:
    """Give what a decoded value holds, apart from any keys."""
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
    pending = [value]
    while pending:
        value = pending.pop()
        pending += parts_of(value)
        if isinstance(value, dict):  # A key that doesn't look like a field's name is data.
            pending += (key for key in value if not _FIELD_NAME.fullmatch(str(key)) or folded(str(key)) in keys)
        elif isinstance(value, bytes):
            yield value.decode(errors="replace")
        elif isinstance(value, int | float):
            if not isinstance(value, bool) and sum(map(str.isdigit, str(value))) >= fewest_digits:
                yield str(value)
        elif not (
            value is None or isinstance(value, list | tuple | set | frozenset) or dataclasses.is_dataclass(value)
        ):
            yield str(value)


def _occurs(own: str, text: str) -> bool:
    """A number or a very short word must stand by itself, since it is a part of many a stranger's id."""
    if own not in text:
        return False
    if own.isascii() and own.isalnum() and (own.isdigit() or len(own) <= 3):
        return re.search(rf"(?<![0-9a-z]){own}(?![0-9a-z])", text) is not None
    return True

"""Telling whether a value quotes an erased one, in a run that has other people's data too.

A worklist keeps the words as short hashes, so that the answer doesn't depend on what has been erased already.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from crux_cloud._store import ERASED_JSON

Words = frozenset[int]

EVERY_WORD: Words = frozenset([-1])
"""It stands for more than a worklist's item should hold."""
_MOST = 2000
_WORD = re.compile(r"(?!\d{1,3}\b)\w{2,}")  # Without small numbers, which mean nothing by themselves.


def words_of(texts: Iterable[str | None]) -> Words:
    """Of the values in these stored JSON texts. Their fields' names are no one's data."""
    words: set[int] = set()
    for word in _hashed(texts, with_names=False):
        words.add(word)
        if len(words) > _MOST:
            return EVERY_WORD
    return frozenset(words)


def joined(*parts: Words) -> Words:
    words = frozenset[int]().union(*parts)
    return EVERY_WORD if len(words) > _MOST or words >= EVERY_WORD else words


def without_those_of(words: Words, texts: Iterable[str | None]) -> Words:
    return words.difference(_hashed(texts, with_names=True)) if words else words


def quotes(words: Words, texts: Iterable[str | None]) -> bool:
    if words == EVERY_WORD:
        return any(texts)
    return bool(words) and not words.isdisjoint(_hashed(texts, with_names=True))


def _hashed(texts: Iterable[str | None], *, with_names: bool) -> Iterator[int]:
    for text in (text for text in texts if text and text != ERASED_JSON):
        for leaf in _leaves(json.loads(re.sub(r"^([a-z]+:)+", "", text)), with_names=with_names):
            yield from (zlib.crc32(word.encode(errors="replace")) for word in _WORD.findall(leaf.casefold()))


def _leaves(value: Any, *, with_names: bool) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value.values(), *(value if with_names else ())]
        elif isinstance(value, list):
            pending += value
        elif not (value is None or isinstance(value, bool)):
            yield str(value)

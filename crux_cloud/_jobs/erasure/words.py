"""Telling whether a value quotes an erased one, in a run that has other people's data too.

A worklist keeps the words as short hashes, so that the answer doesn't depend on what has been erased already.
"""

from __future__ import annotations

import inspect
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from crux_cloud._store import ERASED_JSON

Words = frozenset[int]

EVERY_WORD: Words = frozenset([-1])
"""It stands for more than a worklist's item should hold."""
_MOST = 5000
_WORD = re.compile(r"(?!\d{1,3}\b)\w{2,}|[^\W\x00-\x7f]")  # Without small numbers, which mean nothing by themselves.


def words_of(texts: Iterable[str | None]) -> Words:
    """Of the values in these stored JSON texts. Their fields' names are no one's data."""
    words: set[int] = set()
    for word in _hashed(texts, with_names=False):
        words.add(word)
        if len(words) > _MOST:
            return EVERY_WORD
    return frozenset(words)


def words_in_code(body: Callable[..., Any]) -> Words:
    """The one-word strings in a function and in those of its module that it names, such as a status or a field."""
    pending: list[Any] = [body]
    seen, constants = set(), list[str]()
    while pending:
        it = pending.pop()
        if isinstance(it, FunctionType) and it.__module__ == body.__module__ and it not in seen:
            seen.add(it)
            named = inspect.getclosurevars(it)
            pending += [it.__code__, *filter(callable, [*named.globals.values(), *named.nonlocals.values()])]
        elif isinstance(it, CodeType | tuple):
            pending += it.co_consts if isinstance(it, CodeType) else it
        elif isinstance(it, str) and it.isidentifier():
            constants.append(it)
    return frozenset(_hashed([json.dumps(constants)], with_names=False))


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
            pending += [*value.values(), *(value if with_names else ()), *_as_one_word(value)]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str) and len(value) == 3 and value.isdigit():  # As text, it is a code and no count.
            yield f"code{value}"
        elif not (value is None or isinstance(value, bool)):
            yield str(value)


def _as_one_word(fields: dict[str, Any]) -> Iterator[str]:
    """An object with a value that is too short to be a word is still known when it is copied whole."""
    plain = {name: it for name, it in fields.items() if type(it) in (str, int, float)}
    if any(not _WORD.search(str(it)) for it in plain.values()):
        yield f"object{zlib.crc32(json.dumps(plain, sort_keys=True).encode())}"

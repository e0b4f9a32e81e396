"""A run's input as text.

Plain JSON is stored as it is. Anything else is stored as a result would be, after a prefix that no JSON starts with.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from crux_cloud._errors import SignalError
from crux_cloud._types import Event

from .exact import RECORDS, SCALARS, decode_part, decode_result, encode_result, wrap_types
from .json_text import canonical, checked_text, compact_json, digest, parse_json
from .limits import ValuePath, Walk
from .payloads import is_plain, normalize, normalize_part

_EXACT = "exact:"
_COLLECTIONS = (Mapping, list, tuple, set, frozenset)


def encode_input(given: Any, what: str) -> str:
    if is_plain(given, what):
        return checked_text(given, what)
    kept = _with_known_types(given, what)
    if is_plain(kept, what):
        return checked_text(kept, what)
    return _EXACT + encode_result(kept, what, lambda: None)


def event_as_input(event: Event[Any]) -> str:
    """Encode a stored event without checks: its payload has passed them all, and may be as large as any value."""
    return _EXACT + compact_json(wrap_types(event, (), _UncheckedWalk(event, "")))


class _UncheckedWalk(Walk):
    def visit(self, *_: Any) -> None:
        pass


def is_exact(text: str) -> bool:
    return text.startswith(_EXACT)


def decode_input(text: str) -> Any:
    return decode_result(text.removeprefix(_EXACT)) if is_exact(text) else json.loads(text)


def decode_in_pieces(text: str, field: str) -> tuple[dict[str, Any], Iterator[Any]]:
    """Decode an input that is an object whose last field is a long list, without having all of that list in memory.

    Return the other fields, which must be texts or numbers, and the list's items.
    """
    opening = f"{compact_json(field)}:["
    start = text.index(opening) + len(opening)
    decode = decode_part if is_exact(text) else json.JSONDecoder().raw_decode

    def items(at: int) -> Iterator[Any]:
        while text[at] != "]":
            item, at = decode(text, at)
            yield item
            at += text[at] == ","

    return decode_input(text[:start] + "]}"), items(start)


def parse_input(body: bytes) -> Any:
    """Read what `encode_input` writes, from a client that can't be trusted to have used that function."""
    wrapped = normalize(parse_json(body.removeprefix(_EXACT.encode())))
    try:
        return decode_result(compact_json(wrapped))
    except (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError):
        raise SignalError("The body has a value whose type can't be read.", code="malformed") from None


def input_digest(given: Any, text: str) -> str:
    """Return the digest by which a repeat of an idempotency key is known. `text` is `given`, encoded.

    Inputs that have a JSON form are compared by JSON's equality, and others by their encoded form.
    """
    try:
        return digest(normalize(given) if is_exact(text) else json.loads(text))
    except SignalError:
        return digest(_in_fixed_order(json.loads(text.removeprefix(_EXACT))))


def _with_known_types(given: Any, what: str) -> Any:
    """Return a copy in which only the parts that would need a declared type, such as models, have become JSON."""
    walk = Walk(given, what)

    def copy(value: Any, path: ValuePath) -> Any:
        kind = type(value)
        if not (kind in SCALARS or kind in RECORDS or isinstance(value, _COLLECTIONS)):
            return normalize_part(value, path, walk)
        walk.visit(value, path)
        if kind in SCALARS:
            return value
        if kind in RECORDS:
            return replace(value, **{name: copy(part, (*path, name)) for name, part in vars(value).items()})
        try:
            if isinstance(value, Mapping):
                return {copy(key, path): copy(part, (*path, key)) for key, part in value.items()}
            parts = [copy(part, (*path, at)) for at, part in enumerate(value)]
            return kind(parts) if kind in (tuple, set, frozenset) else parts
        except TypeError:
            raise walk.refuse(path, "a model can't be a key, or a member of a set") from None

    return copy(given, ())


def _in_fixed_order(form: Any) -> Any:
    """Return an encoded form with the members of its wrapped sets and dicts sorted."""
    if isinstance(form, list):
        return list(map(_in_fixed_order, form))
    if not isinstance(form, dict):
        return form
    ordered = {key: _in_fixed_order(part) for key, part in form.items()}
    if ordered.get("$") in ("set", "frozenset", "dict"):
        ordered["v"].sort(key=canonical)
    return ordered

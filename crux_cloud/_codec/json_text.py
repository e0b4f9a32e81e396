"""JSON as text: writing it, parsing it, and telling when two values are equal."""

from __future__ import annotations

import hashlib
import json
from decimal import Decimal
from typing import Any

from crux_cloud._errors import Issue, SignalError

from .limits import MAX_BYTES, MAX_DEPTH, invalid, too_large

# Given any option, `json.dumps` would make a new encoder for each call.
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_DECODER = json.JSONDecoder()
_ARRAYS = (list, tuple)
_ITEMS_AT_ONCE = 1000


def compact_json(value: Any) -> str:
    return _COMPACT.encode(value)


def read_stored_json(text: str) -> Any:
    """Parse text that `compact_json` wrote. It takes half the time of `json.loads`, which looks for white space."""
    value, _ = _DECODER.raw_decode(text)
    return value


def checked_text(value: Any, what: str) -> str:
    """Write JSON values as text, and refuse text that can't be stored."""
    text = _json_in_pieces(value)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise invalid(what, Issue("", "it has text that is not Unicode (a lone surrogate)")) from None
    if size > MAX_BYTES:
        raise too_large(what, size)
    return text


def _json_in_pieces(value: Any) -> str:
    """Write what `compact_json` does. Before Python 3.12, that holds a string for each item of a list until its end."""
    if _is_long_list(value):
        starts = range(0, len(value), _ITEMS_AT_ONCE)
        return f"[{','.join(compact_json(value[at : at + _ITEMS_AT_ONCE])[1:-1] for at in starts)}]"
    if type(value) is dict and any(map(_is_long_list, value.values())):
        return f"{{{','.join(f'{compact_json(key)}:{_json_in_pieces(part)}' for key, part in value.items())}}}"
    return compact_json(value)


def _is_long_list(value: Any) -> bool:
    return type(value) is list and len(value) > _ITEMS_AT_ONCE


def canonical(value: Any) -> str:
    """Return text that is the same for two JSON values exactly if they are equal."""
    return _CANONICAL.encode(_whole_numbers(value))


def _whole_numbers(value: Any) -> Any:
    """Return a copy in which each float that is a whole number is an int."""
    if type(value) is str:  # The commonest case by far.
        return value
    if isinstance(value, float) and value.is_integer():
        # By its digits, as JSON has it: 1e23 equals 10**23, though the nearest float doesn't.
        return int(Decimal(repr(value)))
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, _ARRAYS):
        return [_whole_numbers(item) for item in value]
    return value


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()


def parse_json(document: bytes | str, what: str = "The body") -> Any:
    """Parse JSON from outside: a request, a message or a file."""
    try:
        encoded = document.encode() if isinstance(document, str) else document
        text = encoded.decode("utf-8-sig")
        return json.loads(text, object_pairs_hook=_unambiguous_object, parse_constant=_refuse_constant)
    except RecursionError:
        reason = f"it is nested more than {MAX_DEPTH} deep"
    except UnicodeError:
        reason = "it is not UTF-8"
    except ValueError as error:
        reason = str(error)
    raise SignalError(f"{what} is not valid JSON: {reason}. Give one JSON value, in UTF-8.", code="malformed")


def _unambiguous_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members and canonical(members[key]) != canonical(value):
            raise ValueError(f"the key {key[:80]!r} appears twice in one object, with different values")
        members[key] = value
    return members


def _refuse_constant(name: str) -> None:
    raise ValueError(f"JSON has no {name}")

"""Payloads as JSON: what is accepted, how it is written, and when two are equal."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from crux_cloud._errors import Issue, SignalError

from .models import dump_model, is_container, is_model, serialized_parts

MAX_BYTES = 5 * 1024 * 1024
MAX_DEPTH = 64
# Each takes a hundred times the memory of its two brackets, and as a model several times that again.
MAX_CONTAINERS = 250_000
# Python refuses to print or parse longer integers.
_MAX_DIGITS = 4300
_INTEGER_LIMIT = 10**_MAX_DIGITS
# Sizes that are counted along the way are rough, so they refuse only what is well past the limit.
_ROUGH_LIMIT = 2 * MAX_BYTES
_LONG_WALK = 200_000

ValuePath = tuple[str | int, ...]


def show_path(path: Iterable[object]) -> str:
    shown = ".".join(str(part)[:80] for part in path)
    return shown if shown.isprintable() else ascii(shown)


def invalid(what: str, *issues: Issue) -> SignalError:
    listed = "; ".join(map(str, issues[:5])) + ("; and more" if len(issues) > 5 else "")
    return SignalError(f"{what} is refused: {listed}.", issues=issues[:100])


def too_large(what: str, size: int | None = None) -> SignalError:
    measured = "is larger than" if size is None else f"is {size:,} bytes, over"
    return SignalError(
        f"{what} {measured} the limit of {MAX_BYTES:,} bytes. Put the data in S3 and pass its key.", code="too_large"
    )


def _too_many_containers(what: str) -> SignalError:
    return SignalError(
        f"{what} is over the limit of {MAX_CONTAINERS:,} objects and arrays. Put the data in S3 and pass its key.",
        code="too_large",
    )


def _own_size(value: object) -> int:
    if isinstance(value, str | bytes):
        return 2 + len(value)
    if isinstance(value, Decimal):
        return 2 + len(str(value))
    return 2 + (min(value.bit_length() // 4, _MAX_DIGITS) if isinstance(value, int) else 0)


def check_extent(value: object, what: str) -> None:
    """Refuse a value that is huge as text, before pydantic expands it. A part that is shared is measured once."""
    sizes: dict[int, tuple[object, int]] = {}

    def measure(part: object, depth: int) -> int:
        if not is_container(part):
            return _own_size(part)
        if id(part) not in sizes:
            if len(sizes) >= MAX_CONTAINERS:
                raise _too_many_containers(what)
            if depth > 2 * MAX_DEPTH:
                raise invalid(what, Issue("", f"it is nested more than {MAX_DEPTH} deep"))
            sizes[id(part)] = (part, 0)  # A cycle is left to whatever writes it, since a serializer may break it.
            size = _own_size(part)
            for inner in serialized_parts(part):
                size += measure(inner, depth + 1)
                if size > _ROUGH_LIMIT:
                    raise too_large(what)
            sizes[id(part)] = (part, size)
        return sizes[id(part)][1]

    measure(value, 0)


class Walk:
    """Bounds one walk over a user's value, which may be cyclic, or small in memory and huge as text."""

    def __init__(self, root: object, what: str) -> None:
        self.what = what
        self._root = root
        self._measured = False
        self._size = 0
        self._containers = 0

    def refuse(self, path: ValuePath, reason: str) -> SignalError:
        return invalid(self.what, Issue(show_path(path), reason))

    def measure(self) -> None:
        if not self._measured:
            self._measured = True
            check_extent(self._root, self.what)

    def visit(self, value: object, path: ValuePath) -> None:
        self._size += _own_size(value)
        if self._size > _ROUGH_LIMIT:
            raise too_large(self.what)
        if self._size > _LONG_WALK:
            self.measure()  # Walking shared parts up to the limit would take seconds.
        self._containers += isinstance(value, dict | list | tuple)
        if self._containers > MAX_CONTAINERS:
            raise _too_many_containers(self.what)
        if len(path) > MAX_DEPTH:
            raise self.refuse(path[:3], f"it is nested more than {MAX_DEPTH} deep, or contains itself")
        if isinstance(value, float) and not math.isfinite(value):
            raise self.refuse(path, "JSON has no NaN or infinity")
        if isinstance(value, int) and abs(value) >= _INTEGER_LIMIT:
            raise self.refuse(path, f"an integer may have {_MAX_DIGITS} digits at most")


def is_plain(given: Any, what: str) -> bool:
    walk = Walk(given, what)

    def plain(value: Any, path: ValuePath) -> bool:
        walk.visit(value, path)
        if type(value) is dict:
            return all(
                type(key) is str and plain(key, path) and plain(item, (*path, key)) for key, item in value.items()
            )
        if type(value) is list:
            return all(plain(item, (*path, at)) for at, item in enumerate(value))
        return value is None or type(value) in (str, int, float, bool)

    if plain(given, ()):
        return True
    walk.measure()  # The walk stopped at the first part that isn't JSON.
    return False


def normalize(payload: object, what: str = "The payload") -> Any:
    """A copy of `payload` made of JSON values alone."""
    return normalize_part(payload, (), Walk(payload, what))


def normalize_part(value: Any, path: ValuePath, walk: Walk) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        walk.visit(value, path)
        return value
    if isinstance(value, Mapping):
        walk.visit(value, path)
        return {_text_key(key, path, walk): normalize_part(item, (*path, key), walk) for key, item in value.items()}
    if isinstance(value, list | tuple):
        walk.visit(value, path)
        return [normalize_part(item, (*path, at), walk) for at, item in enumerate(value)]
    if is_model(value):
        walk.measure()
    try:
        return normalize_part(_json_form(value), path, walk)
    except ValueError as error:
        raise walk.refuse(path, str(error)) from None


def _text_key(key: object, path: ValuePath, walk: Walk) -> str:
    if not isinstance(key, str):
        raise walk.refuse(path, f"keys must be text, not {type(key).__name__}")
    walk.visit(key, path)
    return str.__str__(key)


def _json_form(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Decimal):
        return _exact_number(value)
    if isinstance(value, date | UUID):
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value)
    if is_model(value):
        return dump_model(value)
    for plain, convert in ((str, str.__str__), (int, int), (float, float)):
        if isinstance(value, plain):
            return convert(value)
    raise ValueError(f"a value of type {type(value).__name__} is not JSON; convert it, or use a pydantic model")


def _exact_number(value: Decimal) -> int | float:
    if value.is_finite() and value.adjusted() < _MAX_DIGITS:
        if value == value.to_integral_value():
            return int(value)
        if Decimal(repr(float(value))) == value:
            return float(value)
    raise ValueError("this Decimal can't be kept exactly as a JSON number; pass it as text")


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def checked_text(value: Any, what: str) -> str:
    """JSON values as text that can be stored."""
    text = compact_json(value)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise invalid(what, Issue("", "it has text that is not Unicode (a lone surrogate)")) from None
    if size > MAX_BYTES:
        raise too_large(what, size)
    return text


def canonical(value: Any) -> str:
    """Text that is the same for two JSON values exactly if they are equal."""
    return json.dumps(_whole_numbers(value), sort_keys=True, separators=(",", ":"))


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        # By its digits, as JSON has it: 1e23 equals 10**23, though the nearest float doesn't.
        return int(Decimal(repr(value)))
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return value


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()


def parse_json(document: bytes | str, what: str = "The body") -> Any:
    """JSON from outside: a request, a message or a file."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members and canonical(members[key]) != canonical(value):
                raise ValueError(f"the key {key[:80]!r} appears twice in one object, with different values")
            members[key] = value
        return members

    def no_constant(name: str) -> None:
        raise ValueError(f"JSON has no {name}")

    try:
        text = (document.encode() if isinstance(document, str) else document).decode("utf-8-sig")
        return json.loads(text, object_pairs_hook=without_repeats, parse_constant=no_constant)
    except RecursionError:
        reason = f"it is nested more than {MAX_DEPTH} deep"
    except UnicodeError:
        reason = "it is not UTF-8"
    except ValueError as error:
        reason = str(error)
    raise SignalError(f"{what} is not valid JSON: {reason}. Give one JSON value, in UTF-8.", code="malformed")

"""A run's input as text. One that is given in Python keeps its types, as a step's result does."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from . import _json, _results
from ._errors import SignalError

# Plain JSON is stored as it is. Anything else is stored as a result would be, after a mark that no JSON starts with.
_EXACT = "exact:"
_CONTAINERS = (Mapping, list, tuple, set, frozenset)


def encode_input(given: Any, what: str) -> str:
    if _json.is_plain(given, what):
        return _json.checked_text(given, what)
    kept = _with_known_types(given, what)
    if _json.is_plain(kept, what):
        return _json.checked_text(kept, what)
    return _EXACT + _results.encode(kept, what, lambda: None)


def is_exact(text: str) -> bool:
    return text.startswith(_EXACT)


def decode_input(text: str) -> Any:
    return _results.decode(text.removeprefix(_EXACT)) if is_exact(text) else json.loads(text)


def parse_input(body: bytes) -> Any:
    """What `encode_input` made, from a client that can't be trusted to have used it."""
    tagged = _json.normalize(_json.parse(body.removeprefix(_EXACT.encode())))
    try:
        return _results.decode(_json.dumps(tagged))
    except (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError):
        raise SignalError("The body has a value whose type can't be read.", code="malformed") from None


def input_digest(given: Any, text: str) -> str:
    """By which a repeat of an idempotency key is known: JSON's equality, for all that has a JSON form."""
    try:
        return _json.digest(_json.normalize(given) if is_exact(text) else json.loads(text))
    except SignalError:
        return _json.digest(_in_fixed_order(json.loads(text.removeprefix(_EXACT))))


def _with_known_types(given: Any, what: str) -> Any:
    """A copy in which only what a result can't hold without a declared type, such as a model, has become JSON."""
    walk = _json.Walk(given, what)

    def copy(value: Any, path: _json.Path) -> Any:
        kind = type(value)
        if not (kind in _results.SCALARS or kind in _results.RECORDS or isinstance(value, _CONTAINERS)):
            return _json.normalize_part(value, path, walk)
        walk.visit(value, path)
        if kind in _results.SCALARS:
            return value
        if kind in _results.RECORDS:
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
    if isinstance(form, list):
        return list(map(_in_fixed_order, form))
    if not isinstance(form, dict):
        return form
    ordered = {key: _in_fixed_order(part) for key, part in form.items()}
    if ordered.get("$") in ("set", "frozenset", "dict"):
        ordered["v"].sort(key=_json.canonical)
    return ordered

"""Turning a user's payload into JSON values, or refusing it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from .limits import MAX_DIGITS, ValuePath, Walk
from .models import JSON_SCALARS, dump_model, is_model


def is_plain(given: Any, what: str) -> bool:
    """Tell whether a value is made of JSON's own types alone. One that is over a limit is refused."""
    walk = Walk(given, what)
    if _is_plain_part(given, (), walk):
        return True
    walk.measure()  # The walk stopped at the first part that isn't JSON.
    return False


def _is_plain_part(value: Any, path: ValuePath, walk: Walk) -> bool:
    walk.visit(value, path)
    if type(value) is dict:
        return all(
            type(key) is str and _is_plain_part(key, path, walk) and _is_plain_part(item, (*path, key), walk)
            for key, item in value.items()
        )
    if type(value) is list:
        return all(_is_plain_part(item, (*path, at), walk) for at, item in enumerate(value))
    return type(value) in JSON_SCALARS


def normalize(payload: object, what: str = "The payload") -> Any:
    """Return a copy of `payload` that is made of JSON values alone."""
    return normalize_part(payload, (), Walk(payload, what))


def normalize_part(value: Any, path: ValuePath, walk: Walk) -> Any:
    """Normalize the part at `path`, within the limits of a walk over the whole value."""
    if type(value) in JSON_SCALARS:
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
    """Convert a value of a type that JSON lacks, or raise ValueError with the reason why it can't be."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Decimal):
        return _exact_number(value)
    if isinstance(value, date | UUID):
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value)
    if is_model(value):
        return dump_model(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    raise ValueError(f"a value of type {type(value).__name__} is not JSON; convert it, or use a pydantic model")


def _exact_number(value: Decimal) -> int | float:
    if value.is_finite() and value.adjusted() < MAX_DIGITS:
        if value == value.to_integral_value():
            return int(value)
        if Decimal(repr(float(value))) == value:
            return float(value)
    raise ValueError("this Decimal can't be kept exactly as a JSON number; pass it as text")

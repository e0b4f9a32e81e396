"""Step results and run outputs as text that gives back an equal value of the same type."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from ._annotations import schema_for
from ._errors import ConfigError, SignalError
from ._json import Path, Walk, checked_text, normalize
from ._records import Event, Failure, Receipt, Run, StepInfo, Transition, Wait, from_fields

# A value that JSON lacks is written {"$": tag, "v": form}. One that needs its declared type has a prefix.
_TYPED = "typed:"

TypeSource = Callable[[], Any]
"""Gives the declared type, or None. It is asked only when needed, as resolving annotations is slow."""


class _NeedsTypeError(Exception):
    def __init__(self, refusal: SignalError) -> None:
        self.refusal = refusal


def _write_datetime(value: datetime) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold]


def _read_datetime(form: list[Any]) -> datetime:
    text, zone, fold = form
    value = datetime.fromisoformat(text).replace(fold=fold)
    return value.replace(tzinfo=ZoneInfo(zone)) if zone else value


# The tags are part of the format, and so are these classes' field names, which are public.
RECORDS: dict[type, str] = {
    Event: "Event",
    Failure: "Failure",
    Receipt: "Receipt",
    Run: "Run",
    StepInfo: "StepInfo",
    Transition: "Transition",
    Wait: "Wait",
}
SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    datetime: (_write_datetime, _read_datetime),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (lambda value: [value.days, value.seconds, value.microseconds], lambda form: timedelta(*form)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
}
_READERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: read for kind, (_, read) in SCALARS.items()},
    **{kind.__name__: kind for kind in (tuple, set, frozenset, dict)},
    **{tag: partial(from_fields, kind) for kind, tag in RECORDS.items()},
}


def encode(value: Any, what: str, declared: TypeSource) -> str:
    try:
        return checked_text(_tagged(value, (), Walk(value, what)), what)
    except _NeedsTypeError as need:
        annotation = declared()
        if annotation in (None, Any, Event, Run):
            if type(value) not in (Event, Run):
                raise need.refusal from None
            untyped = _without_types(value)
            return checked_text(_tagged(untyped, (), Walk(untyped, what)), what)
    return _TYPED + checked_text(schema_for(annotation).dump(value, what), what)


def _without_types(record: Any) -> Any:
    """An event or a run that holds models, as a reader without the app's code would get it."""
    if isinstance(record, Event):
        return replace(record, payload=normalize(record.payload))
    if isinstance(record, Run):
        return replace(record, input=_without_types(record.input), output=_without_types(record.output))
    return normalize(record)


def decode(text: str, what: str = "The result", declared: TypeSource | None = None) -> Any:
    """Without `declared`, a model or dataclass comes back in its JSON form."""
    if not text.startswith(_TYPED):
        return _DECODER.decode(text)
    form = json.loads(text.removeprefix(_TYPED))
    if declared is None:
        return form
    annotation = declared()
    if annotation is None:
        raise ConfigError(f"{what} was recorded with a type that is no longer declared.", code="code_changed")
    return schema_for(annotation).load(form, what)


def _tagged(value: Any, path: Path, walk: Walk) -> Any:
    walk.visit(value, path)
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is dict and "$" not in value and all(type(key) is str for key in value):
        walk.visit("".join(value), path)
        return {key: _tagged(item, (*path, key), walk) for key, item in value.items()}
    if kind is Decimal and value.is_nan():
        raise walk.refuse(path, "NaN is not equal to itself")
    if kind in SCALARS:
        return {"$": kind.__name__, "v": SCALARS[kind][0](value)}
    if kind in RECORDS:
        return {"$": RECORDS[kind], "v": _tagged(vars(value), path, walk)}
    if kind in (list, tuple, set, frozenset):
        parts = list(value)
    elif kind is dict:
        parts = [list(pair) for pair in value.items()]
    else:
        remedy = "return JSON values, or declare the type with a return annotation or returns="
        raise _NeedsTypeError(walk.refuse(path, f"a value of type {kind.__name__} can't be recorded; {remedy}"))
    form = [_tagged(part, (*path, at), walk) for at, part in enumerate(parts)]
    return form if kind is list else {"$": kind.__name__, "v": form}


def _untagged(form: dict[str, Any]) -> Any:
    if "$" not in form:
        return form
    # A newer version's type can only be in a field that this one ignores: elsewhere its item's format is newer.
    return _READERS[form["$"]](form["v"]) if form["$"] in _READERS else form["v"]


_DECODER = json.JSONDecoder(object_hook=_untagged)

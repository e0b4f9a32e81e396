"""Results and outputs as text that gives back an equal value of the same type.

A value of a type that JSON lacks is *wrapped*: it is written as {"$": its type's name, "v": its form}. A result that
can be read only with its declared type, such as a model, is written by that type's schema, after a prefix.
"""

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

from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._types import (
    Answer,
    AnswerReceipt,
    Event,
    Failure,
    Instance,
    Receipt,
    Run,
    Schedule,
    StepInfo,
    Transition,
    Wait,
    from_fields,
)

from .annotations import schema_for
from .json_text import checked_text
from .limits import ValuePath, Walk
from .models import JSON_SCALARS
from .payloads import normalize

_TYPED = "typed:"

TypeSource = Callable[[], Any]
"""Gives the declared type, or None. It is asked only when needed, as resolving annotations is slow."""


class _NeedsTypeError(Exception):
    """A part can't be written without a declared type. `refusal` is the error to raise if none is declared."""

    def __init__(self, refusal: SignalError) -> None:
        self.refusal = refusal


def _write_datetime(value: datetime) -> list[Any]:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold]


def _read_datetime(form: list[Any]) -> datetime:
    text, zone, fold = form
    value = datetime.fromisoformat(text).replace(fold=fold)
    return value.replace(tzinfo=ZoneInfo(zone)) if zone else value


# These names are part of the format, and so are the classes' field names, which are public.
RECORDS: dict[type, str] = {
    Answer: "Answer",
    AnswerReceipt: "AnswerReceipt",
    Event: "Event",
    Failure: "Failure",
    Instance: "Instance",
    Receipt: "Receipt",
    Run: "Run",
    Schedule: "Schedule",
    StepInfo: "StepInfo",
    Transition: "Transition",
    Wait: "Wait",
}
_SCALAR_WRITERS: dict[type, Callable[[Any], Any]] = {
    bytes: lambda value: base64.b64encode(value).decode(),
    datetime: _write_datetime,
    date: date.isoformat,
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    Decimal: str,
    UUID: str,
}
SCALARS = frozenset(_SCALAR_WRITERS)
_READERS: dict[str, Callable[[Any], Any]] = {
    "bytes": base64.b64decode,
    "datetime": _read_datetime,
    "date": date.fromisoformat,
    "timedelta": lambda form: timedelta(*form),
    "Decimal": Decimal,
    "UUID": UUID,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    **{name: partial(from_fields, kind) for kind, name in RECORDS.items()},
}


def encode_result(value: Any, what: str, declared: TypeSource) -> str:
    """Write a value as text. The declared type is used only if some part can't be written without it."""
    try:
        return _wrapped_text(value, what)
    except _NeedsTypeError as need:
        annotation = declared()
        names_no_model = annotation in (None, Any, Event, Instance, Instance | None, Run, Schedule, Schedule | None)
        if names_no_model:
            if type(value) not in (Event, Instance, Run, Schedule):
                raise need.refusal from None
            return _wrapped_text(_without_types(value), what)
    return _TYPED + checked_text(schema_for(annotation).dump(value, what), what)


def _wrapped_text(value: Any, what: str) -> str:
    return checked_text(wrap_types(value, (), Walk(value, what)), what)


def _without_types(record: Any) -> Any:
    """Return a record that holds models, such as an event, as a reader without the app's code would get it."""
    if isinstance(record, Event):
        return replace(record, payload=normalize(record.payload))
    if isinstance(record, Instance):
        return replace(record, data=normalize(record.data))
    if isinstance(record, Run):
        return replace(record, input=_without_types(record.input), output=_without_types(record.output))
    if isinstance(record, Schedule):
        from pydantic_core import to_jsonable_python  # The input's schema has loaded it already.

        return replace(record, input=to_jsonable_python(record.input, by_alias=True))
    return normalize(record)


def is_typed(text: str) -> bool:
    """Tell whether a result can be read only with its declared type."""
    return text.startswith(_TYPED)


def decode_result(text: str, what: str = "The result", declared: TypeSource | None = None) -> Any:
    """Read what `encode_result` wrote. Without `declared`, a model or dataclass comes back in its JSON form."""
    if not is_typed(text):
        return _DECODER.decode(text)
    form = json.loads(text.removeprefix(_TYPED))
    if declared is None:
        return form
    annotation = declared()
    if annotation is None:
        raise ConfigError(f"{what} was recorded with a type that is no longer declared.", code="code_changed")
    return schema_for(annotation).load(form, what)


def decode_part(text: str, start: int) -> tuple[Any, int]:
    """Read the value that begins at this offset of an untyped result. Return it, and the offset of its end."""
    return _DECODER.raw_decode(text, start)


def wrap_types(value: Any, path: ValuePath, walk: Walk) -> Any:
    """Return a value as JSON values, with each part that JSON lacks wrapped."""
    walk.visit(value, path)
    kind = type(value)
    if kind in JSON_SCALARS:
        return value
    is_json_object = kind is dict and "$" not in value and all(type(key) is str for key in value)
    if is_json_object:
        walk.visit("".join(value), path)  # The keys count towards the size.
        return {key: wrap_types(item, (*path, key), walk) for key, item in value.items()}
    if kind is Decimal and value.is_nan():
        raise walk.refuse(path, "NaN is not equal to itself")
    if kind in SCALARS:
        return {"$": kind.__name__, "v": _SCALAR_WRITERS[kind](value)}
    if kind in RECORDS:
        # As in an item, an optional field that isn't in use is absent. So a new one costs older readers nothing.
        in_use = {name: part for name, part in vars(value).items() if part is not None or not hasattr(kind, name)}
        return {"$": RECORDS[kind], "v": wrap_types(in_use, path, walk)}
    if kind in (list, tuple, set, frozenset):
        parts = list(value)
    elif kind is dict:
        parts = [list(pair) for pair in value.items()]
    else:
        remedy = "return JSON values, or declare the type with a return annotation or returns="
        raise _NeedsTypeError(walk.refuse(path, f"a value of type {kind.__name__} can't be recorded; {remedy}"))
    form = [wrap_types(part, (*path, at), walk) for at, part in enumerate(parts)]
    return form if kind is list else {"$": kind.__name__, "v": form}


def _unwrap(form: dict[str, Any]) -> Any:
    if "$" not in form:
        return form
    read = _READERS.get(form["$"])
    # A newer version's type can only be in a field that this one ignores: elsewhere its item's format is newer.
    return read(form["v"]) if read else form["v"]


_DECODER = json.JSONDecoder(object_hook=_unwrap)

"""Results, outputs and inputs as text that gives back an equal value of the same type."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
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
    StepInfo,
    Transition,
    Wait,
    from_fields,
)

from .annotations import schema_for
from .payloads import (
    ValuePath,
    Walk,
    canonical,
    checked_text,
    compact_json,
    digest,
    is_plain,
    normalize,
    normalize_part,
    parse_json,
)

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
    Answer: "Answer",
    AnswerReceipt: "AnswerReceipt",
    Event: "Event",
    Failure: "Failure",
    Instance: "Instance",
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


def encode_result(value: Any, what: str, declared: TypeSource) -> str:
    try:
        return checked_text(_tagged(value, (), Walk(value, what)), what)
    except _NeedsTypeError as need:
        annotation = declared()
        if annotation in (None, Any, Event, Instance, Instance | None, Run):
            if type(value) not in (Event, Instance, Run):
                raise need.refusal from None
            untyped = _without_types(value)
            return checked_text(_tagged(untyped, (), Walk(untyped, what)), what)
    return _TYPED + checked_text(schema_for(annotation).dump(value, what), what)


def _without_types(record: Any) -> Any:
    """An event or a run that holds models, as a reader without the app's code would get it."""
    if isinstance(record, Event):
        return replace(record, payload=normalize(record.payload))
    if isinstance(record, Instance):
        return replace(record, data=normalize(record.data))
    if isinstance(record, Run):
        return replace(record, input=_without_types(record.input), output=_without_types(record.output))
    return normalize(record)


def decode_result(text: str, what: str = "The result", declared: TypeSource | None = None) -> Any:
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


def _tagged(value: Any, path: ValuePath, walk: Walk) -> Any:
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
        # As in an item, an optional field that isn't in use is absent. So a new one costs older readers nothing.
        in_use = {name: part for name, part in vars(value).items() if part is not None or not hasattr(kind, name)}
        return {"$": RECORDS[kind], "v": _tagged(in_use, path, walk)}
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

# Plain JSON is stored as it is. Anything else is stored as a result would be, after a mark that no JSON starts with.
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
    """For a stored event, whose payload has passed every check and may be as large as any value."""
    return _EXACT + compact_json(_tagged(event, (), _Unchecked(event, "")))


class _Unchecked(Walk):
    def visit(self, *_: Any) -> None:
        pass


def is_exact(text: str) -> bool:
    return text.startswith(_EXACT)


def decode_input(text: str) -> Any:
    return decode_result(text.removeprefix(_EXACT)) if is_exact(text) else json.loads(text)


def parse_input(body: bytes) -> Any:
    """What `encode_input` made, from a client that can't be trusted to have used it."""
    tagged = normalize(parse_json(body.removeprefix(_EXACT.encode())))
    try:
        return decode_result(compact_json(tagged))
    except (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError):
        raise SignalError("The body has a value whose type can't be read.", code="malformed") from None


def input_digest(given: Any, text: str) -> str:
    """By which a repeat of an idempotency key is known: JSON's equality, for all that has a JSON form."""
    try:
        return digest(normalize(given) if is_exact(text) else json.loads(text))
    except SignalError:
        return digest(_in_fixed_order(json.loads(text.removeprefix(_EXACT))))


def _with_known_types(given: Any, what: str) -> Any:
    """A copy in which only what a result can't hold without a declared type, such as a model, has become JSON."""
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
    if isinstance(form, list):
        return list(map(_in_fixed_order, form))
    if not isinstance(form, dict):
        return form
    ordered = {key: _in_fixed_order(part) for key, part in form.items()}
    if ordered.get("$") in ("set", "frozenset", "dict"):
        ordered["v"].sort(key=canonical)
    return ordered

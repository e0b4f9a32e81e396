"""The payload type that a function asks for, by annotating its parameter as `Event[Order]`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from crux_cloud._codec import annotation_of, needs_schema, schema_for, written_annotation
from crux_cloud._errors import ConfigError
from crux_cloud._types import Event, InboundEvent

if TYPE_CHECKING:
    from crux_cloud._codec import Schema


_EVENTS = (Event, InboundEvent)
# Programs often import these for type checkers alone.
_USUAL_NAMES = {**vars(typing), "Event": Event, "InboundEvent": InboundEvent}


class PayloadType:
    def __init__(self, owner: str, fn: Callable[..., Any], parameter: int, scope: Mapping[str, Any] | None) -> None:
        self._owner = owner
        self._written = written_annotation(fn, parameter)
        self._resolve = functools.partial(annotation_of, fn, parameter, scope, _USUAL_NAMES)

    def check_takes_event(self) -> None:
        """Refuse a function that expects the payload itself."""
        annotation = None
        with contextlib.suppress(ConfigError):  # The type may be defined further down its module.
            annotation = self._resolve()
        options = list(_options(annotation))
        models = [each for each in options if _is_model(each)]
        if models and not any(map(_is_event, options)):
            raise ConfigError(
                f"The function of {self._owner} is given an Event, but its annotation is {models[0].__name__}. "
                f"Write Event[{models[0].__name__}], and use the event's payload.",
                code="invalid_schema",
            )

    @property
    def is_declared(self) -> bool:
        return self._schema is not None

    def applied_to(self, event: Event[Any]) -> Event[Any]:
        if self._schema is None:
            return event
        what = f"Event {event.id} ({event.name}) doesn't fit the annotation of {self._owner}, and"
        return dataclasses.replace(event, payload=self._schema.validate(event.payload, what))

    @functools.cached_property
    def _schema(self) -> Schema | None:
        try:
            annotation = self._resolve()
        except ConfigError:
            if "Event[" in str(self._written):
                raise
            return None  # It names no payload type, so it may be imported for type checkers alone.
        wanted = [typing.get_args(each)[0] for each in _options(annotation) if typing.get_origin(each) in _EVENTS]
        if not any(map(_needs_building, wanted)):
            return None
        return schema_for(functools.reduce(operator.or_, wanted))


def _options(annotation: Any) -> Iterator[Any]:
    """Yield each type of a union, without its metadata."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is typing.Annotated:
        yield from _options(arguments[0])
    elif origin in (typing.Union, types.UnionType):
        for argument in arguments:
            yield from _options(argument)
    elif origin in (list, Sequence) and arguments and _is_event(arguments[0]):  # A batch's list of events.
        yield arguments[0]
    else:
        yield annotation


def _is_model(annotation: Any) -> bool:
    return hasattr(annotation, "__pydantic_fields__") or dataclasses.is_dataclass(annotation)


def _is_event(annotation: Any) -> bool:
    return (typing.get_origin(annotation) or annotation) in _EVENTS


def _needs_building(annotation: Any) -> bool:
    """Return whether the stored JSON must be converted to be of this type."""
    # A `TypedDict` only describes the JSON, and may leave out keys.
    is_a_dict = isinstance(annotation, type) and issubclass(annotation, dict)
    if is_a_dict or isinstance(annotation, typing.TypeVar):
        return False
    if typing.get_origin(annotation) in (list, dict, typing.Union, types.UnionType):
        return any(map(_needs_building, typing.get_args(annotation)))
    return needs_schema(annotation)

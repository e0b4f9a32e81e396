"""The payload type that a function asks for, by annotating its parameter as `Event[Order]`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from crux_cloud.values._annotations import annotation_of, needs_schema, schema_for, written_annotation
from crux_cloud.values._errors import ConfigError
from crux_cloud.values._records import Event, InboundEvent

if TYPE_CHECKING:
    from crux_cloud.values._schema import Schema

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
        is_model = hasattr(annotation, "__pydantic_fields__") or dataclasses.is_dataclass(annotation)
        if isinstance(annotation, type) and is_model and not issubclass(annotation, Event):
            raise ConfigError(
                f"The function of {self._owner} is given an Event, but its annotation is {annotation.__name__}. "
                f"Write Event[{annotation.__name__}], and use the event's payload.",
                code="invalid_schema",
            )

    def applied_to(self, event: Event[Any]) -> Event[Any]:
        if self._schema is None:
            return event
        what = f"Event {event.id} ({event.name}) doesn't fit the annotation of {self._owner}, and"
        return dataclasses.replace(event, payload=self._schema.validate(event.payload, what))

    @functools.cached_property
    def _schema(self) -> Schema | None:
        if isinstance(self._written, str) and "Event[" not in self._written:
            return None  # It names no payload type, so it needn't be resolvable.
        wanted = list(_payload_annotations(self._resolve()))
        return schema_for(functools.reduce(operator.or_, wanted)) if any(map(_needs_building, wanted)) else None


def _payload_annotations(annotation: Any) -> Iterator[Any]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Event, InboundEvent):
        yield arguments[0]
    elif origin in (typing.Union, types.UnionType, typing.Annotated):
        for argument in arguments:
            yield from _payload_annotations(argument)


def _needs_building(annotation: Any) -> bool:
    """False for what the stored JSON already is. A `TypedDict` only describes it, and may leave out keys."""
    if isinstance(annotation, typing.TypeVar) or (isinstance(annotation, type) and issubclass(annotation, dict)):
        return False
    if typing.get_origin(annotation) in (list, dict, typing.Union, types.UnionType):
        return any(map(_needs_building, typing.get_args(annotation)))
    return needs_schema(annotation)

"""Signals: event names with a type, and views of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from crux_cloud.values._calling import check_function
from crux_cloud.values._errors import ConfigError
from crux_cloud.values._matching import Match
from crux_cloud.values._names import Pattern
from crux_cloud.values._records import Event, Receipt

from ._sources import Source

if TYPE_CHECKING:
    from crux_cloud.values._producible import Producible
    from crux_cloud.values._schema import Schema

    from ._bus import Bus

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Writes = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class View(Generic[T_co]):
    """Some of a signal's events. It does nothing until a workflow, a subscriber or a wait is given it."""

    _source: Source

    @property
    def name(self) -> str:
        return self._source.pattern.text

    @property
    def match(self) -> dict[str, Any] | None:
        """A copy of the fields that it matches, as they are stored. None for a predicate."""
        return None if self._source.predicate else self._source.match.as_json()

    def __repr__(self) -> str:
        return f"<View of {self.name!r} when {self._source.predicate or self.match}>"


class Signal(Generic[T]):
    def __init__(self, bus: Bus, name: str, schema: Schema | None, *, durable: bool) -> None:
        self.name = name
        self.durable = durable
        self._bus = bus
        self._source = Source(Pattern(name), schema=schema)

    def __repr__(self) -> str:
        return f"<Signal {self.name!r}>"

    def publish(
        self, payload: T | Mapping[str, Any] | None = None, *, idempotency_key: str | None = None, writes: Writes = ()
    ) -> Receipt:
        """Validate the payload and emit it, as `app.emit` does."""
        return self._bus.emit(self.name, payload, idempotency_key, writes)

    def subscribe(self, fn: Callable[[Event[T]], object]) -> Callable[[], None]:
        """Call `fn(event)` after each publish in this process. Returns the function that stops it."""
        return self._bus.callbacks.add(self._source, fn)

    def when(self, condition: Mapping[str, Any] | Callable[[T], object] | None = None, /, **fields: Any) -> View[T]:
        """The events whose payload has these fields, or for which a predicate is true."""
        if callable(condition) and not fields:
            check_function(condition, "A predicate")
            return View(replace(self._source, predicate=condition))
        if (condition is None) == (not fields) or callable(condition):
            raise ConfigError("when() takes one of: a dict, keyword arguments, or a predicate.", code="invalid_match")
        return View(replace(self._source, match=Match.deep(self._stored_form(fields or condition, deep=True))))

    def _stored_form(self, fields: Any, *, deep: bool) -> Any:
        if self._producible and isinstance(fields, Mapping):
            return self._producible.match(fields, deep=deep)
        return fields

    @functools.cached_property
    def _producible(self) -> Producible | None:
        if self._source.schema is None:
            return None
        from crux_cloud.values._producible import Producible

        return Producible(self._source.schema)


On = str | Signal[Any] | View[Any]

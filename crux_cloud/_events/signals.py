"""Signals: event names with a type, and views of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from crux_cloud._errors import ConfigError
from crux_cloud._types import Event, Receipt
from crux_cloud._user_code import check_function

from .bus import Bus, Writes
from .selectors import Selectable, Selector

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class View(Selectable, Generic[T_co]):
    """Some of a signal's events. It does nothing until a workflow, a subscriber or a wait is given it."""

    _selector: Selector

    @property
    def name(self) -> str:
        """The name of its signal's events."""
        return self._selector.pattern.text

    @property
    def match(self) -> dict[str, Any] | None:
        """A copy of the fields that it matches, as they are stored. None for a predicate."""
        return None if self._selector.predicate else self._selector.match.as_json()

    def __repr__(self) -> str:
        return f"<View of {self.name!r} when {self._selector.predicate or self.match}>"


class Signal(Selectable, Generic[T]):
    """An event name with a type for its payload, made by `app.signal`. `on=` and waits take it in a name's place."""

    def __init__(self, bus: Bus, name: str, annotation: Any, *, durable: bool) -> None:
        self.name = name
        """The name of its events."""
        self.durable = durable
        """False if its events aren't stored, and so reach only listeners in this process."""
        self._bus = bus
        self._selector = bus.consumers.add_signal(name, annotation, durable=durable)

    def __repr__(self) -> str:
        return f"<Signal {self.name!r}>"

    def publish(
        self, payload: T | Mapping[str, Any] | None = None, *, idempotency_key: str | None = None, writes: Writes = ()
    ) -> Receipt:
        """Validate the payload and emit it, as `app.emit` does."""
        return self._bus.emit(self.name, payload, idempotency_key, writes)

    def subscribe(self, fn: Callable[[Event[T]], object]) -> Callable[[], None]:
        """Call `fn(event)` after each publish in this process. Returns the function that stops it."""
        return self._bus.consumers.add_callback(self._selector, fn)

    def when(self, condition: Mapping[str, Any] | Callable[[T], object] | None = None, /, **fields: Any) -> View[T]:
        """Return a view of the events whose payload has these fields, or for which a predicate is true."""
        if callable(condition) and not fields:
            check_function(condition, "A predicate")
            return View(replace(self._selector, predicate=condition))
        has_neither = condition is None and not fields
        has_both = condition is not None and bool(fields)
        if has_neither or has_both:
            raise ConfigError("when() takes one of: a dict, keyword arguments, or a predicate.", code="invalid_match")
        return View(replace(self._selector, match=self._selector.match_for(fields or condition)))


On = str | Signal[Any] | View[Any]

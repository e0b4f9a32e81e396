"""Which events a consumer or a wait listens to, and the type in which it gets their payloads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from crux_cloud._codec import Match, match_validator_for
from crux_cloud._errors import SignalError, on_behalf_of
from crux_cloud._types import Event
from crux_cloud._user_code import as_raised, call_user, decisive
from crux_cloud._util import Pattern

from .payload_types import PayloadType

if TYPE_CHECKING:
    from crux_cloud._codec import Schema


@dataclass(frozen=True)
class Selector:
    """The events that a consumer listens to: a pattern, a signal, or a view of one."""

    pattern: Pattern
    match: Match = field(default_factory=Match)
    predicate: Callable[[Any], object] | None = None
    schema: Schema | None = None

    def selects(self, name: str, payload: Callable[[], Any]) -> bool:
        """Check the name and the match, which needs no user's code. The payload is read only if it matters."""
        return self.pattern.matches(name) and (not self.match.conditions or self.match.accepts(payload()))

    def match_for(self, fields: object) -> Match:
        """Return the match for a user's dict, with values as the schema stores them. Refuse one that it can't store."""
        if self.schema and isinstance(fields, Mapping):
            fields = match_validator_for(self.schema).match(fields)
        return Match.deep(fields)

    def typed(self, event: Event[Any]) -> Event[Any]:
        """Return the event with its payload as the signal's type, if the signal has one."""
        if self.schema is None:
            return event
        what = f"Event {event.id} ({event.name}) no longer fits its signal's schema, and"
        return replace(event, payload=self.schema.load(event.payload, what))

    def accepts(self, event: Event[Any]) -> bool:
        """Ask the user's predicate, if there is one, about an event that `selects` has passed."""
        if self.predicate is None:
            return True
        payload = self.typed(event).payload
        try:
            return bool(call_user("A predicate", self.predicate, payload))
        except Exception as error:
            cause = decisive(error)
            message = f"A predicate raised {type(cause).__name__} on event {event.id} ({event.name})."
            raise on_behalf_of(cause, SignalError(message, code="predicate_failed")) from as_raised(error)


def selector_for(pattern: str) -> Selector:
    if isinstance(pattern, str):
        return _cached_selector(pattern)
    return Selector(Pattern(pattern))  # `Pattern` says what is wrong with it, while the cache might fail to hash it.


@functools.lru_cache(maxsize=1024)
def _cached_selector(pattern: str) -> Selector:
    return Selector(Pattern(pattern))


def wanted(selectors: Sequence[Selector], event: Event[Any]) -> bool:
    """Return whether any selector takes the event. No predicate is asked if a selector without one takes it."""
    selecting = [selector for selector in selectors if selector.selects(event.name, lambda: event.payload)]
    if any(selector.predicate is None for selector in selecting):
        return True
    return any(selector.accepts(event) for selector in selecting)


def as_seen_by(selectors: Sequence[Selector], event: Event[Any], declared: PayloadType | None = None) -> Event[Any]:
    """Return the event with its payload typed for a consumer.

    A consumer that names the event's signal gets the signal's type. Any other gets the type that it has `declared`.
    """
    for selector in selectors:
        if selector.schema and selector.pattern.text == event.name:
            return selector.typed(event)
    return declared.applied_to(event) if declared else event


class Selectable:
    """The base of `Signal` and `View`, which users give in place of a pattern."""

    _selector: Selector


def selector_of(given: Any) -> Selector:
    return given._selector if isinstance(given, Selectable) else selector_for(given)  # noqa: SLF001

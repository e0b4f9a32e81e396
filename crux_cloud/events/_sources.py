"""What a consumer listens to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from crux_cloud.values._calling import call
from crux_cloud.values._errors import SignalError
from crux_cloud.values._matching import Match
from crux_cloud.values._names import Pattern
from crux_cloud.values._raised import as_raised, decisive
from crux_cloud.values._records import Event

from ._payload_types import PayloadType

if TYPE_CHECKING:
    from crux_cloud.values._schema import Schema


@dataclass(frozen=True)
class Source:
    pattern: Pattern
    match: Match = field(default_factory=Match)
    predicate: Callable[[Any], object] | None = None
    schema: Schema | None = None

    def selects(self, name: str, payload: Callable[[], Any]) -> bool:
        """All that can be decided without running users' code. The payload is read only if it matters."""
        return self.pattern.matches(name) and (not self.match.conditions or self.match.accepts(payload()))

    def typed(self, event: Event[Any]) -> Event[Any]:
        if self.schema is None:
            return event
        what = f"Event {event.id} ({event.name}) no longer fits its signal's schema, and"
        return replace(event, payload=self.schema.load(event.payload, what))

    def accepts(self, event: Event[Any]) -> bool:
        if self.predicate is None:
            return True
        payload = self.typed(event).payload
        try:
            return bool(call("A predicate", self.predicate, payload))
        except Exception as error:
            cause = decisive(error)
            message = f"A predicate raised {type(cause).__name__} on event {event.id} ({event.name})."
            raise SignalError(message, code="predicate_failed")._on_behalf_of(cause) from as_raised(error)


def source_of(pattern: str) -> Source:
    return _known_source(pattern) if isinstance(pattern, str) else Source(Pattern(pattern))


@functools.lru_cache(maxsize=1024)
def _known_source(pattern: str) -> Source:
    return Source(Pattern(pattern))


def wanted(sources: Sequence[Source], event: Event[Any]) -> bool:
    selecting = [source for source in sources if source.selects(event.name, lambda: event.payload)]
    return any(source.accepts(event) for source in sorted(selecting, key=lambda s: s.predicate is not None))


def as_seen_by(sources: Sequence[Source], event: Event[Any], declared: PayloadType | None = None) -> Event[Any]:
    """A consumer that names the event's signal gets its model, and any other gets the type that it has declared."""
    for source in sources:
        if source.schema and source.pattern.text == event.name:
            return source.typed(event)
    return declared.applied_to(event) if declared else event

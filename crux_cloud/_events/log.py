"""Reading stored events."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from crux_cloud._codec import Match, log_channel
from crux_cloud._errors import SignalError
from crux_cloud._store import EventRecord, Store
from crux_cloud._types import Event
from crux_cloud._util import END_OF_TIME, check_label, check_name, from_datetime, id_bound, is_id

from .bus import Bus
from .selectors import selector_for


class Span(NamedTuple):
    """A period of time, as the ids strictly between two stamps."""

    after: str = ""
    before: str = id_bound(END_OF_TIME)

    @classmethod
    def of(cls, since: datetime | None, until: datetime | None) -> Span:
        """Return the span from `since` on, and before `until`."""
        first = 0 if since is None else from_datetime(since, "since")
        end = END_OF_TIME if until is None else from_datetime(until, "until")
        return cls(id_bound(max(first, 0)), id_bound(min(max(end, 0), END_OF_TIME)))

    def ids(self, store: Store, name: str, *, descending: bool = False) -> Iterator[str]:
        shards = store.channels.shapes(name).log_shards
        log = log_channel(name)
        return store.channels.pointers(log, shards, self.after, self.before, descending=descending, page=100)


def stored_match(bus: Bus, pattern: str, match: Mapping[str, Any] | None) -> Match:
    """Return a user's `match=` in the form that is compared with stored payloads.

    A nested dict matches inside a value. For a signal's name, values are taken as its schema would store them.
    """
    selector = bus.consumers.signals.get(pattern) or selector_for(pattern)
    return Match() if match is None else selector.match_for(match)


def matches(store: Store, match: Match, event: EventRecord) -> bool:
    if not match.conditions:
        return True
    return not event.gone and match.accepts(store.events.payload(event))


class EventLog:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def get(self, id: str) -> Event[Any] | None:
        """Return the event with this id, or None. The payload of one that has been erased is `"erased"`."""
        check_label(id, "Event id", SignalError)
        events = self._bus.store.events
        record = events.get(id) if is_id(id) else None
        return events.open(record) if record and not record.has_expired else None

    def list(
        self,
        name: str,
        since: datetime | None = None,
        until: datetime | None = None,
        match: Mapping[str, Any] | None = None,
    ) -> Iterator[Event[Any]]:
        """Return the events of one name from `since` on and before `until`, newest first, read a page at a time."""
        check_name(name, "Event name", SignalError, reserved=True)
        store = self._bus.store
        span = Span.of(since, until)
        wanted = stored_match(self._bus, name, match)
        records = store.events.get_many(span.ids(store, name, descending=True))
        return (store.events.open(record) for record in records if matches(store, wanted, record))

"""The operations that read and emit events."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from crux_cloud._codec import Match, log_channel
from crux_cloud._errors import SignalError, StoreError, quote
from crux_cloud._events import COMMIT_WINDOW, matches
from crux_cloud._util import Pattern, check_label, check_name, id_bound, in_parallel, is_id, merged, now_millis
from crux_cloud.operations._results import (
    EmitManyResult,
    EmitResult,
    EventDetails,
    EventIds,
    EventPage,
    FullEvents,
    Json,
)
from crux_cloud.operations._views import (
    NAMES_MERGED,
    describe_event,
    full_event,
    newest_event_ids,
    summarize_event,
    workflows_joined,
)

from .base import OperatorBase


class EventOperations(OperatorBase):
    def events(
        self,
        pattern: str = "**",
        before: str | None = None,
        after: str | None = None,
        limit: int = 50,
        match: Json | None = None,
        names_after: str = "",
    ) -> EventPage:
        """Return a page of events, newest first, between two ids or times (12 hex digits of milliseconds).

        With a `match`, a page can be short, or empty, and still have a `next`. If too many names match,
        `more_names_after` gives the `names_after` for the rest.
        """
        store = self._store
        names = list(islice(self._names_matching(Pattern(pattern), names_after), NAMES_MERGED + 1))
        names_read = names[:NAMES_MERGED]
        ids = newest_event_ids(store, names_read, limit + 1, after, before)
        wanted = optional_match(match)
        events = (event for event in store.events.get_many(ids[:limit]) if matches(store, wanted, event))
        return {
            "events": [summarize_event(store, event) for event in events],
            "next": ids[limit - 1] if len(ids) > limit else None,
            "more_names_after": names_read[-1] if len(names) > len(names_read) else None,
        }

    def event_ids(self, pattern: str = "**", after: str | None = None) -> EventIds:
        """Return the id of every event above `after`, or else of the last minute, oldest first."""
        channels = self._store.channels
        names = sorted(self._names_matching(Pattern(pattern)))
        shards = {shapes.name: shapes.log_shards for shapes in in_parallel(channels.shapes, names)}
        now = now_millis()  # After a read, which checks this host's clock.
        after = after or id_bound(now - COMMIT_WINDOW)
        ids_of_each_name = (channels.pointers(log_channel(name), count, after) for name, count in shards.items())
        return {"ids": list(merged(ids_of_each_name)), "names": names, "now": now}

    def read_events(self, ids: list[str]) -> FullEvents:
        """Return those of the events that exist, with their whole payloads."""
        events = self._store.events.get_many(filter(is_id, ids))
        return {"events": [full_event(self._store, event) for event in events]}

    def event(self, id: str) -> EventDetails:
        """Return an event with its cause, and the runs, bundles and failures that came of it."""
        check_label(id, "Event id", SignalError)
        event = self._store.events.get(id) if is_id(id) else None
        if event is None or event.has_expired:
            raise SignalError(f"There is no event {quote(id)}.", code="not_found")
        return describe_event(self._store, event, self._runs_started_by(event))

    def emit(self, name: str, payload: Any = None, idempotency_key: str | None = None) -> EmitResult:
        """Emit an event, and return its receipt with the workflows whose batch or debounce it has joined."""
        path = f"/events/{check_name(name, 'Event name', SignalError)}"
        receipt: EmitResult = self._target.call_api("POST", path, payload, idempotency_key)
        try:
            event = self._store.events.get(receipt["id"])
        except StoreError:  # The event is stored, and reading it needs a permission of its own.
            return {**receipt, "joined": None}
        return {**receipt, "joined": workflows_joined(event) if event else []}

    def emit_many(self, events: list[Any]) -> EmitManyResult:
        """Emit up to 100 of `{name, payload, idempotency_key}`, and return a receipt or a problem for each."""
        return {"results": self._target.call_api("POST", "/events", events)}

    def _names_matching(self, pattern: Pattern, after: str = "") -> Iterator[str]:
        """Yield, in order, the names that match among those that are declared or have been emitted."""
        if "*" not in pattern.text:
            yield pattern.text
            return
        declared = sorted(name for name in self._manifest().get("signals", ()) if name > after)
        emitted = self._store.catalog.names("events", after)
        for name, _repeats in groupby(heapq.merge(declared, emitted)):
            if pattern.matches(name):
                yield name


def optional_match(fields: Json | None) -> Match:
    return Match() if fields is None else Match.deep(fields)

"""Reading stored events: `app.events`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from crux_cloud._codec import log_channel
from crux_cloud._errors import SignalError
from crux_cloud._types import Event
from crux_cloud._util import check_label, check_name, is_id

from .bus import Bus


class EventLog:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def get(self, id: str) -> Event[Any] | None:
        check_label(id, "Event id", SignalError)
        events = self._bus.store.events
        record = events.get(id) if is_id(id) else None
        return events.open(record) if record and not record.expiring else None

    def list(self, name: str) -> Iterator[Event[Any]]:
        """The events of one name, newest first, read a page at a time as you iterate."""
        check_name(name, "Event name", SignalError, reserved=True)
        store = self._bus.store
        shards = store.channels.shapes(name).log_shards
        ids = store.channels.pointers(log_channel(name), shards, descending=True, page=100)
        return map(store.events.open, store.events.get_many(ids))

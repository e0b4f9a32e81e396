"""A ready subscriber that forwards events to an EventBridge bus."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from crux_cloud._codec import compact_json, normalize
from crux_cloud._services import check_bus, put_on_bus
from crux_cloud._types import Event

_MAX_DETAIL_TYPE = 128


def to_eventbridge(bus: str = "default", *, source: str = "crux") -> Callable[[Event[Any]], None]:
    """Make a function for `app.subscriber` that forwards each event to an EventBridge bus.

    The detail type is the event's name, and the detail has its id, name and payload.
    """

    check_once = functools.cache(check_bus)

    def forward(event: Event[Any]) -> None:
        check_once(bus)
        detail = compact_json({"id": event.id, "name": event.name, "payload": normalize(event.payload)})
        put_on_bus(bus, source, event.name[:_MAX_DETAIL_TYPE], detail, event.emitted_at)

    return forward

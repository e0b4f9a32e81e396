"""Durable subscribers: one message for each event and subscriber."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from crux_cloud._errors import ConfigError, StoreError
from crux_cloud._observer import Delivering, during
from crux_cloud._store import EventRecord
from crux_cloud._user_code import requested_delay
from crux_cloud._util import HOUR, SECOND, Backoff, observe_id

from .bus import Bus
from .causes import Origin, acting_as
from .consumers import Consumers, wanted

_BETWEEN_TRIES = Backoff(first=10 * SECOND, longest=HOUR, jitter=0.2)
_LONGEST_DELAY = 11 * HOUR
SUBSCRIBER_TRIES = 8  # Also the queue's maxReceiveCount, for tries that end in a crash.


def subscriber_messages(consumers: Consumers, event: EventRecord, payload: Callable[[], Any]) -> list[dict[str, Any]]:
    return [
        {"subscriber": name, "event": event.id, "name": event.name}
        for name, listener in consumers.subscribers.items()
        if listener.selects(event.name, payload)
    ]


def deliver_to_subscriber(bus: Bus, name: str, event_id: str) -> None:
    listener = bus.consumers.subscribers.get(name)
    if listener is None:
        raise ConfigError(f"The deployed code has no subscriber named {name!r}.")
    events = bus.store.events
    record = events.require(event_id, reader=object())
    if record.is_erased:
        return
    observe_id(record.id)  # What it emits comes after its cause, even if this clock is behind.
    with acting_as(Origin(record.id, record.depth + 1, is_linked=record.is_linked)):
        if wanted(listener.selectors, events.open(record)):
            with during(Delivering(name, record)):
                listener(events.open(record))
    if name in record.failed_for:
        with contextlib.suppress(StoreError):  # It isn't worth calling the subscriber again for.
            bus.store.failures.forget(record.id, name)


def is_nearly_a_dead_letter(tries: int) -> bool:
    """Not only at the last try, which may be a crash."""
    return tries >= SUBSCRIBER_TRIES - 1


def redelivery_delay(error: BaseException, tries: int) -> int:
    if (requested := requested_delay(error)) is not None:
        return min(requested, _LONGEST_DELAY)
    return int(_BETWEEN_TRIES.delay(tries))

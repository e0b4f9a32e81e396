"""Durable subscribers: one message for each event and subscriber, and a ready subscriber for EventBridge."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from crux_cloud._codec import compact_json, normalize
from crux_cloud._errors import ConfigError, StoreError
from crux_cloud._observer import Delivering, during
from crux_cloud._services import check_bus, put_on_bus
from crux_cloud._store import EventRecord
from crux_cloud._types import Attempt, Event
from crux_cloud._user_code import requested_delay, with_tags_from
from crux_cloud._util import HOUR, RESERVED, SECOND, Backoff, now_millis, observe_id

from .bus import Bus
from .causes import Origin, acting_as, tags_behind
from .consumers import Consumers
from .selectors import wanted

_BETWEEN_TRIES = Backoff(first=10 * SECOND, longest=HOUR, jitter=0.2)
_LONGEST_DELAY = 11 * HOUR
SUBSCRIBER_TRIES = 8  # Also the queue's maxReceiveCount, for tries that end in a crash.
_MAX_DETAIL_TYPE = 128
SUBSCRIBER_AWAITED = 5 * SECOND
"""For so long after it has read its event, a subscriber emits without checking that the event hasn't been erased."""


def subscriber_messages(consumers: Consumers, event: EventRecord, payload: Callable[[], Any]) -> list[dict[str, Any]]:
    return [
        {"subscriber": name, "event": event.id, "name": event.name}
        for name, listener in consumers.subscribers.items()
        if listener.selects(event.name, payload)
    ]


def deliver_to_subscriber(bus: Bus, name: str, event_id: str, attempt: Attempt) -> None:
    """Call the subscriber with the event, unless the event is erased or a predicate refuses it.

    Of `attempt`, only the number, the deadline and the key count.
    """
    listener = bus.consumers.subscribers.get(name)
    if listener is None:
        raise ConfigError(f"The deployed code has no subscriber named {name!r}.")
    events = bus.store.events
    awaited_until = now_millis() + SUBSCRIBER_AWAITED
    record = events.require(event_id, reader=object())
    if record.is_erased:
        return
    observe_id(record.id)  # What the subscriber emits comes after its cause, even if this clock is behind.
    origin = Origin.of_event(record)._replace(depth=record.depth + 1, awaited_until=awaited_until, in_subscriber=True)
    with acting_as(origin):
        if wanted(listener.selectors, events.open(record)):
            named = with_tags_from(functools.partial(tags_behind, bus.store, record), Attempt(*attempt, name=name))
            with during(Delivering(name, record)):
                listener.attempt(events.open(record), named, () if name.startswith(RESERVED) else bus.middleware)
    if name in record.failed_for:
        with contextlib.suppress(StoreError):  # It isn't worth calling the subscriber again for.
            bus.store.failures.forget(record.id, name)


def is_nearly_a_dead_letter(tries: int) -> bool:
    """Return whether this is one of the last two tries. The very last may be a crash, which can note nothing."""
    return tries >= SUBSCRIBER_TRIES - 1


def redelivery_delay(error: BaseException, tries: int) -> int:
    if (requested := requested_delay(error)) is not None:
        return min(requested, _LONGEST_DELAY)
    return int(_BETWEEN_TRIES.delay(tries))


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

"""Durable subscribers: one message for each event and subscriber."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from crux_cloud.store import EventRecord, Store
from crux_cloud.values import _clock
from crux_cloud.values._durations import HOUR, SECOND
from crux_cloud.values._raised import requested_delay

from ._listeners import Listener
from ._origin import Origin, acting_as
from ._sources import Source, wanted

_FIRST_DELAY = 10 * SECOND
_LONGEST_DELAY = 11 * HOUR  # SQS hides a message for 12 hours at most, counted from its receipt.
_TRIES = 8  # The queue's maxReceiveCount.


@dataclass(frozen=True)
class Subscriber:
    name: str
    listener: Listener

    @property
    def sources(self) -> Sequence[Source]:
        return self.listener.sources

    def deliver(self, store: Store, event_id: str) -> None:
        record = store.events.require(event_id)
        _clock.observe(record.id)  # What it emits comes after its cause, even if this clock is behind.
        with acting_as(Origin(record.id, record.depth + 1)):
            if wanted(self.sources, store.events.open(record)):
                self.listener(store.events.open(record))


def messages_for(
    subscribers: Iterable[Subscriber], event: EventRecord, payload: Callable[[], Any]
) -> list[dict[str, Any]]:
    return [
        {"subscriber": subscriber.name, "event": event.id, "name": event.name}
        for subscriber in subscribers
        if any(source.selects(event.name, payload) for source in subscriber.sources)
    ]


def retry_delay(error: BaseException, tries: int) -> int:
    if tries == _TRIES:
        return SECOND  # SQS makes it a dead letter only when it is next visible.
    if (requested := requested_delay(error)) is not None:
        return min(requested, _LONGEST_DELAY)
    return int(min(_FIRST_DELAY * 2 ** min(tries - 1, 20), HOUR) * _clock.jitter(0.8, 1))

"""What follows from each change to the table: settling, and messages."""

from __future__ import annotations

import functools

from crux_cloud.events._settling import Settling
from crux_cloud.events._subscribers import messages_for
from crux_cloud.store import EventRecord, Queue, RunRecord, Waiter
from crux_cloud.values._safeguards import SWITCHED_OFF, Safeguard

from ._dispatch import message_after
from ._engine import Engine


class Relay:
    """For one batch of changes, which may come in any order and more than once."""

    def __init__(self, engine: Engine, run_queue: Queue, subscriber_queue: Queue) -> None:
        self._store = engine.bus.store
        self._store.table.calibrate()
        self._run_queue = run_queue
        self._subscriber_queue = subscriber_queue
        self._subscribers = engine.bus.subscribers.values()
        self._deliveries: list[dict[str, object]] = []
        self._settling = Settling(self._store, engine.bus.triggers)
        self._messages: list[dict[str, object]] = []
        self._waiters: list[Waiter] = []
        self._names: set[str] = set()

    def take(self, old: object, new: object) -> None:
        if isinstance(new, EventRecord) and old is None:
            self._names.add(new.name)
            payload = functools.cache(lambda: self._store.events.payload(new))
            self._deliveries += messages_for(self._subscribers, new, payload)
            if Safeguard.RECONCILE_EVENTS not in SWITCHED_OFF:
                self._settling.event(new, payload)
        elif isinstance(new, Waiter):
            self._names.add(new.name)
            self._waiters.append(new)
        elif isinstance(new, RunRecord):
            message = message_after(old if isinstance(old, RunRecord) else None, new)
            self._messages += [message] if message else []

    def finish(self) -> None:
        self._run_queue.send(self._messages)
        self._subscriber_queue.send(self._deliveries)
        if Safeguard.RECONCILE_WAITERS not in SWITCHED_OFF:
            self._settling.waiters(self._waiters)
        self._store.catalog.note("events", self._names)

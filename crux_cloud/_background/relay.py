"""What follows from each change to the table: reconciling, and messages."""

from __future__ import annotations

import functools

from crux_cloud._events import Bus, Reconciler, subscriber_messages
from crux_cloud._observer import ChangeRelayed, tell
from crux_cloud._services import Queue
from crux_cloud._store import EventRecord, RunRecord, Waiter
from crux_cloud._util import SWITCHED_OFF, Safeguard

from .messages import message_after


class Relay:
    """For one batch of changes, which may come in any order and more than once."""

    def __init__(self, bus: Bus, run_queue: Queue, subscriber_queue: Queue) -> None:
        self._store = bus.store
        self._store.table.calibrate()
        self._run_queue = run_queue
        self._subscriber_queue = subscriber_queue
        self._consumers = bus.consumers
        self._subscriber_messages: list[dict[str, object]] = []
        self._reconciler = Reconciler(self._store)
        self._run_messages: list[dict[str, object]] = []
        self._waiters: list[Waiter] = []
        self._names: set[str] = set()

    def take(self, old: object, new: object) -> None:
        tell(ChangeRelayed(old, new))
        if isinstance(new, EventRecord) and old is None:
            self._names.add(new.name)
            payload = functools.cache(lambda: self._store.events.payload(new))
            self._subscriber_messages += subscriber_messages(self._consumers, new, payload)
            if Safeguard.RECONCILE_EVENTS not in SWITCHED_OFF:
                self._reconciler.event(new, payload, self._consumers)
        elif isinstance(new, Waiter):
            self._names.add(new.name)
            self._waiters.append(new)
        elif isinstance(new, RunRecord):
            message = message_after(old if isinstance(old, RunRecord) else None, new)
            self._run_messages += [message] if message else []

    def finish(self) -> None:
        self._run_queue.send(self._run_messages)
        self._subscriber_queue.send(self._subscriber_messages)
        if Safeguard.RECONCILE_WAITERS not in SWITCHED_OFF:
            self._reconciler.waiters(self._waiters)
        self._store.catalog.note("events", self._names)

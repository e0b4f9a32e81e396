"""The queue state: what a run or a step stores, in its own item, of its places in wait queues.

A place is stored here before its ticket is, so whoever ends the run knows every ticket that it may have. A ticket that
its owner's queue state doesn't list is a stray, and may be removed by anyone.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._store import RunRecord, StepRecord, Store, Ticket, WaitQueue


class Place(NamedTuple):
    """A ticket as its owner knows it."""

    queue: WaitQueue
    order: str
    """The ticket's key, from `order_key`."""

    def ticket(self, run_id: str, position: str = "") -> Ticket:
        return Ticket(self.queue.id, self.order, run_id, position)


class QueueState(NamedTuple):
    """It is stored as a JSON list of its fields, so a new field goes last and needs a default."""

    age: str
    """What its tickets are ordered by: see `queue_age`."""
    places: tuple[Place, ...] = ()
    waits_at: WaitQueue | None = None
    """The queue that it last joined, or was blocked by."""
    times_turned_back: int = 0
    """How often it has had to give up one queue's slot because another queue was full."""
    start_at: int = 0
    """The time that it has reserved under its rates."""
    has_started: bool | None = None
    """Whether a run's body has started. None if that goes by whether the run has steps."""
    retries: int = 0
    """How often its run had been retried. A retried run starts anew."""
    reserved_under: str = ""
    """`start_at` was reserved under these overrides: see `Demand.rates_digest`. It is stored only if there were any."""

    def write(self) -> str:
        fields = self._asdict()
        fields["places"] = [[*place.queue, place.order] for place in self.places]
        if not self.reserved_under:
            del fields["reserved_under"]
        return compact_json(list(fields.values()))

    @classmethod
    def read(cls, text: str) -> QueueState:
        # An older release stored fewer fields, and a newer one may store more.
        fields = dict(zip(cls._fields, json.loads(text), strict=False))
        fields["places"] = tuple(map(_place_from_json, fields["places"]))
        if fields["waits_at"]:
            fields["waits_at"] = queue_from_json(fields["waits_at"])
        return cls(**fields)

    @classmethod
    def places_in(cls, text: str | None) -> tuple[Place, ...]:
        return cls.read(text).places if text else ()


def queue_from_json(stored: list[Any]) -> WaitQueue:
    queue_id, kind, name, key, *_newer_fields = stored
    return WaitQueue(queue_id, kind, name, key)


def _place_from_json(stored: list[Any]) -> Place:
    queue_id, kind, name, key, order, *_newer_fields = stored
    return Place(WaitQueue(queue_id, kind, name, key), order)


class Owner(NamedTuple):
    """The run or step that wants a ticket."""

    run: RunRecord
    record: RunRecord | StepRecord
    """The step, or else the run again."""
    place: Place


def owner_of(store: Store, ticket: Ticket) -> Owner | None:
    """Read the ticket's run or step. Return None if that no longer wants the ticket."""
    run = store.runs.get(ticket.run)
    if run is None or not run.live:
        return None
    record = next(store.steps.get_many(run.journal_id, [ticket.position]), None) if ticket.position else run
    if record is None:
        return None
    for place in QueueState.places_in(record.queue_state):
        if place.order == ticket.order:
            return Owner(run, record, place)
    return None


def place_of(store: Store, ticket: Ticket) -> Place | None:
    """Read the ticket's place as its owner knows it. Return None if the owner no longer wants the ticket."""
    owner = owner_of(store, ticket)
    return owner.place if owner else None

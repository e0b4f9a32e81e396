"""Why a subscriber failed on an event, and which of its dead letters are being tried again. They go with the event."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import ClassVar

from crux_cloud._store.dynamodb import EXISTS, ItemKey, Record, Table, Write, delete, put, stored_as, update
from crux_cloud._util import now_millis

from .events import EventRecord, event_key

_REDRIVES = "redrives"


class SubscriberFailure(Record):
    """A subscriber's last error on an event."""

    kind: ClassVar[str] = "failure"

    event: str = stored_as("event")
    subscriber: str = stored_as("subscriber")
    error: str = stored_as("error")

    @property
    def item_key(self) -> ItemKey:
        return _failure_key(self.event, self.subscriber)


class Redrive(Record):
    """A note that a subscriber's dead letter is being tried again."""

    kind: ClassVar[str] = "redrive"

    event: str = stored_as("event")
    subscriber: str = stored_as("subscriber")
    at: int = stored_as("at")

    @property
    def item_key(self) -> ItemKey:
        return _redrive_key(self.event, self.subscriber)


def _failure_key(event_id: str, subscriber: str) -> ItemKey:
    return (event_key(event_id)[0], f"f#{subscriber}")


def _redrive_key(event_id: str, subscriber: str) -> ItemKey:
    return (_REDRIVES, f"{event_id}#{subscriber}")


def _deletes(event_id: str, subscriber: str) -> list[Write]:
    return [delete(_failure_key(event_id, subscriber)), delete(_redrive_key(event_id, subscriber))]


class Failures:
    def __init__(self, table: Table) -> None:
        self._table = table

    def note(self, failure: SubscriberFailure) -> None:
        self._add(failure, delete(_redrive_key(failure.event, failure.subscriber)))

    def note_redrive(self, event_id: str, subscriber: str) -> None:
        self._add(Redrive(event_id, subscriber, now_millis()))

    def _add(self, record: SubscriberFailure | Redrive, *along: Write) -> None:
        """Store the record and list its subscriber on the event, unless the event is being removed or was erased."""
        is_whole = f"{EXISTS} AND attribute_not_exists(#gone) AND attribute_not_exists(#expiring)"
        list_on_event = update(event_key(record.event), "ADD #failed_for :names", is_whole, names={record.subscriber})
        self._table.commit_if(list_on_event, put(record.to_item()), *along)

    def get_many(self, pairs: Iterable[tuple[str, str]]) -> Iterator[SubscriberFailure]:
        """Read the failures for these pairs of an event's id and a subscriber."""
        return self._table.load_many(SubscriberFailure, (_failure_key(*pair) for pair in pairs))

    def redrives(self) -> Iterator[Redrive]:
        items = self._table.query("#pk = :partition", descending=True, page=100, partition=_REDRIVES)
        return map(Redrive.from_item, items)

    def forget(self, event_id: str, subscriber: str) -> None:
        self._table.write_many(_deletes(event_id, subscriber))

    def remove(self, events: Iterable[EventRecord]) -> None:
        self._table.write_many(
            write for event in events for name in sorted(event.failed_for) for write in _deletes(event.id, name)
        )

"""The stack's own queue, which also takes whatever the function could be invoked with, and dead letters."""

from __future__ import annotations

from crux_cloud._events import Delivery
from crux_cloud._services import FIRST_ID
from crux_cloud._store import DeadLetters
from crux_cloud.lambdas._setup import Json

from ._envelopes import is_own_event, records_of
from ._sources import content_of, from_invocation, from_record


def from_own_queue(record: Json, dead_letters: DeadLetters) -> list[Delivery]:
    record = record | {"messageId": _first_id(record)}
    content = content_of(record["body"])
    if dead_letters.is_one(content):
        events = dead_letters.events_in(content)
    elif is_own_event(content) or (records_of(content) and content.keys() == {"Records"}):
        events = [content]
    else:
        return from_record(record)
    # The message's id only stands in for a missing one, since it changes when someone sends the body again.
    fallback = ("sqs", record["eventSourceARN"], record["messageId"])
    return [each._replace(identity=each.identity or fallback) for event in events for each in from_invocation(event)]


def remove_any_letter(record: Json, dead_letters: DeadLetters) -> None:
    """Remove what a dead letter keeps in S3, now that its event is stored."""
    content = content_of(record["body"])
    if dead_letters.is_one(content):
        dead_letters.remove_object(content)


def _first_id(record: Json) -> str:
    """Return the id that the message first had, since a dead letter that is sent anew gets another."""
    attribute = (record.get("messageAttributes") or {}).get(FIRST_ID, {})
    return str(attribute.get("stringValue") or record["messageId"])

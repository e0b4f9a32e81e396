"""Listing and redriving what subscribers, ingest and the relay have given up on."""

from __future__ import annotations

import json
import threading
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, cast, get_args

from crux_cloud._errors import ConfigError, CruxError, on_behalf_of, quote
from crux_cloud._services import FailedBatch, FailedBatches, Queue, Received, function_name
from crux_cloud._store import DeadLetters, Store
from crux_cloud._util import MAX_NAME, is_id
from crux_cloud.operations._results import (
    DeadLetterKind,
    DeadLetterListing,
    DeadLetterSummary,
    FailureReport,
    FullEvent,
)
from crux_cloud.operations._target import Target
from crux_cloud.operations._views import failure_report, full_event, to_timestamp

_KINDS = get_args(DeadLetterKind)
_SHOWN = 100
_BATCHES_COUNTED = 1000


class _QueueOutputs(NamedTuple):
    """The stack's outputs that give the URLs of a dead-letter queue, and of the queue that its messages came from."""

    dead: str
    source: str


class _Delivery(NamedTuple):
    event_id: str
    subscriber: str


_QUEUES: dict[DeadLetterKind, _QueueOutputs] = {
    "subscribers": _QueueOutputs("SubscriberDeadLettersUrl", "SubscriberQueueUrl"),
    "ingest": _QueueOutputs("IngestDeadLettersUrl", "IngestQueueUrl"),
}
# SQS can only be read by hiding what is read, so two readers would each miss the other's messages.
_one_reader = threading.Lock()


def count_dead_letters(target: Target) -> dict[DeadLetterKind, int]:
    counts = {kind: Queue(target.output(outputs.dead)).count() for kind, outputs in _QUEUES.items()}
    counts["stream"] = len(list(islice(_failed_batches(target).listed(), _BATCHES_COUNTED)))
    return counts


def list_dead_letters(target: Target, store: Store) -> DeadLetterListing:
    letters: list[DeadLetterSummary] = []
    with _one_reader:
        counts = count_dead_letters(target)
        for kind, outputs in _QUEUES.items():
            with Queue(target.output(outputs.dead)).browsing() as messages:
                letters += [_summarize(kind, message) for message in islice(messages, _SHOWN)]
    for key, at in islice(_failed_batches(target).listed(), _SHOWN):
        summary = "A batch of stream records that kept failing"
        letters.append({"kind": "stream", "id": key, "at": to_timestamp(at), "summary": summary})

    of_subscribers = [letter for letter in letters if "subscriber" in letter]
    dead = [_Delivery(letter["event_id"], letter["subscriber"]) for letter in of_subscribers]
    redriven_at = {
        _Delivery(each.event, each.subscriber): each.at for each in islice(store.failures.redrives(), _SHOWN)
    }
    deliveries = [*dead, *redriven_at]
    events = _read_events(store, deliveries)
    errors = _read_last_errors(store, deliveries)

    for letter, delivery in zip(of_subscribers, dead, strict=True):
        letter["event"] = events.get(delivery.event_id)
        letter["error"] = errors.get(delivery)
        if error := letter["error"]:
            letter["summary"] += f": {error['cause_type']}: {error['cause_message']}"[:300].rstrip(": ")
    return {
        "counts": counts,
        "letters": sorted(letters, key=lambda letter: letter["at"], reverse=True),
        "being_tried": [
            {
                "subscriber": delivery.subscriber,
                "event_id": delivery.event_id,
                "at": to_timestamp(at),
                "event": events.get(delivery.event_id),
                "error": errors.get(delivery),
            }
            for delivery, at in redriven_at.items()
            if delivery not in dead
        ],
    }


def _read_events(store: Store, deliveries: list[_Delivery]) -> dict[str, FullEvent]:
    store = store.without_large_values()
    events = store.events.get_many(delivery.event_id for delivery in deliveries)
    return {event.id: full_event(store, event) for event in events}


def _read_last_errors(store: Store, deliveries: list[_Delivery]) -> dict[_Delivery, FailureReport]:
    failures = store.failures.get_many(deliveries)
    return {_Delivery(each.event, each.subscriber): failure_report(each.error) for each in failures}


def _summarize(kind: DeadLetterKind, message: Received) -> DeadLetterSummary:
    """Describe a message as well as its body allows. The body may be anything."""
    letter: DeadLetterSummary = {
        "kind": kind,
        "id": message.id,
        "at": to_timestamp(message.sent_at),
        "summary": "A message that kept failing",
    }
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        body = json.loads(message.body)
        if kind == "subscribers":
            letter["summary"] = f"{body['subscriber']} failed on {body['name']}"
            if is_id(str(body["event"])):
                letter["subscriber"] = str(body["subscriber"])[:MAX_NAME]
                letter["event_id"] = body["event"]
        elif DeadLetters.is_one(body):
            (why,) = body.values()
            letter["summary"] = why["reason"] or why["error"]
    letter["body"] = message.body[:4000]
    return letter


def redrive_dead_letters(target: Target, store: Store, kind: str, letter_id: str | None) -> int:
    """Deliver one dead letter again, or all of the kind, and return how many there were.

    Each is delivered before it is removed, so a crash can repeat one but not lose it.
    """
    if kind not in _KINDS:
        raise ConfigError(f"{quote(kind)} is not a kind of dead letter. Use one of: {', '.join(_KINDS)}.")
    with _one_reader:
        if kind == "stream":
            moved = _redrive_batches(target, letter_id)
        else:
            moved = _redrive_messages(target, store, cast(DeadLetterKind, kind), letter_id)
    if letter_id and not moved:
        raise ConfigError(f"There is no dead letter {quote(letter_id)} of {kind}.", code="not_found")
    return moved


def _redrive_messages(target: Target, store: Store, kind: DeadLetterKind, letter_id: str | None) -> int:
    fair_by = "subscriber" if kind == "subscribers" else None
    dead = Queue(target.output(_QUEUES[kind].dead), fair_by)
    source = Queue(target.output(_QUEUES[kind].source), fair_by)
    moved = 0
    with dead.browsing() as messages:
        # No more than were there at the start: one that fails again may come straight back.
        candidates = messages if letter_id else islice(messages, max(dead.count(), 1))
        for message in candidates:
            if letter_id not in (None, message.id):
                continue
            letter = _summarize(kind, message)
            if "subscriber" in letter:
                store.failures.note_redrive(letter["event_id"], letter["subscriber"])
            dead.move(message, source)
            moved += 1
            if letter_id:
                break
    return moved


def _redrive_batches(target: Target, letter_id: str | None) -> int:
    """Give failed batches of stream records to their function again. One that fails stays, and holds up no other."""
    batches = _failed_batches(target)
    keys = [key for key, _ in batches.listed() if letter_id in (None, key)]
    errors: list[CruxError] = []
    for key in keys:
        try:
            batch = batches.read(key)
            target.invoke(_function_for(target, batch), batch.event)
        except CruxError as error:
            errors.append(error)
        else:
            batches.remove(key)
    if errors:
        first = errors[0]
        message = f"{len(keys) - len(errors):,} batches were redriven, and {len(errors):,} stay. The first: {first}"
        raise on_behalf_of(first, CruxError(message, code=first.code))
    return len(keys)


def _function_for(target: Target, batch: FailedBatch) -> str:
    """Return `relay` or `ingest`.

    The relay passes over records that aren't the engine's, so a user's batch that went there would be lost.
    """
    by_name = {target.output("RelayFunctionName"): "relay", function_name(target.output("IngestFunctionArn")): "ingest"}
    is_own_stream = f":table/{target.output('TableName')}/stream/" in batch.stream_arn
    return by_name.get(batch.function, "relay" if is_own_stream else "ingest")


def _failed_batches(target: Target) -> FailedBatches:
    return FailedBatches(target.output("FailureBucketName"))

"""Lambda events that ingest refused, as messages that can be sent back to it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from crux_cloud._services import call_aws

from .store import Store
from .values import ERASED_JSON, Values

_ENVELOPE = "crux_dead_letter"
_OWNER = "dead-letters"
# A stream record can be larger than a message. This fits SQS's earlier limit too, which emulators may still have.
_INLINE_BYTES = 250 * 1024


class DeadLetters:
    def __init__(self, url: str, store: Callable[[], Store]) -> None:
        self._url = url
        self._store = store

    def send(self, event: Any, why: dict[str, Any]) -> None:
        values = self._store().values
        # Escaped to ASCII, because SQS refuses some characters.
        kept = values.keep(json.dumps(event), _OWNER, _INLINE_BYTES)
        content = {"stored": kept} if values.in_s3(kept) else {"event": event}
        call_aws("sqs", "send_message", {"QueueUrl": self._url, "MessageBody": json.dumps({_ENVELOPE: why | content})})

    @staticmethod
    def is_one(message: Any) -> bool:
        return isinstance(message, dict) and message.keys() == {_ENVELOPE}

    def events_in(self, message: dict[str, Any]) -> list[Any]:
        """Return the letter's event, or none if an earlier delivery of the message has stored it and removed it."""
        stored = _object_of(message)
        if stored is None:
            return [message[_ENVELOPE]["event"]]
        text = self._store().values.afresh().read(stored)
        return [] if text == ERASED_JSON else [json.loads(text)]

    def remove_object(self, message: dict[str, Any]) -> None:
        """Delete the letter's object in S3, if it has one. Call this once the letter's event is stored."""
        self._store().values.delete(_object_of(message))


def _object_of(message: dict[str, Any]) -> str | None:
    """Return the name of the letter's object in S3, if it has one.

    Whoever can send to the queue can write a letter, so a name is ignored unless it is that of a letter's object.
    """
    stored = message[_ENVELOPE].get("stored")
    return stored if Values.in_s3(stored) and Values.owner_of(stored) == _OWNER else None

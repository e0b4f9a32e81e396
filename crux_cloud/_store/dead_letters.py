"""Lambda events that ingest refused, as messages that can be sent back to it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from crux_cloud._services import call_aws

from .store import Store

_MARK = "crux_dead_letter"
# A stream record can be larger than a message. This fits SQS's earlier limit too, which emulators may still have.
_INLINE_BYTES = 250 * 1024


class DeadLetters:
    def __init__(self, url: str, store: Callable[[], Store]) -> None:
        self._url = url
        self._store = store

    def send(self, event: Any, why: dict[str, Any]) -> None:
        values = self._store().values
        # Escaped to ASCII, because SQS refuses some characters.
        kept = values.keep(json.dumps(event), "dead-letters", _INLINE_BYTES)
        content = {"stored": kept} if values.in_s3(kept) else {"event": event}
        call_aws("sqs", "send_message", {"QueueUrl": self._url, "MessageBody": json.dumps({_MARK: why | content})})

    @staticmethod
    def is_one(message: Any) -> bool:
        return isinstance(message, dict) and message.keys() == {_MARK}

    def event_in(self, message: dict[str, Any]) -> Any:
        letter = message[_MARK]
        return json.loads(self._store().values.read(letter["stored"])) if "stored" in letter else letter["event"]

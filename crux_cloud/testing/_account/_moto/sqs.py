"""Sending to SQS, within its limits."""

import re
from collections.abc import Callable
from functools import partial
from typing import Protocol

from crux_cloud._project import Json

from .limits import Refusal

Sender = Callable[[Json], Json]


class Feeding(Protocol):
    def send(self, entry: Json, message_id: str | None = None) -> Json: ...
    def hide(self, receipt_handle: str, seconds: int) -> None: ...


_MAX_BYTES = 2**20
_FORBIDDEN = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _send(sender: Sender, entry: Json) -> Json:
    _check_characters(entry)
    if not 0 < len(entry["MessageBody"].encode()) <= _MAX_BYTES:
        raise Refusal("InvalidParameterValue", f"A message must have between 1 and {_MAX_BYTES} bytes")
    if not 0 <= entry.get("DelaySeconds", 0) <= 900:
        raise Refusal("InvalidParameterValue", "DelaySeconds must be >= 0 and <= 900")
    return sender(entry)


def _send_batch(sender: Sender, params: Json) -> Json:
    entries = params["Entries"]
    for code, broken in {
        "EmptyBatchRequest": not entries,
        "TooManyEntriesInBatchRequest": len(entries) > 10,
        "InvalidBatchEntryId": not all(re.fullmatch(r"[A-Za-z0-9_-]{1,80}", e["Id"]) for e in entries),
        "BatchEntryIdsNotDistinct": len({e["Id"] for e in entries}) < len(entries),
        "BatchRequestTooLong": sum(len(e["MessageBody"].encode(errors="replace")) for e in entries) > _MAX_BYTES,
    }.items():
        if broken:
            raise Refusal(code, code)
    reply: Json = {}
    for entry in entries:
        try:
            result = _send(sender, entry)
        except Refusal as refusal:
            failure = {"SenderFault": True, "Code": refusal.code, "Message": refusal.message}
            reply.setdefault("Failed", []).append({"Id": entry["Id"], **failure})
        else:
            reply.setdefault("Successful", []).append({"Id": entry["Id"], **result})
    return reply


SENDS = {"SendMessage": _send, "SendMessageBatch": _send_batch}


def answer_for_fed(queue: Feeding, operation: str) -> Sender | None:
    if operation in SENDS:
        return partial(SENDS[operation], queue.send)
    return partial(_change_visibility, queue) if operation == "ChangeMessageVisibility" else None


def _change_visibility(queue: Feeding, params: Json) -> Json:
    if not 0 <= params["VisibilityTimeout"] <= 43_200:
        raise Refusal("InvalidParameterValue", "VisibilityTimeout must be between 0 and 43200")
    queue.hide(params["ReceiptHandle"], params["VisibilityTimeout"])
    return {}


def for_moto(operation: str, params: Json) -> Json:
    """Check and adjust a request for a queue that moto keeps."""
    if operation in SENDS:
        for entry in params.get("Entries", [params]):
            _check_characters(entry)
    # Under a frozen clock, a long poll would never end.
    return params | {"WaitTimeSeconds": 0} if operation == "ReceiveMessage" else params


def _check_characters(entry: Json) -> None:
    if _FORBIDDEN.search(entry.get("MessageBody", "")):
        raise Refusal("InvalidMessageContents", "The message contains characters outside the allowed set")

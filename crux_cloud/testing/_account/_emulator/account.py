"""The emulator keeps the data, the stream and the queues. All that depends on time stays in this process.

Its clock can't be moved. So a delayed message is held here from the start, and any other is taken off the
emulator's queue on arrival, after which its retries follow the cloud's clock.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from threading import RLock
from typing import Any

from botocore.exceptions import ClientError

from crux_cloud._errors import CruxError
from crux_cloud._project import Json
from crux_cloud.testing._account._moto import Change, Feeding, answer_for_fed
from crux_cloud.testing._account.messages import entry_of, record_of
from crux_cloud.testing._cloudformation import Resource, Template

from .changes import Changes
from .connection import Connection
from .resources import created

_MARKER = {"pk": {"S": "local-cloud"}, "sk": {"S": "marker"}}
_STREAM_PATIENCE = 30
_WRITES = ("Put", "Update", "Delete", "BatchWrite", "TransactWrite", "Execute", "BatchExecute")


class Emulator:
    def __init__(self, template: Template, endpoint_url: str) -> None:
        self.lock = RLock()
        self.watchers: defaultdict[str, list[Callable[[Change], None]]] = defaultdict(list)
        self.fed: dict[str, Feeding] = {}
        self._template = template
        self._url = endpoint_url
        self._given_up: dict[str, Json] = {}
        self._has_written = False
        self._marker_seen: Json | None = None
        self._collecting = RLock()

    @contextmanager
    def opened(self) -> Iterator[None]:
        with closing(Connection(self._url)) as self._emulator:
            self._emulator.check()
            with created(self._emulator, self._template):
                self._streams = {table: Changes(self._emulator, table) for table in self.watchers}
                yield

    def direct(self, service: str, operation: str, params: Json) -> Callable[[Json], Json] | None:
        if service != "sqs" or not (queue := self.fed.get(params.get("QueueUrl", ""))):
            return None
        is_delayed = any(entry.get("DelaySeconds") for entry in params.get("Entries", [params]))
        return answer_for_fed(queue, operation) if is_delayed or operation == "ChangeMessageVisibility" else None

    @contextmanager
    def serving(self, service: str, operation: str, params: Json) -> Iterator[Json]:
        try:
            yield params
        finally:
            if service == "dynamodb" and operation.startswith(_WRITES):
                self._has_written = True

    def http(self, prefix: str, request: Any) -> Any:
        return self._emulator.forward(request)

    def collect(self) -> bool:
        with self._collecting:
            return self._read_streams() | self._read_queues() or self._await_stream()

    def dead_letter(self, queue: Resource, record: Json) -> None:
        group = {"MessageGroupId": "local", "MessageDeduplicationId": record["messageId"]} if queue.is_fifo else {}
        reply = self._emulator.call("sqs", "SendMessage", QueueUrl=queue.ref, **entry_of(record), **group)
        self._given_up[reply["MessageId"]] = record | {"messageId": reply["MessageId"]}

    def messages(self, queue: Resource) -> list[Json]:
        """SQS can't show a message without receiving it, so each is received and then put back."""
        messages: list[Json] = []
        try:
            while batch := self._receive(queue.ref):
                messages += batch
        finally:
            for message in messages:
                where = {"QueueUrl": queue.ref, "ReceiptHandle": message["ReceiptHandle"]}
                self._emulator.call("sqs", "ChangeMessageVisibility", VisibilityTimeout=0, **where)
        return [
            self._given_up.get(each["MessageId"])
            or record_of(queue, each["MessageId"], _entry(each), int(each["Attributes"]["SentTimestamp"]))
            for each in messages
        ]

    def _read_streams(self) -> bool:
        found = False
        for table, stream in self._streams.items():
            try:
                changes = stream.read()
            except ClientError as error:
                if error.response["Error"].get("Code") != "ExpiredIteratorException":
                    raise
                changes = stream.read()
            with self.lock:
                for change in changes:
                    if change.keys == _MARKER:
                        self._marker_seen = change.new
                        continue
                    found = True
                    for watcher in self.watchers[table]:
                        watcher(change)
        return found

    def _await_stream(self) -> bool:
        """A stream may lag. Once a marker has come through, so have the writes before it."""
        if not self._has_written:
            return False
        self._has_written = found = False
        marker = _MARKER | {"nonce": {"S": uuid.uuid4().hex}}
        self._emulator.call("dynamodb", "PutItem", TableName=self._template.outputs["TableName"], Item=marker)
        deadline = time.monotonic() + _STREAM_PATIENCE
        while time.monotonic() < deadline:
            found |= self._read_streams()
            if self._marker_seen == marker:
                return found
            time.sleep(0.02)
        raise CruxError(f"The table's stream at {self._url} delivers nothing.", code="emulator_failed")

    def _read_queues(self) -> bool:
        found = False
        for url, queue in self.fed.items():
            if messages := self._receive(url):
                found = True
                for message in messages:
                    queue.send(_entry(message), message["MessageId"])
                entries = [{"Id": str(n), "ReceiptHandle": each["ReceiptHandle"]} for n, each in enumerate(messages)]
                self._emulator.call("sqs", "DeleteMessageBatch", QueueUrl=url, Entries=entries)
        return found

    def _receive(self, url: str) -> list[Json]:
        reply = self._emulator.call(
            "sqs",
            "ReceiveMessage",
            QueueUrl=url,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=0,
            VisibilityTimeout=60,
            AttributeNames=["All"],
            MessageAttributeNames=["All"],
        )
        return list(reply.get("Messages", ()))


def _entry(message: Json) -> Json:
    return {
        "MessageBody": message["Body"],
        "MessageAttributes": message.get("MessageAttributes", {}),
        "DelaySeconds": 0,
    }

"""One cloud's AWS account: its resources in moto, and who answers which request."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from threading import RLock
from typing import Any
from urllib.parse import urlsplit

from botocore.awsrequest import AWSResponse
from moto.backends import get_backend
from moto.core.base_backend import BackendDict
from moto.core.botocore_stubber import BotocoreStubber, MockRawResponse
from moto.core.model_instances import reset_model_data

from crux_cloud._project import ACCOUNT, REGION, Json
from crux_cloud.testing._account.messages import entry_of, record_of
from crux_cloud.testing._billing import Meter
from crux_cloud.testing._clock import Clock
from crux_cloud.testing._cloudformation import Resource, Template

from . import sqs
from .dynamodb import DynamoDB


class Account:
    def __init__(self, template: Template, clock: Clock, meter: Meter) -> None:
        self.lock = RLock()
        self.dynamodb = DynamoDB(clock, meter)
        self.watchers = self.dynamodb.watchers
        self.fed: dict[str, sqs.Feeding] = {}  # By URL, the queues that feed a function.
        self._template = template
        self._has_buckets = False
        self._queues: dict[str, Any] = {}
        self._given_up: dict[str, Json] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            for table in self._template.of_type("DynamoDB::Table"):
                self.dynamodb.create(table.name, copy.deepcopy(table.properties))
            yield
        finally:
            BackendDict.reset()
            reset_model_data()

    def direct(self, service: str, operation: str, params: Json) -> Callable[[Json], Json] | None:
        """What answers this request without HTTP, if anything does. Call it with the lock held."""
        if service == "dynamodb":
            return self.dynamodb.direct(operation, params)
        if service == "sqs" and (queue := self.fed.get(params.get("QueueUrl", ""))):
            return sqs.answer_for_fed(queue, operation)
        return self._change_visibilities if operation == "ChangeMessageVisibilityBatch" else None

    def _change_visibilities(self, params: Json) -> Json:
        """moto counts the limit of 12 hours from when a message was sent, and SQS from when it was received."""
        self._create_queues()
        queue = get_backend("sqs")[ACCOUNT][REGION].get_queue(params["QueueUrl"].rpartition("/")[2])
        for entry, message in product(params["Entries"], queue._messages):
            if message.had_receipt_handle(entry["ReceiptHandle"]):
                message.change_visibility(entry["VisibilityTimeout"])
                queue.pending_messages.discard(message)
        return {"Successful": [{"Id": entry["Id"]} for entry in params["Entries"]], "Failed": []}

    @contextmanager
    def serving(self, service: str, operation: str, params: Json) -> Iterator[Json]:
        """Surround a request that moto serves by itself. Gives the parameters to send."""
        with self.lock:
            if service != "dynamodb":
                self._create_queues()
            if service not in ("dynamodb", "sqs", "ssm"):
                self._create_buckets()
            try:
                yield sqs.for_moto(operation, params) if service == "sqs" else params
            finally:
                if service == "dynamodb" and not operation.startswith(("Describe", "List", "Query", "Scan")):
                    self.dynamodb.reload()

    def http(self, prefix: str, request: Any) -> Any:
        url = urlsplit(request.url)
        # moto routes by host name. A client may have its own endpoint, or a region that isn't the stack's.
        if prefix in ("dynamodb", "sqs") or not url.netloc.endswith(".amazonaws.com"):
            request.url = url._replace(scheme="https", netloc=f"{prefix}.{REGION}.amazonaws.com").geturl()
        status, headers, body = BotocoreStubber().process_request(request) or (404, {}, "Not in moto")
        return AWSResponse(request.url, status, headers, MockRawResponse(body))

    def collect(self) -> bool:
        """Changes and messages are handed over as they happen, so none is ever waiting."""
        return False

    def dead_letter(self, queue: Resource, record: Json) -> None:
        with self.lock:
            self._create_queues()
            entry, once = entry_of(record), record["messageId"] if queue.is_fifo else None
            message = get_backend("sqs")[ACCOUNT][REGION].send_message(
                queue.name, entry["MessageBody"], entry["MessageAttributes"], 0, once, once
            )
            message.id = record["messageId"]  # As on AWS, it keeps its id.
            self._given_up[message.id] = record

    def messages(self, queue: Resource) -> list[Json]:
        with self.lock:
            return [
                self._given_up.get(each.id) or record_of(queue, each.id, _entry(each), each.sent_timestamp)
                for each in (self._queues[queue.name]._messages if self._queues else ())
            ]

    def _create_buckets(self) -> None:
        """Left until something could look for them: importing moto's S3 takes longer than most tests."""
        if not self._has_buckets:
            self._has_buckets = True
            for bucket in self._template.of_type("S3::Bucket"):
                get_backend("s3")[ACCOUNT]["aws"].create_bucket(bucket.name, REGION)

    def _create_queues(self) -> None:
        for queue in () if self._queues else self._template.of_type("SQS::Queue"):
            model = get_backend("sqs")[ACCOUNT][REGION].create_queue(queue.name, **queue.queue_attributes)
            self._queues[queue.name] = model
            if fed := self.fed.get(queue.ref):  # What moto's S3, SNS and EventBridge send never passes boto3.
                model.add_message = partial(_hand_over, fed)


def _hand_over(queue: sqs.Feeding, message: Any) -> None:
    queue.send(_entry(message), message.id)


def _entry(message: Any) -> Json:
    return {"MessageBody": message.body, "MessageAttributes": message.message_attributes}

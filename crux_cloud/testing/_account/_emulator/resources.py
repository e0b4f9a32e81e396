"""The template's tables, buckets and queues, made in the emulator and removed again."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from botocore.exceptions import BotoCoreError, ClientError

from crux_cloud._errors import ConfigError
from crux_cloud.testing._cloudformation import Resource, Template

from .connection import Connection

_log = logging.getLogger("crux_cloud.testing")
_GONE = ("ResourceNotFoundException", "NoSuchBucket", "QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")

Action = Callable[[Connection, Resource], None]


@contextmanager
def created(emulator: Connection, template: Template) -> Iterator[None]:
    with ExitStack() as stack:
        for kind, create, delete in (
            ("DynamoDB::Table", _create_table, _delete_table),
            ("S3::Bucket", _create_bucket, _delete_bucket),
            ("SQS::Queue", _create_queue, _delete_queue),
        ):
            for resource in template.of_type(kind):
                # First, since an interrupted request may still take effect. The name is this stack's alone.
                stack.callback(_remove, delete, emulator, resource)
                try:
                    create(emulator, resource)
                except (BotoCoreError, ClientError) as error:
                    message = f"The emulator at {emulator.url} didn't create {resource.id}: {error}"
                    raise ConfigError(message, code="emulator_failed") from None
        yield


def _remove(delete: Action, emulator: Connection, resource: Resource) -> None:
    try:
        delete(emulator, resource)
    except (BotoCoreError, ClientError) as error:
        if not (isinstance(error, ClientError) and error.response["Error"].get("Code") in _GONE):
            _log.warning("%s may be left in the emulator: %s", resource.name, error)


def _create_table(emulator: Connection, table: Resource) -> None:
    properties = table.properties
    settings = {key: properties[key] for key in ("KeySchema", "AttributeDefinitions")}
    for kind in properties.keys() & {"GlobalSecondaryIndexes", "LocalSecondaryIndexes"}:
        settings[kind] = [
            {key: each[key] for key in ("IndexName", "KeySchema", "Projection")} for each in properties[kind]
        ]
    if "StreamSpecification" in properties:
        # Each mapping cuts the images down to the view that the template asks for.
        settings["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"}
    emulator.call("dynamodb", "CreateTable", TableName=table.name, BillingMode="PAY_PER_REQUEST", **settings)
    for _ in range(300):
        if emulator.call("dynamodb", "DescribeTable", TableName=table.name)["Table"]["TableStatus"] == "ACTIVE":
            return
        time.sleep(0.1)
    raise ConfigError(f"{table.name} never became active at {emulator.url}.", code="emulator_failed")


def _delete_table(emulator: Connection, table: Resource) -> None:
    emulator.call("dynamodb", "DeleteTable", TableName=table.name)


def _create_bucket(emulator: Connection, bucket: Resource) -> None:
    emulator.call("s3", "CreateBucket", Bucket=bucket.name)


def _delete_bucket(emulator: Connection, bucket: Resource) -> None:
    while objects := emulator.call("s3", "ListObjectsV2", Bucket=bucket.name).get("Contents"):
        keys = [{"Key": each["Key"]} for each in objects]
        if emulator.call("s3", "DeleteObjects", Bucket=bucket.name, Delete={"Objects": keys}).get("Errors"):
            break
    emulator.call("s3", "DeleteBucket", Bucket=bucket.name)


def _create_queue(emulator: Connection, queue: Resource) -> None:
    emulator.call("sqs", "CreateQueue", QueueName=queue.name, Attributes=queue.queue_attributes)


def _delete_queue(emulator: Connection, queue: Resource) -> None:
    emulator.call("sqs", "DeleteQueue", QueueUrl=queue.ref)

"""Invoking the stack's functions, and reading what Lambda kept of the batches that one failed on."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from crux_cloud.values._errors import ConfigError, StoreError, quote
from crux_cloud.values._json import dumps

from ._aws import call


@functools.cache
def lambda_client() -> Any:
    # A function may take a minute, and a repeated invocation may not be harmless.
    return boto3.client("lambda", config=Config(read_timeout=70, retries={"total_max_attempts": 1}))


def invoke_function(name: str, event: dict[str, Any]) -> Any:
    try:
        reply = lambda_client().invoke(FunctionName=name, Payload=dumps(event).encode())
        result = json.load(reply["Payload"])
    except (BotoCoreError, ClientError) as error:
        raise StoreError(f"The function {name} could not be invoked: {error}", maybe_written=True) from error
    if "FunctionError" in reply:
        raise StoreError(f"The function {name} failed: {result.get('errorMessage')}", maybe_written=True)
    return result


def function_name(arn: str) -> str:
    return arn.partition(":function:")[2].partition(":")[0]


def unreserved_concurrency() -> int:
    """How many invocations the account's functions may have at once, of those that have none set aside."""
    return int(call("lambda", "get_account_settings", {})["AccountLimit"]["UnreservedConcurrentExecutions"])


def queue_caps(function: str) -> Iterator[tuple[str, int | None]]:
    """The ARN of each queue that feeds a function, and how many invocations it may have at once, if that is set."""
    request = {"FunctionName": function}
    while True:
        reply = call("lambda", "list_event_source_mappings", request)
        for mapping in reply["EventSourceMappings"]:
            if ":sqs:" in mapping.get("EventSourceArn", "") and mapping.get("State") != "Disabled":
                yield mapping["EventSourceArn"], mapping.get("ScalingConfig", {}).get("MaximumConcurrency")
        if not reply.get("NextMarker"):
            return
        request = {**request, "Marker": reply["NextMarker"]}


@dataclass(frozen=True)
class FailedBatch:
    function: str
    """The name of the function that failed on it."""
    stream_arn: str
    event: dict[str, Any]


class FailedBatches:
    """The bucket that is the failure destination of the stack's own stream, and of users' streams."""

    def __init__(self, bucket: str) -> None:
        self._bucket = {"Bucket": bucket}

    def listed(self) -> Iterator[tuple[str, int]]:
        """Each batch's key and time."""
        request = {**self._bucket, "Prefix": "aws/lambda/"}
        while True:
            reply = call("s3", "list_objects_v2", request)
            yield from (
                (each["Key"], int(each["LastModified"].timestamp() * 1000)) for each in reply.get("Contents", ())
            )
            if not reply.get("IsTruncated"):
                return
            request = {**request, "ContinuationToken": reply["NextContinuationToken"]}

    def read(self, key: str) -> FailedBatch:
        body = call("s3", "get_object", {**self._bucket, "Key": key})["Body"]
        try:
            record = json.loads(body)
            event = json.loads(record["payload"])
            function_arn = record.get("requestContext", {}).get("functionArn", "")
            return FailedBatch(function_name(function_arn), event["Records"][0]["eventSourceARN"], event)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ConfigError(f"The object {quote(key)} is not a batch from a stream.", code="malformed") from None

    def remove(self, key: str) -> None:
        call("s3", "delete_object", {**self._bucket, "Key": key})

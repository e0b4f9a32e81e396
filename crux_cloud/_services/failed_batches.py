"""What Lambda kept of the stream batches that a function failed on."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from crux_cloud._errors import ConfigError, quote

from .aws import call_aws
from .functions import function_name


class FailedBatch(NamedTuple):
    function: str
    """The name of the function that failed on it."""
    stream_arn: str
    event: dict[str, Any]


class FailedBatches:
    """The bucket that is the failure destination of the stack's own stream, and of users' streams."""

    def __init__(self, bucket: str) -> None:
        self._bucket = bucket

    def listed(self) -> Iterator[tuple[str, int]]:
        """Yield each batch's key, and the time at which it was stored."""
        request = {"Bucket": self._bucket, "Prefix": "aws/lambda/"}
        while True:
            reply = call_aws("s3", "list_objects_v2", request)
            for each in reply.get("Contents", ()):
                yield each["Key"], int(each["LastModified"].timestamp() * 1000)
            if not reply.get("IsTruncated"):
                return
            request = {**request, "ContinuationToken": reply["NextContinuationToken"]}

    def read(self, key: str) -> FailedBatch:
        body = call_aws("s3", "get_object", {"Bucket": self._bucket, "Key": key})["Body"]
        try:
            record = json.loads(body)
            event = json.loads(record["payload"])
            function_arn = record.get("requestContext", {}).get("functionArn", "")
            return FailedBatch(function_name(function_arn), event["Records"][0]["eventSourceARN"], event)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ConfigError(f"The object {quote(key)} is not a batch from a stream.", code="malformed") from None

    def remove(self, key: str) -> None:
        call_aws("s3", "delete_object", {"Bucket": self._bucket, "Key": key})

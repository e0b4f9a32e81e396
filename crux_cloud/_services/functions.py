"""Lambda: invoking the stack's functions, and reading their limits."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from crux_cloud._codec import compact_json
from crux_cloud._errors import StoreError

from .aws import call_aws


@functools.cache
def lambda_client() -> Any:
    # A function may take a minute, and a repeated invocation may not be harmless.
    return boto3.client("lambda", config=Config(read_timeout=70, retries={"total_max_attempts": 1}))


def invoke_function(name: str, event: dict[str, Any]) -> Any:
    # A lone surrogate becomes its escape in JSON, so that the function judges what it was given.
    payload = compact_json(event).encode(errors="backslashreplace")
    try:
        reply = lambda_client().invoke(FunctionName=name, Payload=payload)
        result = json.load(reply["Payload"])
    except (BotoCoreError, ClientError) as error:
        raise StoreError(f"The function {name} could not be invoked: {error}", maybe_written=True) from error
    if "FunctionError" in reply:
        raise StoreError(f"The function {name} failed: {result.get('errorMessage')}", maybe_written=True)
    return result


def function_name(arn: str) -> str:
    _, _, qualified_name = arn.partition(":function:")
    name, _, _ = qualified_name.partition(":")
    return name


def unreserved_concurrency() -> int:
    """Return how many invocations at once are shared by the account's functions that have none reserved."""
    return int(call_aws("lambda", "get_account_settings", {})["AccountLimit"]["UnreservedConcurrentExecutions"])


def disabled_sources(function: str) -> list[str]:
    """Return the state of each of a function's event source mappings that isn't enabled."""
    mappings = call_aws("lambda", "list_event_source_mappings", {"FunctionName": function})["EventSourceMappings"]
    return [each["State"] for each in mappings if each.get("State", "Enabled") != "Enabled"]


def queue_caps(function: str) -> Iterator[tuple[str, int | None]]:
    """Yield the ARN of each queue that feeds a function, with its cap on invocations at once, if it has one."""
    request = {"FunctionName": function}
    while True:
        reply = call_aws("lambda", "list_event_source_mappings", request)
        for mapping in reply["EventSourceMappings"]:
            if ":sqs:" in mapping.get("EventSourceArn", "") and mapping.get("State") != "Disabled":
                yield mapping["EventSourceArn"], mapping.get("ScalingConfig", {}).get("MaximumConcurrency")
        if not reply.get("NextMarker"):
            return
        request = {**request, "Marker": reply["NextMarker"]}

"""Lambda: invoking the stack's functions, and reading their limits."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from crux_cloud._codec import compact_json
from crux_cloud._errors import StoreError

from .aws import call_aws

_LONGEST_INVOCATION = 1800  # Seconds.
_WILL_PASS = (
    "CodeArtifactUserPendingException",
    "EC2ThrottledException",
    "ENINotReadyException",
    "ResourceConflictException",
    "ResourceNotReadyException",
    "SnapStartNotReadyException",
    "TooManyRequestsException",
)
_SETTINGS = ("CodeSha256", "Environment", "Handler", "Layers", "MemorySize", "Runtime", "Timeout")


class VersionGone(StoreError):
    """Lambda says that a function has no such version."""


@functools.cache
def lambda_client(seconds: int) -> Any:
    """Return a client that waits so long for a function. It never tries again, since that may not be harmless."""
    config = Config(connect_timeout=5, read_timeout=seconds + 10, tcp_keepalive=True, retries={"total_max_attempts": 1})
    return boto3.client("lambda", config=config)


def invoke_function(name: str, event: dict[str, Any]) -> Any:
    try:
        is_done, result = _invoke(lambda_client(60), event, name)
    except (BotoCoreError, ClientError) as error:
        raise StoreError(f"The function {name} could not be invoked: {error}", maybe_written=True) from error
    if not is_done:
        raise StoreError(f"The function {name} failed: {result.get('errorMessage')}", maybe_written=True)
    return result


def invoke_version(name: str, version: int, event: dict[str, Any], seconds: int = _LONGEST_INVOCATION) -> Any:
    """Invoke a published version, and wait for its result. An error is transient only if AWS alone is the cause."""
    what = f"Version {version} of the function {name}"
    try:
        is_done, result = _invoke(lambda_client(seconds), event, _qualified(name, version))
    except BotoCoreError as error:
        raise StoreError(f"{what} gave no answer ({type(error).__name__}).", maybe_written=True) from error
    except ClientError as error:
        code = error.response["Error"].get("Code")
        if code == "ResourceNotFoundException":
            raise VersionGone(f"{what} is gone.", transient=False) from error
        will_pass = code in _WILL_PASS or error.response["ResponseMetadata"].get("HTTPStatusCode") in (500, 503, 504)
        raise StoreError(f"{what} could not be invoked: {error}", transient=will_pass) from error
    if not is_done:  # The message may quote users' data, and is in that function's log.
        raise StoreError(f"{what} failed with {result.get('errorType', 'an error')}. See its log.", transient=False)
    return result


def _invoke(client: Any, event: dict[str, Any], function: str) -> tuple[bool, Any]:
    """Return whether the function came to its end, and its result or else its error."""
    # A lone surrogate becomes its escape in JSON, so that the function judges what it was given.
    reply = client.invoke(FunctionName=function, Payload=compact_json(event).encode(errors="backslashreplace"))
    return "FunctionError" not in reply, json.load(reply["Payload"])


class Version(NamedTuple):
    """A function as it was published or, with the number 0, as it is now."""

    number: int
    published_at: int
    settings: dict[str, Any]
    """Those that decide what an invocation does, by Lambda's names for them."""


def published_versions(name: str) -> Iterator[Version]:
    request = {"FunctionName": name}
    while True:
        reply = call_aws("lambda", "list_versions_by_function", request)
        yield from (version for version in map(_version, reply["Versions"]) if version.number)
        if not reply.get("NextMarker"):
            return
        request = {**request, "Marker": reply["NextMarker"]}


def version_of_alias(name: str, alias: str) -> Version:
    return _version(call_aws("lambda", "get_function_configuration", {"FunctionName": _qualified(name, alias)}))


def delete_version(name: str, version: int) -> None:
    request = {"FunctionName": _qualified(name, version)}  # With the name alone, the whole function would go.
    call_aws("lambda", "delete_function", request, expected=("ResourceNotFoundException",))


def _qualified(name: str, version: int | str) -> str:
    """Lambda takes this or a `Qualifier`, but an emulator's IAM may see only the name."""
    return f"{name}:{version}"


def _version(configuration: dict[str, Any]) -> Version:
    number = configuration["Version"]
    published_at = int(datetime.fromisoformat(configuration["LastModified"]).timestamp() * 1000)
    settings = {name: configuration.get(name) for name in _SETTINGS}
    return Version(int(number) if number.isdigit() else 0, published_at, settings)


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

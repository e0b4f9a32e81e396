"""boto3 clients, and the retry rule for every request."""

from __future__ import annotations

import functools
import threading
from email.utils import parsedate_to_datetime
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from crux_cloud.values import _clock
from crux_cloud.values._errors import ConfigError, StoreError

from ._patience import Patience

# botocore's own retries are off: they hide that a write may have been applied, and its timeouts are a minute.
# Its validation is off too: it takes a tenth of a request's time, and users' own writes are checked beforehand.
_CONFIG = Config(
    connect_timeout=2,
    read_timeout=5,
    retries={"total_max_attempts": 1},
    max_pool_connections=64,
    parameter_validation=False,
)
_BUSY = {
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestTimeout",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionConflictException",
    "TransactionInProgressException",
}
_UNANSWERED = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.ChecksumError,
    exceptions.FlexibleChecksumError,
)
_creating = threading.Lock()


@functools.cache
def client(service: str) -> Any:
    try:
        with _creating:  # boto3's default session isn't thread-safe.
            return boto3.client(service, config=_CONFIG)
    except (exceptions.NoRegionError, exceptions.ProfileNotFound) as error:
        raise ConfigError(f"AWS is not set up: {error} Set AWS_DEFAULT_REGION or AWS_PROFILE.") from error


def call(
    service: str,
    operation: str,
    request: dict[str, Any],
    *,
    expected: tuple[str, ...] = (),
    patience: Patience | None = None,
) -> dict[str, Any]:
    """Send a request until it is answered. An error whose code is `expected` is returned as the reply."""
    patience = patience or Patience()
    send = getattr(client(service), operation)
    while True:
        sent = _clock.current().local()
        try:
            reply: dict[str, Any] = send(**request)
            if "Body" in reply:
                reply["Body"] = reply["Body"].read()
        except exceptions.ClientError as error:
            cause = error.response["Error"].get("Code", "")
            if cause in expected:
                return dict(error.response)
            if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
                patience.maybe_written = True
            elif cause not in _BUSY:
                raise _refusal(error, patience) from error
        except _UNANSWERED as error:
            cause = type(error).__name__
            patience.maybe_written |= not isinstance(error, exceptions.ConnectTimeoutError)
        except exceptions.BotoCoreError as error:
            raise _refusal(error, patience) from error
        else:
            if service == "dynamodb":
                date = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date")
                _clock.current().calibrate(date and _to_millis(date), sent)
            return reply
        patience.wait(cause)


def _refusal(error: Exception, patience: Patience) -> StoreError:
    message = f"AWS refused a request: {error}"
    return StoreError(message, transient=False, maybe_written=patience.maybe_written, resource=patience.resource)


@functools.lru_cache(maxsize=1)
def _to_millis(date: str) -> int:
    return int(parsedate_to_datetime(date).timestamp()) * 1000

"""Requests to AWS: the one way of sending them, and each service other than the store's DynamoDB and S3."""

from .aws import RetryBudget, aws_client, batches, call_aws, deadline
from .cloudformation import is_being_deployed, stack_output, stack_outputs
from .encryption import key_of_bucket, key_of_queue, key_of_table
from .eventbridge import check_bus, put_on_bus
from .failed_batches import FailedBatch, FailedBatches
from .functions import (
    VersionGone,
    delete_version,
    disabled_sources,
    function_name,
    invoke_function,
    invoke_version,
    lambda_client,
    published_versions,
    queue_caps,
    unreserved_concurrency,
    version_of_alias,
)
from .sqs import FIRST_ID, MAX_DELAY, Queue, Received
from .ssm import Secrets

__all__ = [
    "FIRST_ID",
    "MAX_DELAY",
    "FailedBatch",
    "FailedBatches",
    "Queue",
    "Received",
    "RetryBudget",
    "Secrets",
    "VersionGone",
    "aws_client",
    "batches",
    "call_aws",
    "check_bus",
    "deadline",
    "delete_version",
    "disabled_sources",
    "function_name",
    "invoke_function",
    "invoke_version",
    "is_being_deployed",
    "key_of_bucket",
    "key_of_queue",
    "key_of_table",
    "lambda_client",
    "published_versions",
    "put_on_bus",
    "queue_caps",
    "stack_output",
    "stack_outputs",
    "unreserved_concurrency",
    "version_of_alias",
]

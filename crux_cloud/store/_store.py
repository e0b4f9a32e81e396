"""Finding a stack's table and bucket."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import TypeGuard

from crux_cloud.values._errors import ConfigError, CruxError, quote

from ._api_keys import ApiKeys
from ._aws import call, client
from ._catalog import Catalog
from ._channels import Channels
from ._events import Events
from ._functions import lambda_client
from ._locks import Locks
from ._machines import Machines
from ._runs import Runs
from ._steps import Steps
from ._table import Table
from ._values import Placeholders, Values


@dataclass(frozen=True)
class Location:
    """Where an app's data is. With nothing set, the environment says."""

    table: str | None = None
    bucket: str | None = None
    stack: str | None = None


class Store:
    def __init__(self, table: Table, values: Values) -> None:
        self.table = table
        self.values = values
        self.events = Events(table, self.values)
        self.channels = Channels(table)
        self.runs = Runs(table)
        self.steps = Steps(table)
        self.machines = Machines(table)
        self.locks = Locks(table)
        self.api_keys = ApiKeys(table)
        self.catalog = Catalog(table)

    def caused(self, error: BaseException) -> TypeGuard[CruxError]:
        """Whether it is a fault of this table or bucket, and not of another stack's, or a user's own error."""
        return isinstance(error, CruxError) and error._resource in {self.table.name, self.values.bucket} - {None}

    def is_outage(self, error: BaseException) -> TypeGuard[CruxError]:
        """Whether it is such a fault, and will pass."""
        return self.caused(error) and error.transient

    def without_large_values(self) -> Store:
        """For reading many items to show them, without fetching megabytes for each."""
        return Store(self.table, Placeholders(None))

    @classmethod
    def at(cls, table: str, bucket: str | None) -> Store:
        return cls(Table(table), Values(bucket))


def connect(location: Location) -> Store:
    # A function has its own stack's names in its environment, and its role may not ask CloudFormation.
    if location.stack and location.stack != os.environ.get("CRUX_STACK_NAME"):
        return open_store(stack_output(location.stack, "TableName"), stack_output(location.stack, "BucketName"))
    if location.table:
        return open_store(location.table, location.bucket)
    if table := os.environ.get("CRUX_TABLE"):
        return open_store(table, location.bucket or os.environ.get("CRUX_BUCKET"))
    raise ConfigError(
        "No table is configured. Pass stack= or table= to App, set CRUX_TABLE, or in a test use "
        "`with LocalCloud(app):` from crux_cloud.testing.",
        code="no_table",
    )


def disconnect() -> None:
    """Forget every client and all that was read through it."""
    for cache in (_stores, stack_outputs, client, lambda_client):
        cache.cache_clear()


def stack_output(stack: str, name: str) -> str:
    outputs = stack_outputs(stack)
    if name not in outputs:
        raise ConfigError(f"Stack {quote(stack)} has no output {name}. Was it made from crux-cloud's template?")
    return outputs[name]


open_store = _stores = functools.cache(Store.at)


@functools.cache
def stack_outputs(stack: str) -> dict[str, str]:
    reply = call("cloudformation", "describe_stacks", {"StackName": stack}, expected=("ValidationError",))
    if "Error" in reply:
        raise ConfigError(f"There is no stack {quote(stack)} in this account and region. Check AWS_PROFILE too.")
    return {output["OutputKey"]: output["OutputValue"] for output in reply["Stacks"][0].get("Outputs", ())}

"""`Store`, the door to all that a stack has stored, and how to find a stack's table and bucket."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeGuard

from crux_cloud._errors import ConfigError, CruxError, resource_of
from crux_cloud._services import RetryBudget, aws_client, lambda_client, stack_output, stack_outputs

from .api_keys import ApiKeys
from .catalog import Catalog
from .dispatching import Dispatcher
from .dynamodb import RefusedError, Table, Write
from .events import Channels, Events, Failures
from .following import Chunks, Seats, Shares
from .index_shards import FEWEST_SHARDS, IndexShards, ShardCounts
from .jobs import Links, Retained, Worklists
from .limits import Overrides, Pauses, Switches, WaitQueues
from .machines import Machines
from .runs import Locks, Questions, RunIndexes, Runs, Steps, TagIndex
from .schedules import Schedules
from .values import Placeholders, Values


class Location(NamedTuple):
    """Where an app's data is. With nothing set, the environment says."""

    table: str | None = None
    bucket: str | None = None
    stack: str | None = None

    @property
    def stack_to_look_up(self) -> str | None:
        """A function has its own stack's names in its environment, and its role may not ask CloudFormation."""
        return None if self.stack == os.environ.get("CRUX_STACK_NAME") else self.stack


class Resources(NamedTuple):
    """What a store is made of. A process that knows only the table and the bucket can do all the same things."""

    table: str
    bucket: str | None
    run_queue: str | None = None
    """The URL to which direct messages go."""
    index_write_units: str | None = None
    """The stack's `WarmIndexWriteUnits`."""


class Store:
    def __init__(
        self, table: Table, values: Values, dispatcher: Dispatcher | None = None, shards: ShardCounts = FEWEST_SHARDS
    ) -> None:
        self.table = table
        self._shard_counts = shards
        self.dispatcher = dispatcher or Dispatcher(None)
        self.values = values
        self.events = Events(table, self.values)
        self.channels = Channels(table)
        self.catalog = Catalog(table)
        index_shards = IndexShards(self.catalog, shards)
        self.runs = Runs(table, index_shards)
        self.indexes = RunIndexes(table, index_shards)
        self.tags = TagIndex(table)
        self.schedules = Schedules(table, self.catalog, index_shards)
        self.links = Links(table)
        self.steps = Steps(table)
        self.questions = Questions(table)
        self.chunks = Chunks(table)
        self.shares = Shares(table)
        self.seats = Seats(table)
        self.locks = Locks(table)
        self.api_keys = ApiKeys(table)
        switches = Switches(table)
        self.pauses = Pauses(table, switches)
        self.overrides = Overrides(table, switches)
        self.wait_queues = WaitQueues(table, self.catalog, self.overrides)
        self.machines = Machines(table, self.catalog)
        self.failures = Failures(table)
        self.retained = Retained(table)
        self.worklists = Worklists(table)

    def commit(self, *writes: Write) -> None:
        """Apply all the writes or none, trying again through conflicts. Raises `RefusedError` on a lost condition.

        An unanswered try may have been applied, so a condition can be lost to this very call.
        """
        self.dispatcher.committed(writes, self.table.commit(*writes))

    def commit_if(self, *writes: Write) -> bool:
        """Commit the writes, and return False if a condition was lost."""
        try:
            self.commit(*writes)
        except RefusedError:
            return False
        return True

    def try_commit(self, writes: Sequence[Write], budget: RetryBudget) -> None:
        """Commit the writes, and raise `RefusedError` on a conflict too, for a caller that must then read again."""
        self.dispatcher.committed(writes, self.table.try_commit(writes, budget))

    def write_many(self, writes: Iterable[Write]) -> None:
        """Apply unconditional puts and deletes, in batches and not atomically."""
        self.table.write_many(writes)

    def budget(self) -> RetryBudget:
        """Start the time limit of a loop that retries until other writers let it through."""
        return self.table.budget()

    def calibrate(self) -> None:
        """Learn DynamoDB's time, for a process that is about to stamp something before its first request."""
        self.table.calibrate()

    def caused(self, error: BaseException) -> TypeGuard[CruxError]:
        """Say whether the error is a fault of this table or bucket, and not of another stack's or a user's own."""
        return isinstance(error, CruxError) and resource_of(error) in {self.table.name, self.values.bucket} - {None}

    def is_outage(self, error: BaseException) -> TypeGuard[CruxError]:
        """Say whether the error is a fault of this table or bucket that will pass."""
        return self.caused(error) and error.transient

    def without_large_values(self) -> Store:
        """Return a store that gives placeholders for values in S3, to show many items without fetching megabytes."""
        return Store(self.table, Placeholders(None), self.dispatcher, self._shard_counts)

    def afresh(self) -> Store:
        """Return a store for reading what may have been erased. It remembers nothing of what this one has read."""
        return Store(self.table, self.values.afresh(), self.dispatcher, self._shard_counts)

    @classmethod
    def at(cls, resources: Resources) -> Store:
        shards = ShardCounts.for_throughput(int(resources.index_write_units or 0))
        return cls(Table(resources.table), Values(resources.bucket), Dispatcher(resources.run_queue), shards)


def connect(location: Location) -> Store:
    return _open_store(_resources_at(location))


def _resources_at(location: Location) -> Resources:
    if stack := location.stack_to_look_up:
        table, bucket = stack_output(stack, "TableName"), stack_output(stack, "BucketName")
        outputs = stack_outputs(stack)
        return Resources(table, bucket, outputs.get("RunQueueUrl"), outputs.get("IndexWriteUnits"))
    own_table = os.environ.get("CRUX_TABLE")
    if location.table and location.table != own_table:
        return Resources(location.table, location.bucket)
    if own_table:
        own_bucket = location.bucket or os.environ.get("CRUX_BUCKET")
        run_queue, write_units = os.environ.get("CRUX_RUN_QUEUE_URL"), os.environ.get("CRUX_INDEX_WRITE_UNITS")
        return Resources(own_table, own_bucket, run_queue, write_units)
    raise ConfigError(
        "No table is configured. Pass stack= or table= to App, set CRUX_TABLE, or in a test use "
        "`with LocalCloud(app):` from crux_cloud.testing.",
        code="no_table",
    )


def disconnect() -> None:
    """Forget every client and all that was read through it."""
    for cache in (_stores, stack_outputs, aws_client, lambda_client):
        cache.cache_clear()


_stores = functools.cache(Store.at)
_open_store: Callable[[Resources], Store] = _stores


def use_stores(open_store: Callable[[Resources], Store] = _stores) -> None:
    """Have `connect` get its stores from this function. A simulator's hosts must not share what they have read."""
    global _open_store
    _open_store = open_store

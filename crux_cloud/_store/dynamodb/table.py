"""Reads and writes on the one table: consistent, paged and retried."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from crux_cloud._errors import StoreError, WriteError
from crux_cloud._services import RetryBudget, batches, call_aws
from crux_cloud._util import current_clock

from .items import Item, ItemKey, Record, Write, delete, expressions, key_item

MAX_WRITES = 100

R = TypeVar("R", bound=Record)

_OPERATIONS = {"Put": "put_item", "Update": "update_item", "Delete": "delete_item"}


class RefusedError(Exception):
    """This try wrote nothing, because of the writes that it names."""

    def __init__(self, failed: dict[Write, Item | None], contended: Sequence[Write] = ()) -> None:
        self.failed = failed
        """Those whose condition was false, with the item as it stood."""
        self.contended = contended
        """Those that met another transaction, or were throttled."""

    def found(self, write: Write, record: type[R]) -> R | None:
        item = self.failed.get(write)
        return record.from_item(item) if item else None


class Table:
    def __init__(self, name: str) -> None:
        self.name = name

    def budget(self) -> RetryBudget:
        return RetryBudget(self.name)

    def get(self, key: ItemKey) -> Item | None:
        request = {"TableName": self.name, "Key": key_item(key), "ConsistentRead": True}
        return call_aws("dynamodb", "get_item", request, budget=self.budget()).get("Item")

    def load(self, record: type[R], key: ItemKey) -> R | None:
        item = self.get(key)
        return record.from_item(item) if item else None

    def require(self, record: type[R], key: ItemKey) -> R:
        """An item that must exist. A read can see one item of a transaction before another."""
        budget = self.budget()
        while (found := self.load(record, key)) is None:
            budget.wait(f"{key[0]} is not there")
        return found

    def load_many(self, record: type[R], keys: Iterable[ItemKey]) -> Iterator[R]:
        return map(record.from_item, self.get_many(keys))

    def get_many(self, keys: Iterable[ItemKey]) -> Iterator[Item]:
        """Those that exist, in the order of `keys`, which is read a batch at a time."""
        for batch in batches(keys, 100):
            unique = list(dict.fromkeys(batch))
            pending = {self.name: {"Keys": [key_item(key) for key in unique], "ConsistentRead": True}}
            replies = self._until_processed("batch_get_item", pending, "UnprocessedKeys")
            items = [item for reply in replies for item in reply["Responses"].get(self.name, ())]
            found = {(item["pk"]["S"], item["sk"]["S"]): item for item in items}
            yield from (found[key] for key in unique if key in found)

    def write_many(self, writes: Iterable[Write]) -> None:
        """Unconditional puts and deletes, not atomically."""
        for batch in batches(writes, 25):
            pending = {self.name: [{f"{write.action}Request": write.request} for write in batch]}
            self._until_processed("batch_write_item", pending, "UnprocessedItems")

    def _until_processed(self, operation: str, pending: Any, left_over: str) -> list[dict[str, Any]]:
        budget = self.budget()
        replies = []
        while True:
            replies.append(call_aws("dynamodb", operation, {"RequestItems": pending}, budget=budget))
            remaining = replies[-1].get(left_over)
            if not remaining:
                return replies
            if remaining != pending:
                budget.renew()
            budget.wait(left_over)  # Items are left over because a partition is throttled.
            pending = remaining

    def pages(
        self,
        condition: str,
        /,
        *,
        index: str | None = None,
        where: str | None = None,
        descending: bool = False,
        page: int | None = None,
        start: Item | None = None,
        **values: Any,
    ) -> Iterator[tuple[list[Item], bool]]:
        """Each page, and whether more may follow. A page can be short or empty and still not be the last."""
        request = {
            "TableName": self.name,
            "ScanIndexForward": not descending,
            **({"IndexName": index} if index else {"ConsistentRead": True}),
            **({"Limit": page} if page else {}),
            **({"ExclusiveStartKey": start} if start else {}),
            **expressions({"KeyConditionExpression": condition, "FilterExpression": where}, values),
        }
        while True:
            reply = call_aws("dynamodb", "query", request, budget=self.budget())
            last = reply.get("LastEvaluatedKey")
            yield reply["Items"], bool(last)
            if not last:
                return
            request = {**request, "ExclusiveStartKey": last}

    def query(self, condition: str, /, **options: Any) -> Iterator[Item]:
        for items, _ in self.pages(condition, **options):
            yield from items

    def scan(self, start: Item | None, **options: Any) -> tuple[list[Item], Item | None]:
        """Read a page of the whole table, and say where the next starts. Only a migration and an erasure may."""
        request = {"TableName": self.name, "ConsistentRead": True, **options}
        request |= {"ExclusiveStartKey": start} if start else {}
        reply = call_aws("dynamodb", "scan", request, budget=self.budget())
        return reply["Items"], reply.get("LastEvaluatedKey")

    def delete_partition(self, partition: str) -> None:
        items = self.query("#pk = :partition", page=500, partition=partition)
        self.write_many(delete((partition, item["sk"]["S"])) for item in items)

    def commit(self, *writes: Write) -> None:
        """Apply all or none, trying again through conflicts. Raises `RefusedError` on a lost condition.

        An unanswered try may have been applied, so a condition can be lost to this very call.
        """
        budget = self.budget()
        while True:
            try:
                return self.try_commit(writes, budget)
            except RefusedError as refusal:
                if refusal.failed:
                    raise
            budget.wait("TransactionConflict")

    def commit_if(self, *writes: Write) -> bool:
        """As `commit`, where a lost condition means that there is nothing left to do."""
        try:
            self.commit(*writes)
        except RefusedError:
            return False
        return True

    def try_commit(self, writes: Sequence[Write], budget: RetryBudget) -> None:
        if len(writes) == 1 and writes[0].action in _OPERATIONS:
            self.apply(writes[0], budget)  # Half the price of a transaction.
        else:
            self._transact(writes, budget)
        for write in writes:
            if write.on_commit:
                write.on_commit()

    def _transact(self, writes: Sequence[Write], budget: RetryBudget) -> None:
        actions = [{write.action: {"TableName": self.name, **write.request}} for write in writes]
        reply = call_aws(
            "dynamodb",
            "transact_write_items",
            {"TransactItems": actions},
            expected=("TransactionCanceledException",),
            budget=budget,
        )
        if "Error" not in reply:
            return
        failed: dict[Write, Item | None] = {}
        contended = []
        for write, reason in zip(writes, reply.get("CancellationReasons", ()), strict=False):
            if reason["Code"] == "ConditionalCheckFailed":
                failed[write] = reason.get("Item")
            elif reason["Code"] in ("TransactionConflict", "ThrottlingError", "ProvisionedThroughputExceeded"):
                contended.append(write)
            elif reason["Code"] != "None":
                cause = f"{reason['Code']}: {reason.get('Message', '')}"
                if write.index is not None:
                    raise WriteError(
                        f"writes[{write.index}] is refused: {cause}", index=write.index, code="invalid_write"
                    )
                message = f"AWS refused a write: {cause}"
                raise StoreError(message, transient=False, maybe_written=budget.maybe_written, resource=self.name)
        raise RefusedError(failed, contended)

    def apply(self, write: Write, budget: RetryBudget | None = None, **extra: Any) -> dict[str, Any]:
        request = {"TableName": self.name, **write.request, **extra}
        expected = ("ConditionalCheckFailedException",)
        budget = budget or self.budget()
        reply = call_aws("dynamodb", _OPERATIONS[write.action], request, expected=expected, budget=budget)
        if "Error" in reply:
            raise RefusedError({write: reply.get("Item")})
        return reply

    def calibrate(self) -> None:
        """Learn DynamoDB's time, for a process that is about to stamp something before its first request."""
        if not current_clock().calibrated:
            self.get(("clock", "clock"))

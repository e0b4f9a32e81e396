"""What can befall a request between its caller and AWS."""

import contextlib
from dataclasses import dataclass

from botocore.exceptions import ClientError, ReadTimeoutError

from crux_cloud._project import Json
from crux_cloud.testing._account import Account, Request, Send

from .scheduler import Host, Invocation, Killed, Scheduler
from .trace import Trace
from .versions import Version, Versions, identity

_WRITES = {
    "PutItem",
    "UpdateItem",
    "DeleteItem",
    "TransactWriteItems",
    "BatchWriteItem",
    "SendMessageBatch",
    "PutObject",
    "Invoke",
}
_READS = {"GetItem", "BatchGetItem", "Query"}
_THROTTLED = {
    "dynamodb": "ThrottlingException",
    "sqs": "RequestThrottled",
    "s3": "SlowDown",
    "lambda": "TooManyRequestsException",
}
# An empty first page needs a last key, and there is no item to take one from.
_FROM_THE_START = {"start": {"S": "again"}}


@dataclass(eq=False)
class _OpenTransaction:
    items: set[tuple[str, str]]
    hidden: list[Version]


class Network:
    def __init__(self, account: Account, scheduler: Scheduler, trace: Trace, run_queue: str) -> None:
        self.open: list[_OpenTransaction] = []
        self._scheduler = scheduler
        self._chance = scheduler.chance
        self._trace = trace
        self._befalls = trace.befalls
        self._versions = Versions(account, scheduler)
        self._account = account
        self._run_queue = run_queue
        self._late = Invocation(Host("aws", scheduler.main.invocation.host.clock), None, 0)

    def carry(self, request: Request, send: Send) -> Json:
        scheduler = self._scheduler
        if not scheduler.in_charge or request.service not in _THROTTLED:
            return send()
        invocation, is_test = scheduler.current.invocation, scheduler.current is scheduler.main
        self._check_alive(invocation)
        scheduler.give_way(self._chance.randrange(3000) if not is_test and self._befalls("slow") else 0)
        invocation.dead |= not is_test and self._befalls("crash_before")
        self._check_alive(invocation)
        try:
            return self._answer(request, send, is_test=is_test)
        finally:
            invocation.dead |= not is_test and self._befalls("crash_after")
            if (
                invocation.function == "worker"
                and invocation.deadline
                and not invocation.dead
                and self._befalls("freeze")
            ):
                # Lambda would end it at its deadline. The engine must not depend on that.
                lease_left, invocation.deadline = invocation.deadline - scheduler.clock.now, None
                scheduler.give_way(lease_left + self._chance.randrange(600_000, 700_000))
            self._check_alive(invocation)

    def _check_alive(self, invocation: Invocation) -> None:
        if invocation.dead or self._scheduler.clock.now > (invocation.deadline or self._scheduler.clock.now):
            invocation.dead = True
            raise Killed

    def _answer(self, request: Request, send: Send, *, is_test: bool) -> Json:
        if self._befalls("throttle"):
            raise request.fail(_THROTTLED[request.service], status=503 if request.service == "s3" else 400)
        if self._befalls("server_error"):
            raise request.fail("InternalServerError", status=500)
        if request.operation in _READS and request.service == "dynamodb":
            return self._read(request, send, is_test=is_test)
        if request.operation not in _WRITES:
            return self._traced(request, send)
        if request.service not in ("s3", "lambda") and self._befalls("late_write"):
            at = self._scheduler.clock.now + self._chance.choice([0, self._chance.randrange(10_000)])
            self._scheduler.spawn(self._late, lambda: self._write_unheard(request, send), at=at)
            raise ReadTimeoutError(endpoint_url=request.service)
        if self._befalls("lost_answer"):
            self._write_unheard(request, send)
            timeout = ReadTimeoutError(endpoint_url=request.service)
            raise self._chance.choice([timeout, request.fail("InternalServerError", status=500)])
        return self._write(request, send)

    def _traced(self, request: Request, send: Send) -> Json:
        line = self._trace.note(request.operation, request.params)
        try:
            reply = send()
        except ClientError as error:
            reasons = [reason["Code"] for reason in error.response.get("CancellationReasons", ())]
            line.outcome = f"→ {', '.join(reasons) or error.response['Error']['Code']}"
            raise
        if "Items" in reply:
            line.outcome = f"→ {len(reply['Items'])}{'…' if 'LastEvaluatedKey' in reply else ''}"
        return reply

    def _read(self, request: Request, send: Send, *, is_test: bool) -> Json:
        params, unprocessed = request.params, {}
        if request.operation == "Query":
            if params.get("ExclusiveStartKey") == _FROM_THE_START:
                del params["ExclusiveStartKey"]
            if self._befalls("empty_page"):
                return {"Items": [], "Count": 0, "LastEvaluatedKey": params.get("ExclusiveStartKey", _FROM_THE_START)}
            if self._befalls("short_page"):
                params["Limit"] = min(self._chance.randint(1, 3), params.get("Limit", 3))
        elif request.operation == "BatchGetItem":
            ((table, wanted), *_) = params["RequestItems"].items()
            if len(wanted["Keys"]) > 1 and self._befalls("partial_batch"):
                unprocessed = {"UnprocessedKeys": {table: wanted | {"Keys": wanted["Keys"][1:]}}}
                params["RequestItems"] = params["RequestItems"] | {table: wanted | {"Keys": wanted["Keys"][:1]}}
        # GetItem is serializable with transactions. Query and BatchGetItem are not.
        hidden = [] if request.operation == "GetItem" else [version for each in self.open for version in each.hidden]
        consistent = all(each.get("ConsistentRead") for each in params.get("RequestItems", {"": params}).values())
        # The test's own reads are its assertions, which would be of no use if they could be stale.
        if not consistent and not is_test and self._befalls("stale_index" if "IndexName" in params else "stale_read"):
            hidden = self._versions.lagging()
        if not hidden:
            return self._traced(request, send) | unprocessed
        with self._versions.without(hidden):
            return self._traced(request, send) | unprocessed

    def _write_unheard(self, request: Request, send: Send) -> None:
        with contextlib.suppress(ClientError):
            self._write(request, send)

    def _write(self, request: Request, send: Send) -> Json:
        if request.service == "sqs":
            return self._send_messages(request, send)
        if request.service != "dynamodb":
            return self._traced(request, send)
        params, is_transaction = request.params, request.operation == "TransactWriteItems"
        if request.operation == "BatchWriteItem":
            return self._write_batch(request, send)
        actions = [each for entry in params["TransactItems"] for each in entry.values()] if is_transaction else [params]
        items = [self._item(action["TableName"], action.get("Key") or action["Item"]) for action in actions]
        self._meet_conflicts(request, items)
        written = self._versions.captured
        written.clear()
        reply = self._traced(request, send)
        if is_transaction and len(written) > 1 and self._befalls("half_transaction"):
            hidden = self._chance.sample(written, self._chance.randrange(1, len(written)))
            self.open.append(transaction := _OpenTransaction(set(items), hidden))
            self._scheduler.give_way()
            self.open.remove(transaction)
        return reply

    def _item(self, table: str, attributes: Json) -> tuple[str, str]:
        self._versions.watch(table)
        return table, identity({name: attributes.get(name) for name in self._account.dynamodb.key_names(table)})

    def _is_locked(self, item: tuple[str, str]) -> bool:
        return any(item in transaction.items for transaction in self.open)

    def _meet_conflicts(self, request: Request, items: list[tuple[str, str]]) -> None:
        met = [self._is_locked(item) for item in items]
        if any(met):
            # On AWS the other transaction would be over by the end of the caller's pause.
            while any(map(self._is_locked, items)):
                self._scheduler.give_way()
        elif self._befalls("conflict"):
            met[self._chance.randrange(len(met))] = True
        else:
            return
        self._trace.note(request.operation, request.params).outcome = "→ TransactionConflict"
        if request.operation != "TransactWriteItems":
            raise request.fail("TransactionConflictException")
        reasons = [{"Code": "TransactionConflict" if conflicts else "None"} for conflicts in met]
        raise request.fail("TransactionCanceledException", CancellationReasons=reasons)

    def _write_batch(self, request: Request, send: Send) -> Json:
        batch, unprocessed = request.params["RequestItems"], {}
        ((table, entries), *_) = batch.items()
        if len(entries) > 1 and self._befalls("partial_batch"):
            unprocessed = {"UnprocessedItems": {table: entries[1:]}}
            request.params["RequestItems"] = batch | {table: entries[:1]}
        items = [self._item(table, next(iter(write.values()))) for entry in entries for write in entry.values()]
        while any(map(self._is_locked, items)):
            self._scheduler.give_way()
        return self._traced(request, send) | unprocessed

    def _send_messages(self, request: Request, send: Send) -> Json:
        params, failed, arriving = request.params, [], []
        entries = params["Entries"]
        for entry in entries:
            if self._befalls("partial_batch"):
                failed.append({"Id": entry["Id"], "Code": "InternalError", "SenderFault": False})
            elif params["QueueUrl"] != self._run_queue or not self._befalls("lost_message"):
                for _ in range(1 + self._befalls("duplicate")):
                    held = self._chance.randrange(30) if self._befalls("delay") else 0
                    arriving.append(entry | {"DelaySeconds": min(entry.get("DelaySeconds", 0) + held, 900)})
        if len(arriving) > 1 and self._befalls("reorder"):
            self._chance.shuffle(arriving)
        for entry in arriving:
            params["Entries"] = [entry]
            self._traced(request, send)
        params["Entries"] = entries
        return {
            "Successful": [{"Id": entry["Id"]} for entry in entries if all(entry["Id"] != f["Id"] for f in failed)],
            "Failed": failed,
        }

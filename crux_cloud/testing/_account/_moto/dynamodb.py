"""DynamoDB's item operations. A write is planned in full before any of it is stored, so none is undone."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from moto.core.exceptions import JsonRESTError
from moto.dynamodb.models import dynamodb_backends

from crux_cloud._project import ACCOUNT, REGION, Json
from crux_cloud.testing._billing import Meter
from crux_cloud.testing._clock import Clock

from . import expressions
from .limits import PAGE_BYTES, TRANSACTION_BYTES, Refusal, check_expressions, invalid
from .table import Change, Row, Table, plain, typed

_TOKEN_LIFE = 600_000
# The parameters from before expressions are left to moto.
_LEGACY = frozenset({"AttributesToGet", "AttributeUpdates", "Expected", "KeyConditions", "QueryFilter", "ScanFilter"})


class _Write:
    """One action on one item. What is wrong whatever the item holds is refused on construction."""

    def __init__(self, table: Table, action: str, params: Json) -> None:
        check_expressions(params)
        self.table, self._action, self._params = table, action, params
        self.key = table.key_in(params["Item"]) if action == "Put" else table.key(params["Key"])
        self.old = table.rows.get(self.key)
        self.new = self.old if action == "ConditionCheck" else None
        self.update = expressions.Update(params)
        self._condition = expressions.condition(params, "ConditionExpression")
        if action == "Put":
            self.new = table.row(typed(params["Item"]))
        if keys := self.update.touched.intersection(table.keys):
            raise invalid(f"Cannot update attribute {min(keys)}. This attribute is part of the key")

    def plan(self) -> None:
        if not self._condition(self.old.attrs if self.old else {}):
            wanted = self._params.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD"
            fields = {"Item": plain(self.old.attrs)} if wanted and self.old else {}
            raise Refusal("ConditionalCheckFailedException", "The conditional request failed", **fields)
        if self._action == "Update":
            before = self.old or self.table.row(typed(self._params["Key"]))
            self.new = self.table.revised(before, _refusing(self.update.apply, before.attrs))


class DynamoDB:
    def __init__(self, clock: Clock, meter: Meter) -> None:
        self._meter = meter
        self.watchers: defaultdict[str, list[Callable[[Change], None]]] = defaultdict(list)
        self._clock = clock
        self._tables: dict[str, Table] = {}
        self._tokens: OrderedDict[str, tuple[int, int]] = OrderedDict()
        self._operations: dict[str, Callable[[Json], Json]] = {
            "GetItem": self._get,
            "BatchGetItem": self._batch_get,
            "TransactGetItems": self._transact_get,
            "Query": self._query,
            "Scan": self._scan,
            "PutItem": partial(self._write, "Put"),
            "UpdateItem": partial(self._write, "Update"),
            "DeleteItem": partial(self._write, "Delete"),
            "BatchWriteItem": self._batch_write,
            "TransactWriteItems": self._transact_write,
        }

    def create(self, name: str, properties: Json) -> None:
        model = dynamodb_backends[ACCOUNT][REGION].create_table(
            name,
            schema=properties["KeySchema"],
            attr=properties["AttributeDefinitions"],
            global_indexes=properties.get("GlobalSecondaryIndexes"),
            indexes=properties.get("LocalSecondaryIndexes"),
            streams=properties.get("StreamSpecification"),
            billing_mode="PAY_PER_REQUEST",
            throughput=None,
            sse_specification=None,
            tags=[],
            deletion_protection_enabled=False,
            warm_throughput=None,
        )
        model.stream_shard = None  # It would keep every record for ever. The watchers get them instead.

    def key_names(self, table: str) -> tuple[str, ...]:
        return self._table(table).keys

    def pretend(self, table: str, keys: Json, item: Json | None) -> None:
        """Have reads find `item` under this key, without anyone hearing of a change."""
        self._table(table).pretend(keys, item)

    def reload(self) -> None:
        """Read the tables from moto again, after a request that moto served may have changed them."""
        self._tables.clear()

    def direct(self, operation: str, params: Json) -> Callable[[Json], Json] | None:
        is_left_to_moto = not _LEGACY.isdisjoint(params) or (operation == "Scan" and "IndexName" in params)
        if (answer := self._operations.get(operation)) and not is_left_to_moto:
            return lambda params: _refusing(answer, _as_received(params))
        return None

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            model = dynamodb_backends[ACCOUNT][REGION].get_table(name)
            if model.name != name:  # An ARN.
                return self._table(model.name)
            self._tables[name] = Table(model, self.watchers[name])
        return self._tables[name]

    def _get(self, params: Json) -> Json:
        check_expressions(params)
        table, paths = self._table(params["TableName"]), expressions.projection(params)
        row = table.rows.get(key := table.key(params["Key"]))
        self._meter.read(key[0], row.size if row else 0, consistent=bool(params.get("ConsistentRead")))
        return {"Item": _read(table, row, paths)} if row else {}

    def _batch_get(self, params: Json) -> Json:
        requests = params["RequestItems"]
        keys = [(name, self._table(name).key(key)) for name in requests for key in requests[name]["Keys"]]
        _check_batch(keys, 100)
        responses = {}
        for name, request in requests.items():
            # AWS promises no order, so code that relies on one should fail here too.
            replies = [self._get(request | {"TableName": name, "Key": key}) for key in request["Keys"][::-1]]
            responses[name] = [reply["Item"] for reply in replies if reply]
        return {"Responses": responses, "UnprocessedKeys": {}}

    def _transact_get(self, params: Json) -> Json:
        gets = [entry["Get"] for entry in params["TransactItems"]]
        _check_batch([(get["TableName"], self._table(get["TableName"]).key(get["Key"])) for get in gets], 100)
        gets = [get | {"ConsistentRead": True} for get in gets]
        return {"Responses": [self._get(get) for get in gets * 2][: len(gets)]}  # It is billed twice.

    def _query(self, params: Json) -> Json:
        check_expressions(params)
        table = self._table(params["TableName"])
        if not (index := table.indexes.get(params.get("IndexName"))):
            raise invalid(f"The table does not have the specified index: {params['IndexName']}")
        if index.is_global and params.get("ConsistentRead"):
            raise invalid("Consistent reads are not supported on global secondary indexes")
        if "KeyConditionExpression" not in params:
            raise invalid("The KeyConditionExpression parameter must be specified in the request")
        condition = expressions.key_condition(params, index.keys)
        passes = expressions.condition(params, "FilterExpression", forbidden=index.keys)
        rows = table.query(index, condition, params.get("ExclusiveStartKey"), params.get("ScanIndexForward", True))
        partition = f"{params.get('IndexName', '')} {next(iter(condition[0].values()))}".strip()
        return self._page(table, index.keys, rows, passes, partition, params)

    def _scan(self, params: Json) -> Json:
        check_expressions(params)
        table, segment, segments = self._table(params["TableName"]), params.get("Segment"), params.get("TotalSegments")
        if (segment is None) != (segments is None) or (segment or 0) >= (segments or 1):
            raise invalid("Segment and TotalSegments must be given together, and Segment must be the lower")
        rows = table.scan(segment or 0, segments or 1, params.get("ExclusiveStartKey"))
        passes = expressions.condition(params, "FilterExpression")
        return self._page(table, (), rows, passes, f"segment#{segment or 0}", params)

    def _page(
        self,
        table: Table,
        index_keys: tuple[str, ...],
        rows: Iterator[Row],
        passes: Callable[[Json], bool],
        partition: str,
        params: Json,
    ) -> Json:
        paths = expressions.projection(params)
        reply: Json = {"Items": [], "ScannedCount": 0}
        size = 0
        for row in rows:
            if passes(row.attrs):
                reply["Items"].append(_read(table, row, paths))
            reply["ScannedCount"] += 1
            size += row.size
            # As on AWS, a full page has a last key even when nothing follows it.
            if reply["ScannedCount"] == params.get("Limit") or size >= PAGE_BYTES:
                reply["LastEvaluatedKey"] = plain({name: row.attrs[name] for name in table.keys + index_keys})
                break
        self._meter.read(partition, size, consistent=bool(params.get("ConsistentRead")))
        reply["Count"] = len(reply.pop("Items") if params.get("Select") == "COUNT" else reply["Items"])
        return reply

    def _write(self, action: str, params: Json) -> Json:
        wanted = params.get("ReturnValues", "NONE")
        for_updates = ("ALL_NEW", "UPDATED_OLD", "UPDATED_NEW") if action == "Update" else ()
        if wanted not in ("NONE", "ALL_OLD", *for_updates):
            raise invalid("Return values set to invalid value")
        write = _Write(self._table(params["TableName"]), action, params)
        try:
            write.plan()
        finally:
            self._bill(write)
        self._commit(write)
        row = write.new if wanted.endswith("NEW") else write.old
        if wanted == "NONE" or not row:
            return {}
        attrs = {k: v for k, v in row.attrs.items() if wanted.startswith("ALL") or k in write.update.touched}
        return {"Attributes": plain(attrs)} if attrs else {}

    def _batch_write(self, params: Json) -> Json:
        writes = [
            _Write(self._table(name), kind.removesuffix("Request"), request)
            for name, entries in params["RequestItems"].items()
            for entry in entries
            for kind, request in entry.items()
        ]
        _check_batch([(write.table, write.key) for write in writes], 25)
        for write in writes:
            self._bill(write)
            self._commit(write)
        return {"UnprocessedItems": {}}

    def _transact_write(self, params: Json) -> Json:
        entries, token = params["TransactItems"], params["ClientRequestToken"]
        digest = hash(repr(entries))
        if self._is_replay(token, digest):
            return {}
        if any(len(entry) != 1 for entry in entries):
            raise invalid("TransactItems can only contain one of Check, Put, Update or Delete")
        writes = [_Write(self._table(p["TableName"]), action, p) for e in entries for action, p in e.items()]
        _check_batch([(write.table, write.key) for write in writes], 100)
        reasons = [_reason(write) for write in writes]
        if sum(row.size for write in writes if (row := write.new or write.old)) > TRANSACTION_BYTES:
            raise invalid("Transaction request cannot be larger than 4 MB")
        for write in writes:
            self._bill(write, times=2)
        if any(reason["Code"] != "None" for reason in reasons):
            codes = ", ".join(reason["Code"] for reason in reasons)
            message = f"Transaction cancelled, please refer cancellation reasons for specific reasons [{codes}]"
            raise Refusal("TransactionCanceledException", message, CancellationReasons=reasons)
        for write in writes:
            self._commit(write)
        self._tokens[token] = (self._clock.now + _TOKEN_LIFE, digest)
        return {}

    def _bill(self, write: _Write, times: int = 1) -> None:
        """By the larger of the item's two versions, and whether or not its condition holds."""
        self._meter.write(
            write.key[0], max((row.size for row in (write.old, write.new) if row), default=0), times=times
        )

    def _commit(self, write: _Write) -> None:
        for partition, size in write.table.index_writes(write.old, write.new):
            self._meter.write(partition, size, unit="index write units")
        write.table.commit(write.key, write.new)

    def _is_replay(self, token: str, digest: int) -> bool:
        if len(token) > 36:
            raise invalid("ClientRequestToken must have length less than or equal to 36")
        while self._tokens and next(iter(self._tokens.values()))[0] <= self._clock.now:
            self._tokens.popitem(last=False)
        if token in self._tokens and self._tokens[token][1] != digest:
            raise Refusal("IdempotentParameterMismatchException", "The token was used with other parameters")
        return token in self._tokens


def _as_received(value: Any) -> Any:
    """A copy that shares nothing with the caller, with the types that a trip over the wire would leave."""
    if isinstance(value, dict):
        if isinstance(binary := value.get("B"), str):
            return value | {"B": binary.encode()}
        return {key: each if type(each) is str else _as_received(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_received(each) for each in value]
    return bytes(value) if isinstance(value, bytearray) else value


def _refusing(function: Callable[[Json], Json], argument: Json) -> Json:
    try:
        return function(argument)
    except JsonRESTError as error:
        raise Refusal(error.relative_error_type, error.message) from None


def _reason(write: _Write) -> Json:
    try:
        write.plan()
    except Refusal as refusal:
        code = "ValidationError" if refusal.code == "ValidationException" else "ConditionalCheckFailed"
        return {"Code": code, "Message": refusal.message, **refusal.fields}
    return {"Code": "None"}


def _check_batch(keys: list[Any], limit: int) -> None:
    if not 0 < len(keys) <= limit:
        raise invalid(f"A request of this kind must have between 1 and {limit} items")
    if len(set(keys)) < len(keys):
        raise invalid("The item keys contain duplicates: a request cannot have multiple operations on one item")


def _read(table: Table, row: Row, paths: list[list[str]]) -> Json:
    if not paths:
        return plain(row.attrs)
    if all(len(path) == 1 and "[" not in path[0] for path in paths):
        return plain({name: row.attrs[name] for (name,) in paths if name in row.attrs})
    return plain(table.moto_item(row).project(paths).attrs)

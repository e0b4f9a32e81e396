"""Reading a table's stream from the emulator."""

from crux_cloud.testing._account._moto import Change

from .connection import Connection


class Changes:
    def __init__(self, emulator: Connection, table: str) -> None:
        self._emulator = emulator
        self._arn = emulator.call("dynamodb", "DescribeTable", TableName=table)["Table"]["LatestStreamArn"]
        self._iterators: dict[str, str | None] = {}
        self._last: dict[str, str] = {}

    def read(self) -> list[Change]:
        """The next page of each shard."""
        if not self._iterators or None in self._iterators.values():
            stream = self._emulator.call("dynamodbstreams", "DescribeStream", StreamArn=self._arn)
            for shard in stream["StreamDescription"]["Shards"]:
                if not self._iterators.get(shard["ShardId"]):
                    self._iterators[shard["ShardId"]] = self._resume(shard["ShardId"])
        return [change for shard in self._iterators for change in self._page(shard)]

    def _resume(self, shard: str) -> str:
        start = {"ShardIteratorType": "TRIM_HORIZON"}
        if shard in self._last:
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": self._last[shard]}
        reply = self._emulator.call("dynamodbstreams", "GetShardIterator", StreamArn=self._arn, ShardId=shard, **start)
        return str(reply["ShardIterator"])

    def _page(self, shard: str) -> list[Change]:
        # Forgotten first: if it has expired, the next read gets a new one.
        iterator, self._iterators[shard] = self._iterators[shard], None
        reply = self._emulator.call("dynamodbstreams", "GetRecords", ShardIterator=iterator)
        self._iterators[shard] = reply.get("NextShardIterator")
        records = [record["dynamodb"] for record in reply["Records"]]
        if records:
            self._last[shard] = records[-1]["SequenceNumber"]
        return [
            Change(each["Keys"], each.get("OldImage"), each.get("NewImage"), each.get("SizeBytes", 0))
            for each in records
        ]

"""A table's stream, as one function's event source mapping sees it."""

import base64
import json
import uuid
from collections import deque
from itertools import count

from crux_cloud._errors import CruxError
from crux_cloud._project import REGION, Json
from crux_cloud.testing._account import Change
from crux_cloud.testing._clock import Clock

from .filters import Filter
from .functions import Function


class Stream:
    def __init__(self, function: Function, mapping: Json, view: str, clock: Clock) -> None:
        self.function = function
        self._mapping = mapping
        self._filter = Filter(mapping)
        self._view = view
        self._clock = clock
        self._sequence = count(10**20)
        self._pending: deque[Json] = deque()

    def __len__(self) -> int:
        return len(self._pending)

    def is_due(self) -> bool:
        return bool(self._pending)

    def add(self, change: Change) -> None:
        data: Json = {
            "ApproximateCreationDateTime": self._clock.now // 1000,
            "Keys": change.keys,
            "SequenceNumber": str(next(self._sequence)),
            "SizeBytes": change.size,
            "StreamViewType": self._view,
        }
        if change.new and "NEW" in self._view:
            data["NewImage"] = change.new
        if change.old and "OLD" in self._view:
            data["OldImage"] = change.old
        record = {
            "eventName": "REMOVE" if not change.new else "MODIFY" if change.old else "INSERT",
            "eventVersion": "1.1",
            "eventSource": "aws:dynamodb",
            "eventSourceARN": self._mapping["Stream"],
            "awsRegion": REGION,
            "dynamodb": data,
        }
        if self._filter.passes(record):
            text = json.dumps(record, default=lambda binary: base64.b64encode(binary).decode())
            self._pending.append({"eventID": uuid.uuid4().hex, **json.loads(text)})

    def take(self, limit: int | None = None) -> list[Json]:
        size = len(self._pending) if limit is None else min(limit, len(self._pending))
        return [self._pending.popleft() for _ in range(size)]

    def deliver(self, limit: int | None = None) -> bool:
        """Hand over one batch, if there is one. A failed batch raises, and stays at the head of the shard."""
        if not (batch := self.take(limit or int(self._mapping.get("BatchSize", 100)))):
            return False
        try:
            result = self.function.invoke({"Records": batch})
            if isinstance(result, dict) and result.get("batchItemFailures"):
                raise CruxError(f"{self.function.name} failed on the stream: {result}", code="engine_fault")
        except BaseException:
            self._pending.extendleft(reversed(batch))
            raise
        return True

"""A run's journal: one record a step, in the run's own partition.

A record's *position* is its number within its branch, after the branch's own position: `0002.0007.0001` is the
first step of branch 7 of the run's second step. So the journal sorts in order, and only its tail can change.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from crux_cloud.values._matching import Match

from ._channels import Waiter
from ._events import EventRecord
from ._items import Key, Record
from ._table import Table
from ._values import Values
from ._writes import IS_NEW, Write, assign, put

# A larger payload would take the record past one write unit, for each run that the event wakes.
_INLINE_PAYLOAD = 400


@dataclass(frozen=True, slots=True)
class StepRecord(Record):
    kind: ClassVar[str] = "step"

    run: str
    position: str
    name: str
    method: str
    started_at: int
    status: str = "running"
    """`running`, `waiting`, `retrying`, `completed` or `failed`."""
    revision: int = 0
    """0 until it is stored."""
    finished_at: int | None = None
    attempts: int = 0
    forgiven: int = 0
    """Attempts from before the run was retried."""
    result: str | None = None
    error: str | None = None
    wake_at: int | None = None
    sources: str | None = None
    """What a wait listens to: see `write_sources`."""
    after: str = ""
    """Where a wait's window opens. For `run` and `now`, the step's own place among ids."""
    cursor: str = ""
    event: str | None = None
    event_name: str | None = None
    child: str | None = None
    branches: int = 0

    @property
    def key(self) -> Key:
        return _step_key(self.run, self.position)

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "failed")

    @staticmethod
    def write_sources(sources: Iterable[tuple[str, Match]]) -> str:
        return json.dumps([[name, match.conditions] for name, match in sources], separators=(",", ":"))

    def read_sources(self) -> list[tuple[str, Match]]:
        return [
            (name, Match(tuple((tuple(path), text) for path, text, *_ in conditions)))
            for name, conditions, *_ in json.loads(self.sources or "[]")
        ]

    def inline_event(self) -> EventRecord:
        """The event that a wait received, where its payload was copied to `result`."""
        return EventRecord(self.event or "", self.event_name or "", self.result or "null")

    def waiters(self) -> list[Waiter]:
        """The keys of the waiters that were armed with this record."""
        if self.finished or not self.revision:
            return []
        channels = dict.fromkeys(match.channel(name) for name, match in self.read_sources())
        return [Waiter(channel, self.run, self.position) for channel in channels]


def _step_key(run_id: str, position: str) -> Key:
    return (f"run#{run_id}", f"s#{position}")


def slot_of(position: str) -> int:
    """A short stand-in for a position, in the run's item. A collision only costs a needless look."""
    return zlib.crc32(position.encode()) % 100_000_000


def received(event: EventRecord, now: int) -> dict[str, Any]:
    """The fields of a wait that `event` has ended."""
    is_small = len(event.payload.encode()) <= _INLINE_PAYLOAD and not Values.in_s3(event.payload)
    payload = event.payload if is_small else None
    return {"status": "completed", "finished_at": now, "event": event.id, "event_name": event.name, "result": payload}


class Steps:
    received = staticmethod(received)

    def __init__(self, table: Table) -> None:
        self._table = table

    def read(self, run_id: str, start: str = "") -> Iterator[StepRecord]:
        partition, low = _step_key(run_id, start)
        items = self._table.query("#pk = :partition AND #sk >= :low", partition=partition, low=low)
        return map(StepRecord.from_item, items)

    def get_many(self, run_id: str, positions: Iterable[str]) -> Iterator[StepRecord]:
        return self._table.load_many(StepRecord, (_step_key(run_id, position) for position in positions))

    def save(self, record: StepRecord) -> Write:
        """Store a record over the revision before it: the first writer wins."""
        previous = record.revision - 1
        return put(record.to_item(), "#revision = :previous" if previous else IS_NEW, previous=previous)

    def deliver(self, waiter: Waiter, event: EventRecord, now: int) -> Write:
        """End a wait, unless its worker has ended it or armed it anew since `waiter` was read."""
        fields = {**received(event, now), "revision": waiter.revision + 1}
        return assign(_step_key(waiter.run, waiter.position), fields, "#revision = :armed", armed=waiter.revision)

"""A run's journal: one record a step, in the run's own partition.

A record's *position* is its number within its branch, after the branch's own position: `0002.0007.0001` is the
first step of branch 7 of the run's second step. So the journal sorts in order, and only its tail can change.
"""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

from crux_cloud._codec import Match
from crux_cloud._store.dynamodb import (
    IS_NEW,
    ItemKey,
    Record,
    Table,
    Write,
    assign,
    put,
    storable,
    stored_as,
    to_stored,
)
from crux_cloud._store.events import EventRecord, Waiter
from crux_cloud._store.values import Values
from crux_cloud._util import SWITCHED_OFF, Safeguard, now_millis

# A larger payload would take the record past one write unit, for each run that the event wakes.
_INLINE_PAYLOAD = 400
_FINISHED = ("completed", "failed", "cancelled")


@storable
class StepRecord(Record):
    """One entry of a run's journal."""

    kind: ClassVar[str] = "step"

    run: str = stored_as("run")
    position: str = stored_as("position")
    name: str = stored_as("name")
    method: str = stored_as("method")
    started_at: int = stored_as("started_at")
    status: str = stored_as("status", absent="running")
    """`running`, `waiting`, `retrying`, `completed`, `failed` or `cancelled`."""
    revision: int = stored_as("revision", absent=0)
    """0 until it is stored."""
    finished_at: int | None = stored_as("finished_at", absent=None)
    attempts: int = stored_as("attempts", absent=0)
    forgiven: int = stored_as("forgiven", absent=0)
    """Attempts from before the run was retried."""
    result: str | None = stored_as("result", absent=None)
    error: str | None = stored_as("error", absent=None)
    wake_at: int | None = stored_as("wake_at", absent=None)
    sources: str | None = stored_as("sources", absent=None)
    """What a wait listens to: see `write_sources`."""
    after: str = stored_as("after", absent="")
    """Where a wait's window opens. For other steps, the place of their end among ids."""
    given: str | None = stored_as("given", absent=None)
    """Short digests of its arguments, and of the values that its function closed over."""
    given_to_undo: str | None = stored_as("given_to_undo", absent=None)
    """The same for its undo."""
    scope: str | None = stored_as("scope", absent=None)
    """For a `step.undo`, the branch whose steps it undoes."""
    has_predicate: bool = stored_as("has_predicate", absent=False)
    cursor: str = stored_as("cursor", absent="")
    event: str | None = stored_as("event", absent=None)
    event_name: str | None = stored_as("event_name", absent=None)
    child: str | None = stored_as("child", absent=None)
    lends_key: bool = stored_as("lends_key", absent=False)
    """Its child's waits count as those of a key's holder."""
    child_kept: frozenset[str] = stored_as("child_kept", absent=frozenset())
    """The events that such a child took, of those that trigger the holder, and that it acted on."""
    child_passed_up: frozenset[str] = stored_as("child_passed_up", absent=frozenset())
    """Those that it only received."""
    child_was_stopping: bool = stored_as("child_was_stopping", absent=False)
    """The step was cancelled, and its child hadn't ended by then."""
    child_had_undos: bool = stored_as("child_had_undos", absent=False)
    """Its child completed, with steps that would have been undone had it been stopped."""
    spent: int = stored_as("spent", absent=0)
    """In a race, the milliseconds of its attempts and of the delays that were set between them."""
    retried_at: int = stored_as("retried_at", absent=0)
    """When its run was last retried, for a wait that counts the time since a heartbeat."""
    branches: int = stored_as("branches", absent=0)
    labels: str | None = stored_as("labels", absent=None)
    """The names of a race's branches, as JSON."""
    raised: str | None = stored_as("raised", absent=None)
    """As JSON, the number of each of a group's branches that has raised outside a step, and the exception's type."""
    winner: int | None = stored_as("winner", absent=None)
    """The branch whose end has stopped the others."""
    order: int = stored_as("order", absent=0)
    """Where its end comes among those of the steps that other tasks took at the same time.

    A cancelled step has one only if the body's own code cancelled it.
    """
    can_undo: bool = stored_as("can_undo", absent=False)
    begun: str | None = stored_as("begun", absent=None)
    """A token of the attempt that is under way. Most steps spend a write on it only once a worker has died."""
    deaths: int = stored_as("deaths", absent=0)
    """How many workers running it will have killed, if that attempt kills this one."""
    queue_state: str | None = stored_as("turn", absent=None)
    """Its places in the lines of its limits, for the next attempt: see `QueueState`."""
    in_doubt: bool = stored_as("in_doubt", absent=False)
    """An attempt that can be undone may have taken effect, though no result came of it."""
    secret: str | None = stored_as("secret", absent=None)
    """That of a question's token."""
    question: str | None = stored_as("question", absent=None)
    """The position of the question that it waits on."""
    deadline: int | None = stored_as("deadline", absent=None)
    """That of a wait for an answer, whose `wake_at` moves with the heartbeats."""

    @property
    def item_key(self) -> ItemKey:
        return _step_key(self.run, self.position)

    @property
    def is_stored(self) -> bool:
        return self.revision > 0

    @property
    def finished(self) -> bool:
        return self.status in _FINISHED

    @staticmethod
    def write_sources(sources: Iterable[tuple[str, Match]]) -> str:
        return json.dumps([[name, match.conditions] for name, match in sources], separators=(",", ":"))

    def read_sources(self) -> list[tuple[str, Match]]:
        return list(parse_sources(self.sources or "[]"))

    def is_due(self, now: int) -> bool:
        return self.wake_at is not None and self.wake_at <= now

    def revised(self, **changes: Any) -> StepRecord:
        """Its next revision, which is not stored yet."""
        if changes.get("status") in _FINISHED:
            changes.setdefault("finished_at", now_millis())
        return replace(self, revision=self.revision + 1, **changes)

    def cancelled(self) -> StepRecord:
        """Its next revision, for a step that is no longer wanted."""
        in_doubt = self.may_have_lost_an_attempt
        return self.revised(status="cancelled", sources=None, begun=None, queue_state=None, in_doubt=in_doubt)

    def to_be_tried_again(self) -> StepRecord:
        """Its next revision, for a function whose attempts ran out and that is given them all again."""
        return self.revised(status="retrying", wake_at=0, forgiven=self.attempts, result=None, finished_at=None)

    @property
    def has_acted(self) -> bool:
        """Whether it has had, or may have had, an effect outside the journal."""
        return self.method in ("run", "emit", "send", "invoke") and bool(
            self.attempts or self.child or self.in_doubt or self.begun
        )

    @property
    def may_have_lost_an_attempt(self) -> bool:
        """What `in_doubt` must become wherever `begun` is cleared or replaced without that attempt's outcome."""
        return self.can_undo and (self.in_doubt or self.begun is not None)

    @property
    def has_result(self) -> bool:
        """A child may have completed although its step didn't."""
        return self.status == "completed" or (self.child is not None and self.result is not None)

    @property
    def is_committed_to_its_arguments(self) -> bool:
        """Otherwise nothing has come of them, and the next attempt may have others."""
        return bool(self.finished or self.begun or self.child)

    def is_uncertain(self, *, has_ended: bool = False) -> bool:
        """Whether nobody will learn if it took effect. Once its run `has_ended`, no further attempt will tell."""
        return self.in_doubt and self.status != "completed" and (self.finished or has_ended)

    def ended_by(self, event: EventRecord, now: int) -> StepRecord:
        """A wait that has received `event`."""
        is_small = len(event.payload.encode()) <= _INLINE_PAYLOAD and not Values.in_s3(event.payload)
        payload = event.payload if is_small else None
        return replace(self, status="completed", finished_at=now, event=event.id, event_name=event.name, result=payload)

    def inline_event(self) -> EventRecord:
        """The event that a wait received, where its payload was copied to `result`."""
        return EventRecord(self.event or "", self.event_name or "", self.result or "null")

    def waiters(self) -> list[Waiter]:
        """The keys of the waiters that were armed with this record."""
        if self.finished or not self.is_stored:
            return []
        channels = dict.fromkeys(match.channel(name) for name, match in self.read_sources())
        return [Waiter(channel, self.run, self.position) for channel in channels]


@functools.lru_cache(maxsize=256)
def parse_sources(sources: str) -> tuple[tuple[str, Match], ...]:
    return tuple((name, Match.read(conditions)) for name, conditions, *_ in json.loads(sources))


def _step_key(run_id: str, position: str) -> ItemKey:
    return (f"run#{run_id}", f"s#{position}")


def position_hash(position: str) -> int:
    """A short stand-in for a position, in the run's item. A collision only costs a needless scan."""
    return zlib.crc32(position.encode()) % 100_000_000


class Steps:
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
        if Safeguard.FIRST_WRITER_WINS in SWITCHED_OFF:
            return put(record.to_item())
        previous = record.revision - 1
        return put(record.to_item(), "#revision = :previous" if previous else IS_NEW, previous=previous)

    def deliver(self, waiter: Waiter, event: EventRecord, now: int) -> Write:
        """End a wait, unless its worker has ended it or armed it anew since `waiter` was read."""
        wait = StepRecord(waiter.run, waiter.position, "", "", 0, revision=waiter.revision + 1).ended_by(event, now)
        fields = to_stored(wait, "status", "finished_at", "event", "event_name", "result", "revision")
        return assign(_step_key(waiter.run, waiter.position), fields, "#revision = :armed", armed=waiter.revision)

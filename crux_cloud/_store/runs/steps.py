"""A run's journal: one record a step, in the run's own partition.

A record's *position* is its number within its branch, after the branch's own position: `0002.0007.0001` is the
first step of branch 7 of the run's second step. So the journal sorts in order, and only its tail can change.

A repair leaves the records as they are, and copies those that stay to a new *edition* of the journal. Each edition has
item keys of its own, so nothing that is written late to one can reach the next.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from crux_cloud._codec import Match
from crux_cloud._store.dynamodb import (
    IS_NEW,
    ItemKey,
    Record,
    Table,
    Write,
    assign,
    copy_with,
    delete,
    put,
    stored_as,
    to_stored,
)
from crux_cloud._store.events import EventRecord, Waiter
from crux_cloud._store.values import Values
from crux_cloud._util import SWITCHED_OFF, Safeguard, now_millis

from .maps import MapTally
from .run_record import REPAIRED_VERSION, JournalId

# A larger payload would take the record past one write unit, for each run that the event wakes.
_INLINE_PAYLOAD = 400
_FINISHED = ("completed", "failed", "cancelled")


class StepRecord(Record):
    """One entry of a run's journal. Each primitive uses the fields of every step, and those of its own section."""

    kind: ClassVar[str] = "step"

    # Every step

    run: str = stored_as("run")
    position: str = stored_as("position")
    name: str = stored_as("name")
    method: str = stored_as("method")
    """This names the primitive, such as `run` or `sleep`."""
    started_at: int = stored_as("started_at")
    status: str = stored_as("status", absent="running")
    """This is `running`, `waiting`, `retrying`, `completed`, `failed` or `cancelled`."""
    revision: int = stored_as("revision", absent=0)
    """This counts the record's writes, so it is 0 until the record is stored."""
    wake_at: int | None = stored_as("wake_at", absent=None)
    finished_at: int | None = stored_as("finished_at", absent=None)
    result: str | None = stored_as("result", absent=None)
    error: str | None = stored_as("error", absent=None)
    after: str = stored_as("after", absent="")
    """A wait's window opens after this stamp. Any other step ended at this stamp."""
    given: str | None = stored_as("given", absent=None)
    """These are the call digests: short digests of the arguments, and of the values that the function closed over."""
    given_writes: str | None = stored_as("given_writes", absent=None)
    """This is a digest of an emit's `writes`, if it had any."""
    order: int = stored_as("order", absent=0)
    """This orders the step's end among those of the steps that other tasks took at the same time.

    A cancelled step has an order only if the body's own code cancelled it.
    """
    follows: str | None = stored_as("follows", absent=None)
    """In an async body, the last result that any task had been given before this step began was of that position."""
    edition: int = stored_as("edition", absent=0)
    kept_revision: int | None = stored_as("kept_revision", absent=None)
    """An erasure of the run has seen this revision of the record, and has kept it on purpose."""

    @property
    def item_key(self) -> ItemKey:
        return _step_key(JournalId(self.run, self.edition), self.position)

    @property
    def format_version(self) -> int:
        return REPAIRED_VERSION if self.edition or self.attempt_key else 1

    @property
    def is_stored(self) -> bool:
        return self.revision > 0

    @property
    def is_marked_kept(self) -> bool:
        return self.kept_revision == self.revision

    @property
    def finished(self) -> bool:
        return self.status in _FINISHED

    @property
    def has_result(self) -> bool:
        """Say whether there is a result. A child may have completed although its step didn't."""
        return self.status == "completed" or (self.child is not None and self.result is not None)

    @property
    def has_acted(self) -> bool:
        """Say whether the step has had, or may have had, an effect outside the journal."""
        can_have_effects = self.method in ("run", "emit", "send", "invoke", "map")
        return can_have_effects and bool(self.attempts or self.child or self.in_doubt or self.begun)

    @property
    def is_committed_to_its_arguments(self) -> bool:
        """Say whether something may have come of the arguments. If not, the next attempt may have others."""
        return bool(self.finished or self.begun or self.child)

    def is_due(self, now: int) -> bool:
        return self.wake_at is not None and self.wake_at <= now

    def revised(self, **changes: Any) -> StepRecord:
        """Return the record's next revision, which is not stored yet."""
        if changes.get("status") in _FINISHED:
            changes.setdefault("finished_at", now_millis())
        return copy_with(self, revision=self.revision + 1, **changes)

    def cancelled(self) -> StepRecord:
        """Return the next revision of a step that is no longer wanted."""
        in_doubt = self.may_have_lost_an_attempt
        return self.revised(status="cancelled", sources=None, begun=None, queue_state=None, in_doubt=in_doubt)

    # A function's attempts

    attempts: int = stored_as("attempts", absent=0)
    attempt_key: str | None = stored_as("attempt_key", absent=None)
    """After a repair, this is the `key` of its attempts. Steps of any kind have it, to tell which they repeat."""
    forgiven: int = stored_as("forgiven", absent=0)
    """This many of the attempts were made before the run was retried, and no longer count."""
    begun: str | None = stored_as("begun", absent=None)
    """This is a token of the attempt that is under way. Most steps spend a write on it only once a worker has died."""
    deaths: int = stored_as("deaths", absent=0)
    """The step will have killed this many workers, if the attempt that is under way kills its worker."""
    queue_state: str | None = stored_as("turn", absent=None)
    """This lists the next attempt's places in the wait queues of the step's limits: see `QueueState`."""
    streamed: str | None = stored_as("streamed", absent=None)
    """The attempt that gave the result has streamed chunks under this token."""

    def to_be_tried_again(self) -> StepRecord:
        """Return the next revision of a step whose attempts ran out, and that is given them all again."""
        return self.revised(status="retrying", wake_at=0, forgiven=self.attempts, result=None, finished_at=None)

    # Undos

    can_undo: bool = stored_as("can_undo", absent=False)
    given_to_undo: str | None = stored_as("given_to_undo", absent=None)
    """These are the call digests of the step's undo."""
    in_doubt: bool = stored_as("in_doubt", absent=False)
    """An attempt that can be undone may have taken effect, though no result came of it."""
    scope: str | None = stored_as("scope", absent=None)
    """A `step.undo` undoes the steps of this branch."""

    @property
    def may_have_lost_an_attempt(self) -> bool:
        """Return what `in_doubt` must become wherever `begun` is cleared or replaced without that attempt's outcome."""
        return self.can_undo and (self.in_doubt or self.begun is not None)

    def is_uncertain(self, *, has_ended: bool = False) -> bool:
        """Say whether nobody will learn if the step took effect. Once its run `has_ended`, no attempt will tell."""
        return self.in_doubt and self.status != "completed" and (self.finished or has_ended)

    # Waits for events

    sources: str | None = stored_as("sources", absent=None)
    """The wait listens to these names and matches: see `write_sources`."""
    has_predicate: bool = stored_as("has_predicate", absent=False)
    cursor: str = stored_as("cursor", absent="")
    """The wait has ruled out every event up to this stamp."""
    event: str | None = stored_as("event", absent=None)
    """The wait received the event with this id."""
    event_name: str | None = stored_as("event_name", absent=None)

    @staticmethod
    def write_sources(sources: Iterable[tuple[str, Match]]) -> str:
        return json.dumps([[name, match.conditions] for name, match in sources], separators=(",", ":"))

    def read_sources(self) -> list[tuple[str, Match]]:
        return list(parse_sources(self.sources or "[]"))

    def ended_by(self, event: EventRecord, now: int) -> StepRecord:
        """Return the wait as it is once it has received `event`. A small payload is copied to `result`."""
        is_small = len(event.payload.encode()) <= _INLINE_PAYLOAD and not Values.in_s3(event.payload)
        result = event.payload if is_small else None
        return copy_with(
            self, status="completed", finished_at=now, event=event.id, event_name=event.name, result=result
        )

    def inline_event(self) -> EventRecord:
        """Return the event that the wait received, given that its payload was copied to `result`."""
        return EventRecord(self.event or "", self.event_name or "", self.result or "null")

    def waiters(self) -> list[Waiter]:
        """Return the waiters that were armed with this record, with only the fields that make their item keys."""
        if self.finished or not self.is_stored:
            return []
        channels = dict.fromkeys(match.channel(name) for name, match in self.read_sources())
        return [Waiter(channel, self.run, self.position, edition=self.edition) for channel in channels]

    # Questions, and waits for their answers

    secret: str | None = stored_as("secret", absent=None)
    """This is the secret in a question's token."""
    question: str | None = stored_as("question", absent=None)
    """The step waits for the answer to the question at this position."""
    deadline: int | None = stored_as("deadline", absent=None)
    """The wait for an answer times out then at the latest. Its `wake_at` moves with the heartbeats."""
    retried_at: int = stored_as("retried_at", absent=0)
    """The run was last retried then, which matters to a wait that counts the time since a heartbeat."""

    # Children

    child: str | None = stored_as("child", absent=None)
    repeats: str | None = stored_as("repeats", absent=None)
    """The step's next child does again the work of this one, which a failure has ended."""
    child_was_stopping: bool = stored_as("child_was_stopping", absent=False)
    """The step was cancelled, and its child hadn't ended by then."""
    child_had_undos: bool = stored_as("child_had_undos", absent=False)
    """The child completed, with steps that would have been undone had it been stopped."""
    lends_key: bool = stored_as("lends_key", absent=False)
    """The child's waits count as those of a key's holder."""
    child_kept: frozenset[str] = stored_as("child_kept", absent=frozenset())
    """Of the events that trigger that holder, the child received these and acted on them."""
    child_passed_up: frozenset[str] = stored_as("child_passed_up", absent=frozenset())
    """Of the events that trigger that holder, the child received these and didn't act on them."""

    def without_child(self) -> StepRecord:
        """Return the step as it is to start a new child, which must keep this one's attempt keys."""
        return copy_with(self, child=None, repeats=self.child or self.repeats)

    # Maps

    round: int = stored_as("round", absent=0)
    """The run had been retried this many times when the step's child was last set going."""
    output_bytes: int = stored_as("output_bytes", absent=0)
    """An item's output takes this much of the map's result."""
    tally: str | None = stored_as("tally", absent=None)
    """This is the `MapTally` of the step's child, which is a page."""

    def with_tally(self, tally: MapTally) -> StepRecord:
        return copy_with(self, tally=tally.write())

    # Groups

    branches: int = stored_as("branches", absent=0)
    """The group has this many branches."""
    labels: str | None = stored_as("labels", absent=None)
    """These are the names of a race's branches, as JSON."""
    raised: str | None = stored_as("raised", absent=None)
    """This has, as JSON, the number of each branch that has raised outside a step, and the exception's type."""
    winner: int | None = stored_as("winner", absent=None)
    """The end of the branch with this number has stopped the others."""
    spent: int = stored_as("spent", absent=0)
    """A step in a race took this many milliseconds for its attempts and the delays that were set between them."""


@functools.lru_cache(maxsize=256)
def parse_sources(sources: str) -> tuple[tuple[str, Match], ...]:
    return tuple((name, Match.read(conditions)) for name, conditions, *_ in json.loads(sources))


def _step_key(journal: JournalId, position: str) -> ItemKey:
    prefix = f"s!{journal.edition:04}#" if journal.edition else "s#"  # "s!" sorts before "s#".
    return (f"run#{journal.run}", prefix + position)


class Steps:
    def __init__(self, table: Table) -> None:
        self._table = table

    def read(self, journal: JournalId, start: str = "") -> Iterator[StepRecord]:
        """Read a journal in order, from the position `start` on."""
        partition, low = _step_key(journal, start)
        _, high = _step_key(journal, "~")
        condition = "#pk = :partition AND #sk BETWEEN :low AND :high"
        return map(StepRecord.from_item, self._table.query(condition, partition=partition, low=low, high=high))

    def read_every_edition(self, run_id: str) -> Iterator[StepRecord]:
        """Read all of a run's records, also those that repairs have taken back or have yet to finish copying."""
        items = self._table.query("#pk = :partition AND #sk >= :low", partition=f"run#{run_id}", low="s!")
        return map(StepRecord.from_item, items)

    def get(self, record: StepRecord) -> StepRecord | None:
        """Read what is now stored in the place of this record."""
        return self._table.load(StepRecord, record.item_key)

    def get_many(self, journal: JournalId, positions: Iterable[str]) -> Iterator[StepRecord]:
        return self._table.load_many(StepRecord, (_step_key(journal, position) for position in positions))

    def copy(self, record: StepRecord) -> Write:
        """Store a record in an edition that isn't in use yet."""
        return put(record.to_item())

    def remove(self, record: StepRecord) -> Write:
        return delete(record.item_key)

    def save(self, record: StepRecord) -> Write:
        """Store a record over the revision before it: the first writer wins."""
        if Safeguard.FIRST_WRITER_WINS in SWITCHED_OFF:
            return put(record.to_item())
        previous = record.revision - 1
        is_at_previous_revision = "#revision = :previous" if previous else IS_NEW
        return put(record.to_item(), is_at_previous_revision, previous=previous)

    def mark_kept(self, record: StepRecord) -> Write:
        """Mark a record that an erasure keeps. Its revision stays, since the run may yet be retried instead."""
        return assign(record.item_key, {"kept_revision": record.revision}, "#revision = :seen", seen=record.revision)

    def deliver(self, waiter: Waiter, event: EventRecord, now: int) -> Write:
        """End a wait, unless its worker has ended it or armed it anew since `waiter` was read."""
        # The stored record isn't read, so this one is good only for the fields that change.
        wait = StepRecord(waiter.run, waiter.position, name="", method="", started_at=0, revision=waiter.revision + 1)
        ended = wait.ended_by(event, now)
        fields = to_stored(ended, "status", "finished_at", "event", "event_name", "result", "revision")
        is_as_armed = "#revision = :armed"
        return assign(wait.item_key, fields, is_as_armed, armed=waiter.revision)

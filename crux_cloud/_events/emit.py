"""The one path by which an event is stored: one transaction, with all its consequences.

A waiter that it matches is *delivered* its result in the transaction if that is certainly right. Otherwise its run is
*notified* in the transaction, and the worker decides. Waiters that fit neither way are left to a fan-out run, which
commits with the event.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from crux_cloud._codec import digest, log_channel
from crux_cloud._errors import CruxError, SignalError, StoreError, WriteError, unconfirmed
from crux_cloud._observer import EventStored, current_trace, telling
from crux_cloud._services import RetryBudget, deadline
from crux_cloud._store import (
    INLINE_BYTES,
    MAX_WRITES,
    EventRecord,
    IdempotencyRecord,
    RefusedError,
    Role,
    Shapes,
    Store,
    Waiter,
    Write,
    owner_for_name,
)
from crux_cloud._types import Receipt
from crux_cloud._util import MAX_KEY, SWITCHED_OFF, Safeguard, new_id, now_millis, time_of, to_datetime

from .causes import Origin
from .consumers import Bundled, Consumers, NewRun
from .index import MAX_COUNTED, ChannelWaiters, in_window, read_channels, up_to_date

# After losing this many races over waiters and their runs, an emit leaves them all to a fan-out.
_RACES = 3


class Draft(NamedTuple):
    """An event that has passed every check that needs no I/O."""

    name: str
    payload: Any
    text: str
    idempotency_hash: str | None = None
    digests: frozenset[str] = frozenset()
    """A repeat of the key is a duplicate if it shares one of these."""
    writes: Sequence[Write] = ()
    inert: bool = False
    """It triggers no workflow."""
    redelivery: bool = False
    """The key is a sender's id for this delivery, so a repeat is a duplicate whatever it holds."""
    carries: str | None = None
    """The run or event that a part of its payload came of, other than its cause."""


class JointWrites(NamedTuple):
    """The engine's own writes that commit with an event. If one fails, the caller gets `RefusedError`."""

    writes: Callable[[Receipt], Sequence[Write]] = lambda _receipt: ()
    runs: Collection[str] = ()
    """Runs that they write to. A transaction holds each item once, so their waiters go to a fan-out."""


def hash_idempotency_key(key: str | None, *scope: str) -> str | None:
    """The only form in which an idempotency key is kept. No message here may show the key."""
    if key is None:
        return None
    if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY:
        raise SignalError(
            f"An idempotency key must be text of 1 to {MAX_KEY} characters. Pass None to go without one.",
            code="invalid_key",
        )
    return "v1" + digest([*scope, key])


def first_answer(record: IdempotencyRecord, digests: frozenset[str], what: str) -> str:
    """The first answer to a key that has been used before."""
    if not record.is_erased and record.digests.isdisjoint(digests):
        raise SignalError(
            f"This idempotency key was already used for {what} with different data. Send the same data to get "
            "the first answer, or use a new key.",
            code="idempotency_conflict",
        )
    return record.answer


def check_own_writes(refusal: RefusedError, writes: Sequence[Write]) -> None:
    for index, write in enumerate(writes):
        if write in refusal.failed:
            raise WriteError(f"The condition of writes[{index}] is false, so nothing was written.", index=index)


class _Wakeups:
    """What one try does about the waiters."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.run_of: dict[Write, str] = {}
        self.wakes: set[Write] = set()
        """Those among `writes` whose only condition is that the run is live."""
        self.woken = 0
        self.delivered = 0


class _Transaction(NamedTuple):
    """One try's transaction, with the writes whose refusal has a meaning."""

    receipt: Receipt
    put_event: Write
    put_key: Write | None
    joint: Sequence[Write]
    wakeups: _Wakeups
    writes: list[Write]


class Emission:
    def __init__(self, store: Store, consumers: Consumers, draft: Draft, origin: Origin, joint: JointWrites) -> None:
        self.store = store
        self.consumers = consumers
        self.draft = draft
        self.origin = origin
        self.joint = joint
        self._event_id = ""
        self._ended_runs: set[str] = set()
        self._races = 0
        self._defers_tags = False

    def commit(self) -> Receipt:
        stored, receipt = None, None
        budget = self.store.budget()
        try:
            with deadline():
                stored = self._keep_payload()
                while (receipt := self._try(stored, budget)) is None:
                    budget.wait("the transaction kept conflicting")
        except StoreError as error:
            raise unconfirmed(f"Event {self.draft.name!r}", error, maybe_written=budget.maybe_written) from error
        finally:
            was_stored_before = receipt is not None and receipt.duplicate
            was_never_stored = receipt is None and not budget.maybe_written
            if was_stored_before or was_never_stored:
                self.store.values.discard(stored)
        return receipt

    def _keep_payload(self) -> str:
        if len(self.draft.text.encode()) > INLINE_BYTES:
            # An erasure tells by an object's stamp that it is a later event's, and must stay.
            self.store.calibrate()
        return self.store.values.keep(self.draft.text, self.origin.cause or owner_for_name(self.draft.name))

    def _try(self, stored: str, budget: RetryBudget) -> Receipt | None:
        # Once a try may have been applied, or may yet be, all others use its id: then only one can commit.
        keep_id = budget.maybe_written and Safeguard.SAME_ID_RETRY not in SWITCHED_OFF
        transaction = self._prepare(stored, keep_id=keep_id)
        budget.check("its reads took too long")
        try:
            self.store.try_commit(transaction.writes, budget)
        except RefusedError as refusal:
            return self._after_refusal(transaction, refusal, budget)
        except BaseException as interruption:
            budget.maybe_written |= not isinstance(interruption, CruxError)
            raise
        return transaction.receipt

    def _prepare(self, stored: str, *, keep_id: bool) -> _Transaction:
        store, draft = self.store, self.draft
        shapes = store.channels.shapes(draft.name)
        if not shapes.revision:  # Retention and erasure find events by their names. A name with shapes is noted.
            store.catalog.note("events", [draft.name])
        channels = read_channels(store, shapes, draft.payload)
        if not keep_id:
            self._event_id = new_id(after=_latest_window_start(channels))
        known = frozenset(shape.id for shape in shapes.all if shape.paths)
        event = EventRecord(
            self._event_id,
            draft.name,
            stored,
            depth=self.origin.depth,
            cause=self.origin.cause,
            idempotency_hash=draft.idempotency_hash,
            shapes=known,
            inert=draft.inert,
            carries=draft.carries,
            trace=current_trace(),
            is_linked=self.origin.is_linked or self.consumers.triggers_tagged_runs(draft.name, lambda: draft.payload),
        )
        responses = self.consumers.responses(store, event, lambda: draft.payload, defers_tags=self._defers_tags)
        runs = [each for each in responses if isinstance(each, NewRun)]
        event = replace(event, bundled=frozenset(each.workflow for each in responses if isinstance(each, Bundled)))
        fixed = [
            store.channels.point(log_channel(draft.name), shapes.log_shards, event.id, known),
            *(store.channels.point(each.id, each.shape.shards, event.id) for each in channels if each.shape.paths),
            *(write for each in responses for write in each.writes),
            *self.origin.link_to(store, event.id),
            *draft.writes,
        ]
        run_ids = tuple(run.record.id for run in runs)
        receipt = Receipt(event.id, draft.name, to_datetime(time_of(event.id)), triggered=len(runs), run_ids=run_ids)
        event_and_key = 2 if draft.idempotency_hash else 1
        room = MAX_WRITES - event_and_key - len(fixed) - len(self.joint.writes(receipt))
        leaves_all_to_fan_outs = self._races >= _RACES
        wakeups = self._choose_wakeups(shapes, event, channels, 0 if leaves_all_to_fan_outs else room)
        if len(wakeups.writes) > room and event.is_linked and not self._defers_tags:
            self._defers_tags = True  # Each tag takes a write, which the runs' workers can make instead.
            return self._prepare(stored, keep_id=keep_id)
        if len(wakeups.writes) > room:
            raise SignalError(
                f"Event {draft.name!r} doesn't fit in one transaction of {MAX_WRITES} items: it triggers "
                f"{len(responses)} workflows and has {len(draft.writes)} writes. Use fewer of them.",
                code="too_many_writes",
            )
        receipt = replace(receipt, woken=wakeups.woken, deferred=wakeups.woken - wakeups.delivered)
        answer = store.events.write_receipt(receipt)
        event = replace(event, receipt=answer, woke=frozenset(wakeups.run_of.values()))
        put_event, put_key = telling(EventStored(event), store.events.add(event)), None
        if draft.idempotency_hash:
            put_key = store.events.add(IdempotencyRecord(draft.idempotency_hash, answer, draft.digests))
        joint = self.joint.writes(receipt)
        writes = [put_event, *filter(None, [put_key]), *fixed, *joint, *wakeups.writes]
        return _Transaction(receipt, put_event, put_key, joint, wakeups, writes)

    def _choose_wakeups(
        self, shapes: Shapes, event: EventRecord, channels: list[ChannelWaiters], room: int
    ) -> _Wakeups:
        """`room` is how many writes the transaction has left. The writes exceed it only if fan-outs alone do."""
        store, wakeups = self.store, _Wakeups()
        room -= sum(bool(channel.read.waiters) for channel in channels)  # Each may need the one write of a fan-out.
        positions: dict[str, list[str]] = defaultdict(list)
        matched: set[tuple[str, str]] = set()
        for channel in channels:
            waiters = [w for w in channel.read.waiters if in_window(w, event.id) and w.run not in self._ended_runs]
            deliverable = up_to_date(store, shapes, channel, [w for w in waiters if w.role == Role.ONLY])
            waiters = _still_armed(store, waiters, deliverable)
            matched.update((waiter.run, waiter.position) for waiter in waiters if waiter.role != Role.UNDECIDED)
            needs_fan_out = channel.read.has_more
            for waiter in waiters:
                delivery = _delivery(store, waiter, event) if waiter in deliverable else []
                cost = len(delivery) + (0 if waiter.run in positions else 1)  # One write wakes a run for all its steps.
                if cost > room or waiter.run in self.joint.runs:
                    needs_fan_out = True
                    continue
                room -= cost
                wakeups.delivered += bool(delivery)
                positions[waiter.run].append(waiter.position)
                wakeups.run_of.update(dict.fromkeys(delivery, waiter.run))
            if needs_fan_out:
                wakeups.writes += self.consumers.fan_out(store, event, channel.id).writes
        for run_id, woken in positions.items():
            write = store.runs.wake(run_id, woken)
            wakeups.run_of[write] = run_id
            wakeups.wakes.add(write)
        wakeups.writes += wakeups.run_of
        wakeups.woken = min(len(matched), MAX_COUNTED)
        return wakeups

    def _after_refusal(self, transaction: _Transaction, refusal: RefusedError, budget: RetryBudget) -> Receipt | None:
        """The answer if the refusal gives one, or None to try again."""
        if receipt := self._earlier_commit(transaction, refusal, budget):
            return receipt
        if failed := {write: refusal.failed[write] for write in transaction.joint if write in refusal.failed}:
            raise RefusedError(failed)
        check_own_writes(refusal, self.draft.writes)
        run_of = transaction.wakeups.run_of
        self._ended_runs.update(run_of[write] for write in transaction.wakeups.wakes if write in refusal.failed)
        if any(write in run_of for write in (*refusal.failed, *refusal.contended)):
            self._races += 1
        return None

    def _earlier_commit(self, transaction: _Transaction, refusal: RefusedError, budget: RetryBudget) -> Receipt | None:
        """The receipt of an unanswered try of this emit, or of another emit with the same idempotency key."""
        events, draft = self.store.events, self.draft
        event = refusal.found(transaction.put_event, EventRecord)
        first = refusal.found(transaction.put_key, IdempotencyRecord) if transaction.put_key else None
        would_be_final = any(write in refusal.failed for write in (*transaction.joint, *draft.writes))
        if would_be_final and not event and not first:
            # An earlier commit would make those conditions false too, and DynamoDB needn't have named it.
            event = events.get(self._event_id) if budget.maybe_written else None
            first = events.get_idempotency(draft.idempotency_hash) if draft.idempotency_hash else None
        if event:
            return events.read_receipt(event.receipt)
        if first is None:
            return None
        answer = first.answer if draft.redelivery else first_answer(first, draft.digests, repr(draft.name))
        receipt = events.read_receipt(answer)
        return replace(receipt, duplicate=receipt.id != self._event_id)


def _latest_window_start(channels: Sequence[ChannelWaiters]) -> str:
    """An event comes after the waits that it finds armed, even if its emitter's clock is behind theirs."""
    waiters = (waiter for channel in channels for waiter in channel.read.waiters)
    # A cursor past the time of arming is a since= in the future, which must not move an event's stamp.
    return max((waiter.cursor for waiter in waiters if waiter.cursor <= waiter.armed), default="")


def _delivery(store: Store, waiter: Waiter, event: EventRecord) -> list[Write]:
    return [store.steps.deliver(waiter, event, now_millis()), store.channels.disarm(waiter)]


def _still_armed(store: Store, waiters: list[Waiter], deliverable: set[Waiter]) -> list[Waiter]:
    """The event that puts a waiter in doubt may be the very one that has just disarmed it, in a racing emit."""
    doubted = [waiter for waiter in waiters if waiter.role == Role.ONLY and waiter not in deliverable]
    disarmed = {waiter.item_key for waiter in doubted} - {waiter.item_key for waiter in store.channels.current(doubted)}
    return [waiter for waiter in waiters if waiter.item_key not in disarmed]

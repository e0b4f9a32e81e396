"""The one path by which an event is stored: one transaction, with all its consequences.

`waiters.py` chooses what the transaction does about the waiters that the event matches.
"""

from __future__ import annotations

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
    Shapes,
    Store,
    Write,
    copy_with,
    owner_for_name,
)
from crux_cloud._types import Receipt
from crux_cloud._util import MAX_KEY, SWITCHED_OFF, Safeguard, new_id, time_of, to_datetime

from .causes import Origin
from .consumers import Bundled, Consumers, NewRun
from .waiters import ChannelWaiters, WaiterWrites, read_channels

# After losing this many races over waiters and their runs, an emit leaves them all to a fan-out.
_MAX_LOST_RACES = 3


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
    """True if the event is to trigger no workflow."""
    redelivery: bool = False
    """True if the key is a sender's id for this delivery, so that a repeat is a duplicate whatever its payload."""
    carries: str | None = None
    """The run or event that a part of the payload came from, other than the event's cause."""


class JointWrites(NamedTuple):
    """The engine's own writes that commit with an event. If one fails, the caller gets `RefusedError`."""

    writes: Callable[[Receipt], Sequence[Write]] = lambda _receipt: ()
    runs: Collection[str] = ()
    """The runs that `writes` change. A transaction can write an item only once, so their waiters go to a fan-out."""


def hash_idempotency_key(key: str | None, *scope: str) -> str | None:
    """Return the only form in which an idempotency key is kept. No message here may show the key."""
    if key is None:
        return None
    if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY:
        raise SignalError(
            f"An idempotency key must be text of 1 to {MAX_KEY} characters. Pass None to go without one.",
            code="invalid_key",
        )
    return "v1" + digest([*scope, key])


def first_answer(record: IdempotencyRecord, digests: frozenset[str], what: str) -> str:
    """Return the first answer to a key that has been used before. Raise if the key was used with other data."""
    if not record.is_erased and record.digests.isdisjoint(digests):
        raise SignalError(
            f"This idempotency key was already used for {what} with different data. Send the same data to get "
            "the first answer, or use a new key.",
            code="idempotency_conflict",
        )
    return record.answer


def check_own_writes(refusal: RefusedError, writes: Sequence[Write]) -> None:
    """Raise `WriteError` if the refusal names one of the user's own `writes=`."""
    for index, write in enumerate(writes):
        if write in refusal.failed:
            raise WriteError(f"The condition of writes[{index}] is false, so nothing was written.", index=index)


class _Transaction(NamedTuple):
    """One try's transaction, with the writes whose refusal has a meaning."""

    receipt: Receipt
    put_event: Write
    put_key: Write | None
    joint: Sequence[Write]
    wakeups: WaiterWrites
    writes: list[Write]


class Emission:
    """One emit, which tries its transaction until it commits or has another answer."""

    def __init__(self, store: Store, consumers: Consumers, draft: Draft, origin: Origin, joint: JointWrites) -> None:
        self.store = store
        self.consumers = consumers
        self.draft = draft
        self.origin = origin
        self.joint = joint
        self._event_id = ""
        self._ended_runs: set[str] = set()
        self._lost_races = 0
        self._defers_tags = False

    def commit(self) -> Receipt:
        stored_payload = None
        receipt = None
        budget = self.store.budget()
        try:
            with deadline():
                stored_payload = self._keep_payload()
                while (receipt := self._try(stored_payload, budget)) is None:
                    budget.wait("the transaction kept conflicting")
        except StoreError as error:
            raise unconfirmed(f"Event {self.draft.name!r}", error, maybe_written=budget.maybe_written) from error
        finally:
            was_stored_before = receipt is not None and receipt.duplicate
            was_never_stored = receipt is None and not budget.maybe_written
            if was_stored_before or was_never_stored:
                self.store.values.discard(stored_payload)
        return receipt

    def _keep_payload(self) -> str:
        """Return the payload as the event's item holds it, having put a large one in S3."""
        if len(self.draft.text.encode()) > INLINE_BYTES:
            # An erasure tells by an object's stamp that the object is a later event's, and must stay.
            self.store.calibrate()
        return self.store.values.keep(self.draft.text, self.origin.cause or owner_for_name(self.draft.name))

    def _try(self, stored_payload: str, budget: RetryBudget) -> Receipt | None:
        """Build and send the transaction once. Return the receipt, or None if it must be tried again."""
        # Once a try may have been applied, or may yet be, all others use its id: then only one can commit.
        keep_id = budget.maybe_written and Safeguard.SAME_ID_RETRY not in SWITCHED_OFF
        transaction = self._prepare(stored_payload, keep_id=keep_id)
        budget.check("its reads took too long")
        try:
            self.store.try_commit(transaction.writes, budget)
        except RefusedError as refusal:
            return self._after_refusal(transaction, refusal, budget)
        except BaseException as interruption:
            if not isinstance(interruption, CruxError):
                budget.maybe_written = True
            raise
        return transaction.receipt

    def _prepare(self, stored_payload: str, *, keep_id: bool) -> _Transaction:
        """Read the event's channels, and build the transaction."""
        store = self.store
        draft = self.draft
        shapes = store.channels.cached_shapes(draft.name)
        if not shapes.revision:  # Retention and erasure find events by their names. A name with shapes is noted.
            store.catalog.note("events", [draft.name])
        channels = read_channels(store, shapes, draft.payload)
        if not keep_id:
            self._event_id = new_id(after=_latest_window_start(channels))

        event = self._new_event(stored_payload, shapes)
        responses = self.consumers.responses(
            store, event, lambda: draft.payload, defers_tags=self._defers_tags, retired=self.origin.retired
        )
        if bundled := frozenset(each.workflow for each in responses if isinstance(each, Bundled)):
            event = copy_with(event, bundled=bundled)
        required = self._required_writes(event, shapes, channels, responses)
        receipt = _receipt_for(event, responses)

        event_and_key = 2 if draft.idempotency_hash else 1
        room = MAX_WRITES - event_and_key - len(required) - len(self.joint.writes(receipt))
        leaves_all_to_fan_outs = self._lost_races >= _MAX_LOST_RACES
        wakeups = WaiterWrites(store, event, 0 if leaves_all_to_fan_outs else room, self._ended_runs, self.joint.runs)
        wakeups.choose(shapes, channels, self.consumers)
        if len(wakeups.writes) <= room:
            return self._assemble(event, receipt, required, wakeups)
        if event.is_linked and not self._defers_tags:
            self._defers_tags = True  # Each tag takes a write, which the runs' workers can make instead.
            return self._prepare(stored_payload, keep_id=keep_id)
        raise SignalError(
            f"Event {draft.name!r} doesn't fit in one transaction of {MAX_WRITES} items: it triggers "
            f"{len(responses)} workflows and has {len(draft.writes)} writes. Use fewer of them.",
            code="too_many_writes",
        )

    def _new_event(self, stored_payload: str, shapes: Shapes) -> EventRecord:
        draft, origin = self.draft, self.origin
        is_linked = origin.is_linked or bool(origin.confinement)
        return EventRecord(
            self._event_id,
            draft.name,
            stored_payload,
            depth=origin.depth,
            cause=origin.cause,
            confinement=origin.confinement,
            idempotency_hash=draft.idempotency_hash,
            shapes=frozenset(shape.id for shape in shapes.all if shape.paths),
            inert=draft.inert,
            carries=draft.carries,
            trace=current_trace(),
            is_linked=is_linked or self.consumers.triggers_tagged_runs(draft.name, lambda: draft.payload),
        )

    def _required_writes(
        self, event: EventRecord, shapes: Shapes, channels: list[ChannelWaiters], responses: list[NewRun | Bundled]
    ) -> list[Write]:
        """Return the writes that no fan-out can take over: pointers, triggered runs, the link and the user's own."""
        point = self.store.channels.point
        return [
            point(log_channel(event.name), shapes.log_shards, event.id, event.shapes),
            *(point(channel.id, channel.shape.shards, event.id) for channel in channels if channel.shape.paths),
            *(write for response in responses for write in response.writes),
            *self.origin.link_to(self.store, event.id),
            *self.draft.writes,
        ]

    def _assemble(
        self, event: EventRecord, receipt: Receipt, required: list[Write], wakeups: WaiterWrites
    ) -> _Transaction:
        """Note the wake-ups in the receipt and the event, and put all the writes together."""
        events = self.store.events
        if wakeups.woken or wakeups.delivered:
            receipt = replace(receipt, woken=wakeups.woken, deferred=wakeups.woken - wakeups.delivered)
        answer = events.write_receipt(receipt)
        event = copy_with(event, receipt=answer, woke=frozenset(wakeups.run_of.values()))
        put_event = telling(EventStored(event), events.add(event))
        writes = [put_event]
        put_key = None
        if self.draft.idempotency_hash:
            put_key = events.add(IdempotencyRecord(self.draft.idempotency_hash, answer, self.draft.digests))
            writes.append(put_key)
        joint = self.joint.writes(receipt)
        writes += [*required, *joint, *wakeups.writes]
        return _Transaction(receipt, put_event, put_key, joint, wakeups, writes)

    def _after_refusal(self, transaction: _Transaction, refusal: RefusedError, budget: RetryBudget) -> Receipt | None:
        """Return or raise the answer that the refusal gives. If it gives none, learn from it and return None."""
        if receipt := self._earlier_commit(transaction, refusal, budget):
            return receipt
        failed_joint = {write: refusal.failed[write] for write in transaction.joint if write in refusal.failed}
        if failed_joint:
            raise RefusedError(failed_joint)
        check_own_writes(refusal, self.draft.writes)
        run_of = transaction.wakeups.run_of
        self._ended_runs.update(run_of[write] for write in transaction.wakeups.wakes if write in refusal.failed)
        if any(write in run_of for write in (*refusal.failed, *refusal.contended)):
            self._lost_races += 1
        return None

    def _earlier_commit(self, transaction: _Transaction, refusal: RefusedError, budget: RetryBudget) -> Receipt | None:
        """Return the receipt of an unanswered try of this emit, or of another emit with the same key, if any."""
        events = self.store.events
        draft = self.draft
        event = refusal.found(transaction.put_event, EventRecord)
        first_use = refusal.found(transaction.put_key, IdempotencyRecord) if transaction.put_key else None
        would_be_final = any(write in refusal.failed for write in (*transaction.joint, *draft.writes))
        if would_be_final and not event and not first_use:
            # An earlier commit would make those conditions false too, and DynamoDB needn't have named that commit.
            event = events.get(self._event_id) if budget.maybe_written else None
            first_use = events.get_idempotency(draft.idempotency_hash) if draft.idempotency_hash else None
        if event:
            return events.read_receipt(event.receipt)
        if first_use is None:
            return None
        answer = first_use.answer if draft.redelivery else first_answer(first_use, draft.digests, repr(draft.name))
        receipt = events.read_receipt(answer)
        return replace(receipt, duplicate=receipt.id != self._event_id)


def _receipt_for(event: EventRecord, responses: list[NewRun | Bundled]) -> Receipt:
    """Return the receipt as it stands before any waiter is woken."""
    run_ids = tuple(response.record.id for response in responses if isinstance(response, NewRun))
    return Receipt(event.id, event.name, to_datetime(time_of(event.id)), triggered=len(run_ids), run_ids=run_ids)


def _latest_window_start(channels: Sequence[ChannelWaiters]) -> str:
    """Return the stamp that the event's id must exceed.

    An event comes after the waits that it finds armed, even if its emitter's clock is behind theirs.
    """
    waiters = (waiter for channel in channels for waiter in channel.read.waiters)
    # A cursor past the time of arming is a since= in the future, which must not move an event's stamp.
    return max((waiter.cursor for waiter in waiters if waiter.cursor <= waiter.armed), default="")

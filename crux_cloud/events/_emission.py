"""The one path by which an event is stored: one transaction, with all its consequences."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from crux_cloud.store import MAX_WRITES, EventRecord, KeyRecord, Patience, RefusedError, Store, Write, deadline
from crux_cloud.values import _clock
from crux_cloud.values._errors import CruxError, SignalError, StoreError, WriteError
from crux_cloud.values._matching import log_channel
from crux_cloud.values._records import Receipt
from crux_cloud.values._safeguards import SWITCHED_OFF, Safeguard

from ._origin import Origin
from ._triggers import Trigger, triggered_runs
from ._wakeups import Wakeups, earliest_id, find_audiences, plan_wakeups

# After losing this many races over waiters and their runs, an emit leaves them all to a fan-out.
_RACES = 3


@dataclass(frozen=True)
class Draft:
    """An event that has passed every check that needs no I/O."""

    name: str
    payload: Any
    text: str
    key_hash: str | None = None
    digests: frozenset[str] = frozenset()
    """A repeat of the key is a replay if it shares one of these."""
    writes: Sequence[Write] = ()
    inert: bool = False
    redelivery: bool = False
    """The key is a sender's id for this delivery, so a repeat is a replay whatever it holds."""


@dataclass(frozen=True)
class Companion:
    """The engine's own writes that commit with an event. If one fails, the caller gets `RefusedError`."""

    writes: Callable[[Receipt], Sequence[Write]] = lambda _receipt: ()
    runs: Collection[str] = ()
    """Runs that they write to. A transaction holds each item once, so their waiters go to a fan-out."""


def replayed(record: KeyRecord, digests: frozenset[str], what: str) -> str:
    """The first answer to a key that has been used before."""
    if record.digests.isdisjoint(digests):
        raise SignalError(
            f"This idempotency key was already used for {what} with different data. Send the same data to get "
            "the first answer, or use a new key.",
            code="idempotency_conflict",
        )
    return record.answer


def rejection(what: str, error: StoreError, *, maybe_written: bool) -> SignalError:
    outcome = (
        "It may have been written: repeat the call with the same idempotency key."
        if maybe_written
        else "Nothing was written."
    )
    return SignalError(f"{what} was not confirmed. {error} {outcome}", code="publication_rejected")._on_behalf_of(error)


def check_own_writes(refusal: RefusedError, writes: Sequence[Write]) -> None:
    for index, write in enumerate(writes):
        if write in refusal.failed:
            raise WriteError(f"The condition of writes[{index}] is false, so nothing was written.", index=index)


@dataclass
class _Plan:
    receipt: Receipt
    event: Write
    key: list[Write]
    companion: Sequence[Write]
    wakeups: Wakeups
    writes: list[Write]


@dataclass
class Emission:
    store: Store
    triggers: Collection[Trigger]
    draft: Draft
    origin: Origin
    companion: Companion

    _event_id: str = ""
    _ended: set[str] = field(default_factory=set)
    _races: int = 0

    def commit(self) -> Receipt:
        stored, receipt = None, None
        patience = self.store.table.patience()
        try:
            with deadline():
                stored = self.store.values.keep(self.draft.text)
                while (receipt := self._try(stored, patience)) is None:
                    patience.wait("the transaction kept conflicting")
        except StoreError as error:
            raise rejection(f"Event {self.draft.name!r}", error, maybe_written=patience.maybe_written) from error
        finally:
            if receipt.duplicate if receipt else not patience.maybe_written:
                self.store.values.discard(stored)
        return receipt

    def _try(self, stored: str, patience: Patience) -> Receipt | None:
        # Once a try may have been applied, or may yet be, all others use its id: then only one can commit.
        plan = self._plan(stored, keep_id=patience.maybe_written and Safeguard.SAME_ID_RETRY not in SWITCHED_OFF)
        patience.check("its reads took too long")
        try:
            self.store.table.try_commit(plan.writes, patience)
        except RefusedError as refusal:
            return self._after_refusal(plan, refusal, patience)
        except BaseException as interruption:
            patience.maybe_written |= not isinstance(interruption, CruxError)
            raise
        return plan.receipt

    def _plan(self, stored: str, *, keep_id: bool) -> _Plan:
        store, draft = self.store, self.draft
        shapes = store.channels.shapes(draft.name)
        audiences = find_audiences(store, shapes, draft.payload)
        if not keep_id:
            self._event_id = _clock.new_id(after=earliest_id(audiences))
        known = frozenset(shape.id for shape in shapes.all if shape.paths)
        event = EventRecord(
            self._event_id,
            draft.name,
            stored,
            depth=self.origin.depth,
            cause=self.origin.cause,
            key_hash=draft.key_hash,
            shapes=known,
            inert=draft.inert,
        )
        runs = triggered_runs(self.triggers, event, lambda: draft.payload)
        fixed = [
            store.channels.point(log_channel(draft.name), shapes.log_shards, event.id, known),
            *(store.channels.point(a.channel, a.shape.shards, event.id) for a in audiences if a.shape.paths),
            *(write for run in runs for write in store.runs.create(run)),
            *draft.writes,
        ]
        emitted_at = _clock.to_datetime(_clock.time_of(event.id))
        receipt = Receipt(event.id, draft.name, emitted_at, triggered=len(runs), run_ids=tuple(run.id for run in runs))
        room = MAX_WRITES - 1 - bool(draft.key_hash) - len(fixed) - len(self.companion.writes(receipt))
        wakeups = plan_wakeups(
            store,
            shapes,
            event,
            audiences,
            room=room if self._races < _RACES else 0,
            ended=self._ended,
            untouchable=self.companion.runs,
        )
        if len(wakeups.writes) > room:
            raise SignalError(
                f"Event {draft.name!r} doesn't fit in one transaction of {MAX_WRITES} items: it triggers "
                f"{len(runs)} workflows and has {len(draft.writes)} writes. Use fewer of them.",
                code="too_many_writes",
            )
        receipt = replace(receipt, woken=wakeups.woken, deferred=wakeups.deferred)
        answer = store.events.write_receipt(receipt)
        put_event = store.events.add(replace(event, receipt=answer, woke=frozenset(wakeups.run_of.values())))
        key = [store.events.add(KeyRecord(draft.key_hash, answer, draft.digests))] if draft.key_hash else []
        companion = self.companion.writes(receipt)
        return _Plan(
            receipt, put_event, key, companion, wakeups, [put_event, *key, *fixed, *companion, *wakeups.writes]
        )

    def _after_refusal(self, plan: _Plan, refusal: RefusedError, patience: Patience) -> Receipt | None:
        """The answer if the refusal gives one, or None to plan again."""
        events, draft = self.store.events, self.draft
        event = refusal.found(plan.event, EventRecord)
        key = refusal.found(plan.key[0], KeyRecord) if plan.key else None
        final = any(write in refusal.failed for write in (*plan.companion, *draft.writes))
        if final and not event and not key:
            # An earlier commit of this same event would make those conditions false, and outranks them.
            event = events.get(self._event_id) if patience.maybe_written else None
            key = events.get_key(draft.key_hash) if draft.key_hash else None
        if event:
            return events.read_receipt(event.receipt)
        if key:
            receipt = events.read_receipt(
                key.answer if draft.redelivery else replayed(key, draft.digests, repr(draft.name))
            )
            return replace(receipt, duplicate=receipt.id != self._event_id)
        if failed := {write: refusal.failed[write] for write in plan.companion if write in refusal.failed}:
            raise RefusedError(failed)
        check_own_writes(refusal, draft.writes)
        run_of = plan.wakeups.run_of
        self._ended.update(run_of[write] for write in plan.wakeups.queueing if write in refusal.failed)
        self._races += any(write in run_of for write in (*refusal.failed, *refusal.contended))
        return None

"""A workflow's `key=`: one live run a key, and what becomes of another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile

from crux_cloud._limits import Blocked
from crux_cloud._store import LockRecord, RefusedError, RunRecord, Store, Write, shown_key
from crux_cloud._types import Failure
from crux_cloud._util import SECOND, SWITCHED_OFF, Safeguard, now_millis, observe_id
from crux_cloud._workflows.journal import Cancelled, Skipped
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import lock_of
from crux_cloud._workflows.unwinding import LeaseLost

from .shared_events import is_awaited, other_taker

# Only the latest of several runs that wait for a key is woken when it is free.
_ASK_AGAIN = 30 * SECOND

EVENT_TAKEN = "event taken"
"""In the place of a step's position, it wakes a run whose event the key's holder has taken."""

Replace = Callable[[RunRecord, Failure, str], bool]
"""Cancels a run, for a reason, in favour of the run with this id. Returns whether it has ended."""


def skipped_if_taken(store: Store, run: RunRecord, lock: str) -> Skipped | None:
    """What becomes of a run whose event another run of its key has taken."""
    event = store.events.get(run.event) if run.event else None
    taker = other_taker(event, lock, run) if event else None
    return Skipped(Failure("key_held", f"Run {taker} had the same key, and took its event.")) if taker else None


def take_key(
    lease: Lease, key: str, on_conflict: str, cancel: Replace, hand_over: Callable[[RunRecord], None]
) -> Skipped | Cancelled | Blocked | None:
    """Give the run its key, or return what becomes of it for want of that.

    `hand_over` settles what a holder that has ended owes the runs after it.
    """
    store, run, budget = lease.store, lease.run, lease.store.budget()
    lock, settled = lock_of(run.workflow, key), None
    while True:
        held, arrivals = store.locks.get_with_arrivals(lock)
        holder = other_holder(store, held, run)
        has_it_already = held.run == run.id  # By a hand-over, or a try that went unanswered.
        if holder and holder.awaited:
            held = replace(held, awaited=holder.awaited)
        if held.awaited and has_it_already:
            run = replace(run, awaited=store.runs.require(run.id).awaited)
        elif held.awaited and (skipped := skipped_if_taken(store, run, lock)):
            return skipped
        if holder and holder.awaited and holder.closing and holder.ended != settled:
            hand_over(holder)
            settled = holder.ended
            continue
        if on_conflict == "skip" and not has_it_already and (rival := _rival(store, run, held, holder, arrivals)):
            observe_id(rival.id)  # A hand-over tells by its end that it gave way to that run, whatever the clocks say.
            return Skipped(Failure("key_held", f"Run {rival.id} had the same key."))
        if holder and on_conflict == "replace":
            if holder.arrived > run.arrived:
                return Cancelled(_replaced_by(holder))
            if not cancel(holder, _replaced_by(run), run.id):  # Its end will wake this run.
                return Blocked(now_millis() + _ASK_AGAIN)
        elif holder and holder.live:
            if store.commit_if(store.runs.await_key(holder, run.id)):
                return Blocked(now_millis() + max(_ASK_AGAIN, now_millis() - run.created_at))
            continue
        note = store.runs.note_lock(run, lock, shown_key(key))
        try:
            store.commit(store.locks.take(held, run.id), note, *withdraw_arrival(store, run))
        except RefusedError as refusal:
            if note in refusal.failed:
                raise LeaseLost from None
            budget.wait("other runs kept taking the key")
        else:
            lease.run = replace(run, key_lock=lock, key_shown=shown_key(key), arrival=None)
            return None


def withdraw_arrival(store: Store, run: RunRecord) -> list[Write]:
    return [store.locks.withdraw(run.arrival, run.id)] if run.arrival else []


def _rival(
    store: Store, run: RunRecord, lock: LockRecord, holder: RunRecord | None, arrivals: Iterator[str]
) -> RunRecord | None:
    """The run for whose sake this one is skipped. Their creation decides, however late either reaches a worker."""
    if holder and _was_live_when_created(holder, run) and not _was_started_by(store, holder, run):
        return None if _came_too_late_to_be_left(store, run, lock, holder) else holder
    if Safeguard.ARRIVALS in SWITCHED_OFF:
        return None
    for older in filter(None, map(store.runs.get, takewhile(lambda run_id: run_id < run.arrived, arrivals))):
        is_to_be_skipped = (
            holder and _was_live_when_created(holder, older) and not _was_started_by(store, holder, older)
        )
        # Of two events with one stamp, the later may have the older run, and this one's is then before its window.
        is_a_rival = _was_live_when_created(older, run) and not _came_too_late_to_be_left(store, run, lock, older)
        if is_a_rival and not is_to_be_skipped:
            return older
    return None


def _came_too_late_to_be_left(store: Store, run: RunRecord, lock: LockRecord, holder: RunRecord) -> bool:
    """Whether its event is of those that get a run after the holder, and yet no hand-over is going to find it."""
    if not (lock.awaited and run.event):
        return False
    if run.event > holder.window_start and (holder.live or not holder.awaited):
        return False
    event = store.events.require(run.event)
    return is_awaited(lock.awaited, event.name, store.events.payload(event))


def _was_live_when_created(holder: RunRecord, run: RunRecord) -> bool:
    return holder.ended is None or holder.ended > run.arrived


def _was_started_by(store: Store, holder: RunRecord, run: RunRecord) -> bool:
    """By a trigger or an emit in one of its steps. That is no duplicate, but the next to have the key."""
    if run.parent or not run.cause:  # A parent would wait for ever.
        return False
    cause = store.events.find(run.event) if run.event else run
    return cause is not None and cause.cause == holder.id


def other_holder(store: Store, lock: LockRecord, run: RunRecord) -> RunRecord | None:
    """The run that last took the key, live or not, unless that is `run` itself."""
    return store.runs.get(lock.run) if lock.run and lock.run != run.id else None


def _replaced_by(newer: RunRecord) -> Failure:
    return Failure("replaced", f"Run {newer.id}, with the same key, replaced it.")


def ancestors(store: Store, run: RunRecord) -> Iterator[RunRecord]:
    while run.parent and (parent := store.runs.get(run.parent)):
        yield (run := parent)

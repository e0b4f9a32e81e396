"""Taking the lock of a workflow's `key=`: one live run has a key, and `on_conflict` says what becomes of another."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from crux_cloud._limits import Blocked
from crux_cloud._store import LockRecord, RefusedError, RunRecord, Store, Write, copy_with, shown_key
from crux_cloud._types import Failure
from crux_cloud._util import SECOND, now_millis, time_of
from crux_cloud._workflows.journal import Cancelled, Skipped
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import lock_of
from crux_cloud._workflows.unwinding import LeaseLost

from .skipping import skipped_for_a_rival, skipped_if_taken

# Only the latest of several runs that wait for a key is woken when it is free.
_ASK_AGAIN = 30 * SECOND

Replace = Callable[[RunRecord, Failure, str], bool]
"""Cancels a run, for a reason, in favour of the run with this id. Returns whether it has ended."""


def take_key(
    lease: Lease, key: str, on_conflict: str, cancel: Replace, hand_over: Callable[[RunRecord], None]
) -> Skipped | Cancelled | Blocked | None:
    """Give the run its key, or return what becomes of the run for want of it.

    `hand_over` finishes what a holder that has ended must do before the next run has the key.
    """
    store = lease.store
    run = lease.run
    budget = store.budget()
    lock_name = lock_of(run.workflow, key, run.confinement)
    end_handed_over = None  # The `ended` of the last holder that `hand_over` was called for.
    while True:
        lock, arrivals = store.locks.get_with_arrivals(lock_name)
        holder = other_holder(store, lock, run)
        has_key_already = lock.run == run.id  # By a hand-over, or a try that went unanswered.

        # First, whatever follows from a holder having waited for events that trigger this workflow.
        if holder and holder.awaited:
            lock = copy_with(lock, awaited=holder.awaited)
        if lock.awaited:
            if has_key_already:
                run = copy_with(run, awaited=store.runs.require(run.id).awaited)
            elif skipped := skipped_if_taken(store, run, lock_name):
                return skipped
        if holder and holder.awaited and holder.closing and holder.ended != end_handed_over:
            hand_over(holder)
            end_handed_over = holder.ended
            continue

        # Then the conflict with another run.
        if on_conflict == "skip" and not has_key_already:
            skipped = skipped_for_a_rival(store, run, lock, holder, arrivals)
            if skipped:
                return skipped
        if holder and on_conflict == "replace":
            if refusal := _replace_holder(holder, run, cancel):
                return refusal
        elif holder and holder.live:
            if store.commit_if(store.runs.await_key(holder, run.id)):
                waited_so_far = now_millis() - run.created_at
                return Blocked(now_millis() + max(_ASK_AGAIN, waited_so_far))
            continue  # The holder has just ended.

        if _try_to_lock(store, lock, run, key):
            lease.run = copy_with(run, key_lock=lock_name, key_shown=shown_key(key), arrival=None)
            return None
        budget.wait("other runs kept taking the key")


def await_key(lease: Lease, key: str, hand_over: Callable[[RunRecord], None]) -> Blocked | None:
    """Give a repaired run its key as soon as no live run has it. `hand_over` is as for `take_key`."""
    store, run = lease.store, lease.run
    budget = store.budget()
    end_handed_over = None
    while True:
        lock = store.locks.get(lock_of(run.workflow, key, run.confinement))
        holder = other_holder(store, lock, run)
        if holder and holder.live:
            if store.commit_if(store.runs.await_key(holder, run.id)):
                waited_so_far = now_millis() - time_of(run.repairs[-1].stamp)
                return Blocked(now_millis() + max(_ASK_AGAIN, waited_so_far))
            continue  # The holder has just ended.
        if holder and holder.awaited:
            lock = copy_with(lock, awaited=holder.awaited)
            if holder.closing and holder.ended != end_handed_over:
                hand_over(holder)
                end_handed_over = holder.ended
                continue
        if _try_to_lock(store, lock, run, key):
            lease.run = copy_with(run, key_lock=lock.name, key_shown=shown_key(key), arrival=None)
            return None
        budget.wait("other runs kept taking the key")


def withdraw_arrival(store: Store, run: RunRecord) -> list[Write]:
    """Return the write that removes the run's arrival, if it has one: see `skipping.py`."""
    return [store.locks.withdraw(run.arrival, run.id)] if run.arrival else []


def other_holder(store: Store, lock: LockRecord, run: RunRecord) -> RunRecord | None:
    """Read the run that last took the key, live or not, unless that is `run` itself."""
    return store.runs.get(lock.run) if lock.run and lock.run != run.id else None


def ancestors(store: Store, run: RunRecord) -> Iterator[RunRecord]:
    """Read the run's parent, then that one's parent, and so on."""
    while run.parent:
        parent = store.runs.get(run.parent)
        if parent is None:
            return
        yield parent
        run = parent


def _replace_holder(holder: RunRecord, run: RunRecord, cancel: Replace) -> Cancelled | Blocked | None:
    """Cancel the older of the two runs. Return what becomes of `run`, unless it may now take the key."""
    if holder.arrived > run.arrived:
        return Cancelled(_replaced_by(holder))
    holder_has_ended = cancel(holder, _replaced_by(run), run.id)
    if not holder_has_ended:  # Its end will wake this run.
        return Blocked(now_millis() + _ASK_AGAIN)
    return None


def _replaced_by(newer: RunRecord) -> Failure:
    return Failure("replaced", f"Run {newer.id}, with the same key, replaced it.")


def _try_to_lock(store: Store, lock: LockRecord, run: RunRecord, key: str) -> bool:
    """Make the run the key's holder. Return False if the lock has changed since it was read."""
    note_in_run = store.runs.note_lock(run, lock.name, shown_key(key))
    try:
        store.commit(store.locks.take(lock, run.id), note_in_run, *withdraw_arrival(store, run))
    except RefusedError as refusal:
        if note_in_run in refusal.failed:
            raise LeaseLost from None
        return False
    return True

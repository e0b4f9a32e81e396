"""Storing deferred step records, as many as fit in each transaction."""

from __future__ import annotations

from collections.abc import Sequence

from crux_cloud._store import RefusedError, RunRecord, StepRecord, Write
from crux_cloud._workflows.journal import Suspended, save_step
from crux_cloud._workflows.unwinding import LeaseLost

from .deferred import DeferredSave
from .lease import Lease
from .wakeups import hashes_of

_WAITS_A_BATCH = 48


def defer(lease: Lease, record: StepRecord, along: Sequence[Write]) -> None:
    """Store the record of a step that is about to pause, in a transaction that it shares with others.

    A child is started without delay. Waits are armed once there are many, or else as the run is suspended. Where a
    worker has died before, they are armed at once too.
    """
    deferred = lease.deferred
    deferred.add(DeferredSave(record, save_step(lease.store, record), along))
    enough = 1 if lease.run.deaths else _WAITS_A_BATCH
    while deferred.has_a_start() or len(deferred) >= enough:
        with deferred.next_batch() as batch:
            if not batch:  # Another branch is storing a batch, and will come back for this record.
                return
            _store(lease, batch)


def store_together(lease: Lease, starts: Sequence[tuple[StepRecord, Sequence[Write]]]) -> None:
    """Store the records of several steps, each with the writes that create its child, in few transactions."""
    for record, along in starts:
        lease.deferred.add(DeferredSave(record, save_step(lease.store, record), along))
    store_deferred(lease)


def store_deferred(lease: Lease) -> None:
    """Store all that is deferred, and keep the lease."""
    while lease.deferred:
        with lease.deferred.next_batch() as batch:
            _store(lease, batch)


def try_to_suspend(lease: Lease, suspended: Suspended) -> bool:
    """Store all that is deferred, and suspend the run with the last batch. Returns False if it has been woken."""
    while not lease.was_overtaken:
        with lease.deferred.next_batch() as batch:
            is_last = len(batch) == len(lease.deferred)
            if not is_last:
                _store(lease, batch)
                continue
            has_no_steps = lease.found_no_steps and not lease.journal.records and not batch
            suspend = lease.store.runs.suspend(
                lease.run, suspended.wake_at, suspended.open_from, has_no_steps=has_no_steps
            )
            if _commit(lease, suspend, batch):
                return True
    store_deferred(lease)
    return False


def _store(lease: Lease, batch: list[DeferredSave]) -> None:
    """Store a batch, and take its steps off the wake-ups that would be put back if this worker died."""
    runs, wakeups = lease.store.runs, lease.wakeups
    stored = hashes_of(each.record.position for each in batch)
    unhandled = (wakeups.claimed - stored) | wakeups.pending
    guard = runs.check_lease(lease.run) if unhandled == wakeups.claimed else runs.note_unhandled(lease.run, unhandled)
    if _commit(lease, guard, batch):
        wakeups.claimed = unhandled
        if any(each.record.child for each in batch):
            lease.note_action()


def _commit(lease: Lease, guard: Write, batch: list[DeferredSave]) -> bool:
    """Commit a batch. `guard` requires the lease, so that a run which has been ended gets no new child or waiter."""
    try:
        lease.store.commit(guard, *(write for each in batch for write in each.writes))
    except RefusedError as refusal:
        _learn_from_refusal(lease, refusal, guard, batch)
        return False
    lease.journal.add_all(each.record for each in batch)
    lease.deferred.remove(batch)
    return True


def _learn_from_refusal(lease: Lease, refusal: RefusedError, guard: Write, batch: list[DeferredSave]) -> None:
    """Take in that something has woken the run, or that another writer has changed some of these steps."""
    if guard in refusal.failed:
        run = refusal.found(guard, RunRecord)
        if run is None or run.lease != lease.run.lease:
            raise LeaseLost from None
    overtaken = [each for each in batch if not refusal.failed.keys().isdisjoint(each.writes)]
    for each in overtaken:
        if stored := refusal.found(each.save, StepRecord):
            lease.journal.add(stored)
        lease.wakeups.add(each.record.position)
    lease.deferred.remove(overtaken)
    lease.was_overtaken = True

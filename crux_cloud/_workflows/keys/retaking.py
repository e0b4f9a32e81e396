"""Giving a run that has ended its key again, for a retry or for its undos."""

from __future__ import annotations

from crux_cloud._errors import RunError
from crux_cloud._store import LockRecord, RunRecord, Store, Write

from .locks import ancestors, other_holder


def retake_key(store: Store, run: RunRecord) -> list[Write]:
    """Return the writes that give an ended run its key again. Raise `RunError` if it can't have that."""
    writes = []
    if run.key_lock:
        lock = _lock_if_still_free(store, owner=run, retried=run)
        writes.append(store.locks.take(lock, run.id))
    _check_keys_of_ancestors(store, run)
    return writes


def keep_key_if_last_holder(store: Store, run: RunRecord) -> list[Write]:
    """Return the writes by which an ended run goes on with its key, or none if it must wait for that like a new run."""
    _check_keys_of_ancestors(store, run)
    lock = store.locks.get(run.key_lock) if run.key_lock else None
    return [store.locks.take(lock, run.id)] if lock and lock.run == run.id else []


def _check_keys_of_ancestors(store: Store, run: RunRecord) -> None:
    for ancestor in ancestors(store, run):  # A child does its parent's work, under its parent's key.
        if ancestor.key_lock:
            _lock_if_still_free(store, owner=ancestor, retried=run)


def _lock_if_still_free(store: Store, owner: RunRecord, retried: RunRecord) -> LockRecord:
    """Read the lock of a key that `owner` has had, and raise `RunError` if another run has had it since.

    Going on would then overwrite the newer run's work.
    """
    lock = store.locks.get(owner.key_lock or "")
    whose = "its key" if owner is retried else f"the key of run {owner.id}"
    holder = other_holder(store, lock, owner)
    if holder and holder.live:
        raise not_retryable(retried, f"run {holder.id} now has {whose}")
    last_holder_stamp = holder.collected if holder and holder.collected else lock.run
    owner_stamp = owner.collected or owner.id
    # Retention removes a lock with its last holder, so a lock that names nobody has had a newer one.
    if last_holder_stamp is None or last_holder_stamp > owner_stamp:
        newer = f"run {lock.run}" if lock.run else "a newer run"
        raise not_retryable(
            retried, f"{newer} has since had {whose}, and its work would be overwritten. Start a new run"
        )
    return lock


def not_retryable(run: RunRecord, reason: str) -> RunError:
    return RunError(f"Run {run.id} can't be retried: {reason}.", code="not_retryable", run_id=run.id)

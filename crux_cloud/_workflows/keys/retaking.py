"""Giving a run that has ended its key again, for a retry or for its undos."""

from __future__ import annotations

from crux_cloud._errors import RunError
from crux_cloud._store import LockRecord, RunRecord, Store, Write

from .locks import ancestors, other_holder


def retake_key(store: Store, run: RunRecord) -> list[Write]:
    """The writes that give a failed run back what it held. Raises `RunError` if it can't have that again."""
    take_key = [store.locks.take(_key_still_free(store, run, run), run.id)] if run.key_lock else []
    for ancestor in ancestors(store, run):  # A child does its parent's work, under its parent's key.
        if ancestor.key_lock:
            _key_still_free(store, ancestor, run)
    return take_key


def _key_still_free(store: Store, owner: RunRecord, retried: RunRecord) -> LockRecord:
    """The lock of a key that `owner` has held. Once a newer run has had it, going on would overwrite its work."""
    held, whose = store.locks.get(owner.key_lock or ""), "its key" if owner is retried else f"the key of run {owner.id}"
    holder = other_holder(store, held, owner)
    if holder and holder.live:
        raise not_retryable(retried, f"run {holder.id} now has {whose}")
    last_taken = (holder and holder.collected) or held.run  # Retention removes a lock with its last holder.
    if last_taken is None or last_taken > (owner.collected or owner.id):
        newer = f"run {held.run}" if held.run else "a newer run"
        raise not_retryable(
            retried, f"{newer} has since had {whose}, and its work would be overwritten. Start a new run"
        )
    return held


def not_retryable(run: RunRecord, reason: str) -> RunError:
    return RunError(f"Run {run.id} can't be retried: {reason}.", code="not_retryable", run_id=run.id)

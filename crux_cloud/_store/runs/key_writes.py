"""The writes to a run's item that concern its workflow's `key=`."""

from __future__ import annotations

from crux_cloud._store.dynamodb import Write, assign, check, still_has, to_stored, update

from .clauses import HAS_NOT_ENDED, HAS_SAME_LEASE, IS_LIVE, IS_NOT_STOPPING
from .run_record import RunRecord, run_key


class KeyWrites:
    def note_lock(self, run: RunRecord, lock: str, key_shown: str) -> Write:
        """Note, as the run's worker, that the run now holds this key."""
        fields = {"lock": lock, "key_shown": key_shown, "arrival": None}
        return assign(run.item_key, fields, HAS_SAME_LEASE, lease=run.lease)

    def give_key(self, run: RunRecord, holder: RunRecord) -> Write:
        """Give a live run the holder's key, unless a worker has claimed it or it was cancelled since it was read."""
        fields = to_stored(holder, "lock", "key_shown", "awaited") | {"arrival": None}
        has_no_new_worker = still_has("lease", run.lease)
        return assign(run.item_key, fields, f"{IS_LIVE} AND {has_no_new_worker} AND {IS_NOT_STOPPING}", lease=run.lease)

    def await_key(self, holder: RunRecord, run_id: str) -> Write:
        """Have the holder wake the run `run_id` when it ends."""
        return assign(holder.item_key, {"replaced_by": run_id}, IS_LIVE)

    def note_awaited(self, run: RunRecord, channels: frozenset[str]) -> Write:
        """Note, as the holder's worker, that it waits in these channels for events that trigger its own workflow."""
        return update(run.item_key, "ADD #awaited :channels", HAS_SAME_LEASE, channels=channels, lease=run.lease)

    def note_awaited_below(self, holder_id: str, channels: frozenset[str]) -> Write:
        """Note on a holder that a descendant waits in these channels, unless the holder has ended."""
        return update(run_key(holder_id), "ADD #awaited :channels", IS_LIVE, channels=channels)

    def still_live(self, run_id: str) -> Write:
        return check(run_key(run_id), IS_LIVE)

    def not_stopping(self, run_id: str) -> Write:
        return check(run_key(run_id), f"{HAS_NOT_ENDED} AND {IS_NOT_STOPPING}")

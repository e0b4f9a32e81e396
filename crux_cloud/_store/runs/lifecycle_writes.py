"""The writes that create a run, end it, close it and reopen it.

Index writes cost as much as table writes, so a run's key in the `listing` index changes only when it fails or is
retried.
"""

from __future__ import annotations

from typing import Any

from crux_cloud._store.dynamodb import EXISTS, IS_NEW, Write, assign, check, delete, put, shard_of, still_has, to_stored
from crux_cloud._util import now_millis

from .clauses import HAS_SAME_END, HAS_SAME_LEASE, NOT_STALLED, RELEASED, builds_and_pin, has_same_repairs
from .due_writes import WATCHDOG, DueWrites
from .run_record import EVERY_STEP, INPUT_APART, REPAIRED_VERSION, InputRecord, RunRecord, input_key, run_key
from .tags import add_tags, remove_tags
from .wake_writes import queuing

# The run's item is rewritten often, so it stays within one write unit: a larger input has an item of its own.
_INLINE_INPUT = 256

_NOT_DUE = dict.fromkeys(("due_shard", "due_at", "watchdog", "closing"))
_OUTCOME = ("status", "ended", "output", "error", "failed_at", "continued_as", "left_at", "last_stop")
_ONLY_WHILE_LIVE = ("touched", "stopping", "replaced_by", "arrival", "early_for", "limit_key")
_ONLY_WHILE_ENDED = ("ended", "error", "failed_at", "closing", "left_at", "last_stop", "output", "refused_by")


class LifecycleWrites(DueWrites):
    def _listing(self, run: RunRecord, *, failed: bool = False) -> str:
        shard = "failed" if failed else shard_of(run.id, self._shards.to_write().listing)
        return f"{run.workflow}#{shard}"

    def create(self, run: RunRecord, *, exact_input: bool = False, inheritance: str | None = None) -> list[Write]:
        """Return the writes that store a new run, its input and its tags. The run's own write comes first."""
        watchdog = now_millis() + WATCHDOG
        due_at = max(run.wake_at or 0, watchdog)
        item = run.to_item(listing=self._listing(run), **self._due_attributes(run, due_at, near=due_at == watchdog))
        tags = add_tags(run.id, run.tags)
        # An input of a newer format would, in the run's item, stop an older sweeper.
        is_newer_format = exact_input or inheritance or run.bundle
        put_input = []
        if run.input is not None and (len(run.input.encode()) > _INLINE_INPUT or is_newer_format):
            apart = InputRecord(run.id, run.input, exact_input, inheritance, names_events=run.bundle is not None)
            put_input.append(put(apart.to_item()))
            item["input"] = {"S": INPUT_APART}
        put_run = put(item, IS_NEW)
        if run.status == "queued":
            put_run = queuing(put_run, run.id, run.tenant)
        return [put_run, *put_input, *tags]

    def withdraw(self, run: RunRecord | None) -> list[Write]:
        """Return the writes that take back a run's creation, unless anything has happened to the run."""
        if run is None:
            return []
        is_untouched = "#status = :waiting AND attribute_not_exists(#lease) AND attribute_not_exists(#parked_by)"
        delete_run = delete(run.item_key, is_untouched, waiting="waiting")
        return [delete_run, delete(input_key(run.id)), *remove_tags(run.id, run.tags)]

    def give_events(self, run: RunRecord, ids: str) -> Write:
        """Store the ids of a bundle's events as the input of the run that has collected them. The first writer wins."""
        is_still_collecting = "#input = :none"
        return put(InputRecord(run.id, ids, names_events=True).to_item(), is_still_collecting, none="null")

    def end(self, run: RunRecord, *, by_worker: bool) -> Write:
        """Store the outcome that `run` has. A run that is `closing` stays due until `close`."""
        fields = RELEASED | NOT_STALLED | _NOT_DUE | to_stored(run, *_OUTCOME)
        fields["had_undos"] = run.had_undos or None
        fields |= dict.fromkeys(_ONLY_WHILE_LIVE)
        if run.closing:
            fields |= self._due_attributes(run, run.watchdog or now_millis() + WATCHDOG, near=True)
            fields["closing"] = run.closing
        if run.status == "failed":
            fields["listing"] = self._listing(run, failed=True)
        has_same_reason = still_has("stopping", run.stopping)
        if not by_worker:
            if run.lease:
                fields["interrupted_at"] = now_millis()
            return assign(run.item_key, fields, has_same_reason, stopping=run.stopping)
        has_same_replacement = still_has("replaced_by", run.replaced_by, "heir")
        when = f"{HAS_SAME_LEASE} AND {has_same_reason} AND {has_same_replacement} AND {has_same_repairs(run)}"
        values: dict[str, Any] = {
            "lease": run.lease,
            "stopping": run.stopping,
            "heir": run.replaced_by,
            "repairs": run.repairs_text,
        }
        return assign(run.item_key, fields | builds_and_pin(run), when, **values)

    def still_ended(self, run: RunRecord) -> Write:
        return check(run.item_key, HAS_SAME_END, ended=run.ended)

    def still_as_read(self, run: RunRecord) -> Write:
        """Check that the run has not ended, been reopened, begun to stop or got a repair since it was read."""
        when = f"{still_has('ended', run.ended)} AND {still_has('stopping', run.stopping)} AND {has_same_repairs(run)}"
        return check(run.item_key, when, ended=run.ended, stopping=run.stopping, repairs=run.repairs_text)

    def note_loose_runs(self, run_id: str) -> Write:
        return assign(run_key(run_id), {"has_loose_runs": True}, EXISTS)

    def close(self, run: RunRecord) -> Write:
        """Take a run that has finished closing out of the `due` index."""
        return assign(run.item_key, _NOT_DUE | {"turn": None, "bundle": None}, HAS_SAME_END, ended=run.ended)

    def reopen(
        self, run: RunRecord, stopping: str | None = None, *, keeps_key: bool = True, **changes: str | None
    ) -> Write:
        """Queue a run that has ended, to go on or to be stopped. It gets the repairs of `run`, and `changes`."""
        fields: dict[str, Any] = {
            **dict.fromkeys(_ONLY_WHILE_ENDED),
            **changes,
            "stopping": stopping,
            "lock": run.key_lock if keeps_key else None,
            "status": "queued",
            "epoch": run.retries + 1,
            "woken_at": now_millis(),
            "listing": self._listing(run),
            **self._due_attributes(run, now_millis() + WATCHDOG, near=True),
        }
        if run.repairs_text:
            fields |= {"repairs": run.repairs_text, "v": REPAIRED_VERSION}
        has_all_its_data = "attribute_not_exists(#expiring) AND attribute_not_exists(#erased_by)"
        when = f"{HAS_SAME_END} AND {has_all_its_data}"
        write = assign(run.item_key, fields, when, add="#touched :every", ended=run.ended, every={EVERY_STEP})
        return queuing(write, run.id, run.tenant)

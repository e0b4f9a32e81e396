"""The sweeper's two walks through the `due` index, which have each entry checked.

The first walk goes ahead of the clock, and meets each entry once. A due check moves the entry on, or its timer's worker
does. Every quarter of an hour a second walk starts from the beginning, for the entries that have stayed all the same.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crux_cloud._errors import StoreError
from crux_cloud._services import Queue, batches
from crux_cloud._store import WATCHDOG, Due
from crux_cloud._util import MINUTE, SWITCHED_OFF, Safeguard, now_millis
from crux_cloud._workflows import Workflows

from .bookmark import Bookmark
from .due_checks import check_due
from .due_runs import LOOK_AHEAD

BATCH = 100
_BATCHES_A_REQUEST = 10


class DueWalks:
    """One sweep's stretch of the two walks."""

    def __init__(
        self,
        workflows: Workflows,
        run_queue: Queue,
        check_queue: Queue,
        bookmark: Bookmark,
        has_time: Callable[[], bool],
    ) -> None:
        self._workflows = workflows
        self._store = workflows.bus.store
        self._run_queue = run_queue
        self._check_queue = check_queue
        self._bookmark = bookmark
        self._has_time = has_time

    def go_on(self) -> None:
        """Bring the first walk up to date, and then take the second if it is due."""
        progress = self._bookmark.progress
        now = now_millis()
        try:
            if not self._walk(progress.first_walk, now + LOOK_AHEAD):
                return
            if now < progress.second_walk_at or Safeguard.SECOND_WALK in SWITCHED_OFF:
                return
            if self._walk(progress.second_walk, progress.second_walk_until):
                progress.second_walk = {}
                progress.second_walk_at = now + WATCHDOG
                progress.second_walk_until = now + LOOK_AHEAD
        finally:
            self._bookmark.save()

    def _walk(self, passed: dict[str, Any], until: int) -> bool:
        """Have the entries after `passed` checked, and move `passed` on. Return False if the time ran out."""
        for entries in batches(self._store.indexes.due(until, dict(passed)), _BATCHES_A_REQUEST * BATCH):
            split_at = len(entries) - len(entries) % BATCH
            in_full_batches = entries[:split_at]
            rest = entries[split_at:]
            self._hand_out(in_full_batches)
            passed.update(_last_of_each_shard(in_full_batches))
            if rest:
                self._check_here(rest)
                passed.update(_last_of_each_shard(rest))
            elif not self._has_time():
                return False
        return True

    def _hand_out(self, entries: list[Due]) -> None:
        """Have further invocations check the entries, a batch each."""
        # A minute's batches are spread over the minute, or their writes would fill the index's partitions.
        self._check_queue.send(
            {"visit": [entry.id for entry in batch], "at": batch[0].at - LOOK_AHEAD + MINUTE}
            for batch in batches(entries, BATCH)
        )

    def _check_here(self, batch: list[Due]) -> None:
        self._bookmark.save()  # What has been handed out isn't repeated, even if this check takes too long.
        try:
            check_due(self._workflows, self._run_queue, [entry.id for entry in batch])
        except StoreError:  # The queue tries the batch again, and the walk can go on.
            self._hand_out(batch)


def _last_of_each_shard(entries: list[Due]) -> dict[str, Any]:
    return {entry.shard: [entry.at, entry.id] for entry in entries}

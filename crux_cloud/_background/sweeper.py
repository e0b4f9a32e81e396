"""Every minute: start the runs of schedules, have whatever is due checked, renew dead letters, and apply retention.

The sweeper hands out full batches of work through two queues, to further invocations of its own function. A small stack
never has a full batch, and needs neither queue.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from crux_cloud._errors import StoreError
from crux_cloud._schedules import check_due_schedules, follow_the_code
from crux_cloud._services import Queue
from crux_cloud._store import Store
from crux_cloud._util import HOUR, MINUTE, SECOND, now_millis
from crux_cloud._workflows import Workflows

from .bookmark import Bookmark
from .due_checks import check_due
from .due_schedules import walk_schedules
from .due_walks import DueWalks
from .retention import Removal, apply_retention, remove

_TIME_TO_STOP = 10 * SECOND
_TIME_FOR_OWN_REMOVALS = 10 * SECOND
_TIME_TO_RENEW = 15 * SECOND
_BETWEEN_RENEWALS = 6 * HOUR
_AGE_TO_RENEW = 7 * 24 * HOUR


class Sweeper:
    def __init__(
        self,
        workflows: Workflows,
        retention: int,
        *,
        run_queue: Queue,
        check_queue: Queue,
        removal_queue: Queue,
        dead_letters: Sequence[Queue],
    ) -> None:
        self._workflows = workflows
        self._retention = retention
        self._run_queue = run_queue
        self._check_queue = check_queue
        self._removal_queue = removal_queue
        self._dead_letters = dead_letters

    def sweep(self, time_left: Callable[[], int]) -> None:
        """Do each of the minute's duties. A fault in one doesn't stop the others, and is raised at the end."""
        workflows = self._workflows
        store = workflows.bus.store
        store.calibrate()
        bookmark = cache(partial(Bookmark, store))  # Read within a duty, so that a fault fails only that duty.
        is_time_to_renew = now_millis() % _BETWEEN_RENEWALS < MINUTE

        def has_time() -> bool:
            return time_left() > _TIME_TO_STOP

        duties: list[Callable[[], None]] = [partial(store.catalog.note, "workflows", workflows.definitions)]
        duties.append(partial(follow_the_code, workflows, partial(check_due_schedules, workflows)))
        duties.append(partial(walk_schedules, workflows, self._check_queue, has_time))
        duties.append(lambda: DueWalks(workflows, self._run_queue, self._check_queue, bookmark(), has_time).go_on())
        duties.append(lambda: self._renew_dead_letters(bookmark(), has_time, is_due=is_time_to_renew))
        if self._retention:
            duties.append(partial(self._apply_retention, store, has_time))
        errors = []
        for duty in duties:
            try:
                duty()
            except StoreError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def do_batch(self, message: dict[str, Any]) -> None:
        """Do a batch of due checks or of removals that a sweep has handed out."""
        store = self._workflows.bus.store
        store.calibrate()
        if "schedules" in message:
            check_due_schedules(self._workflows, message["schedules"], message.get("early_by", 0))
        elif "visit" in message:
            check_due(self._workflows, self._run_queue, message["visit"])
        elif self._retention:
            removal = Removal(*message["remove"])
            remove(store, removal)
            if not removal.event_name:
                store.retained.arrived(removal.round, removal.after)

    def _renew_dead_letters(self, bookmark: Bookmark, has_time: Callable[[], bool], *, is_due: bool) -> None:
        """Send old dead letters anew. What this sweep has no time for, or fails at, is left to the next."""

        def renew(queue: Queue) -> bool:
            now = now_millis()
            # The cutoff stays put between renewals, or letters that kept crossing it would keep one going for ever.
            renewal_began = now - now % _BETWEEN_RENEWALS
            sent_before = renewal_began - _AGE_TO_RENEW
            return queue.renew(sent_before, lambda: has_time() and now_millis() < now + _TIME_TO_RENEW)

        if is_due or bookmark.progress.is_renewing:
            bookmark.progress.is_renewing = True
            try:
                are_done = [renew(queue) for queue in self._dead_letters]
                bookmark.progress.is_renewing = not all(are_done)
            finally:
                bookmark.save()

    def _apply_retention(self, store: Store, has_time: Callable[[], bool]) -> None:
        """Remove the first batches in this invocation, and hand the later ones out."""
        hand_out_from = now_millis() + _TIME_FOR_OWN_REMOVALS

        def have_removed(removal: Removal) -> None:
            if now_millis() < hand_out_from:
                remove(store, removal)
                return
            if not removal.event_name:
                store.retained.expect(removal.round, removal.after)
            self._removal_queue.send([{"remove": removal}])

        apply_retention(store, self._retention, have_removed, has_time)

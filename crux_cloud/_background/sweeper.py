"""Every minute: have the runs that are due visited, start cron ticks, and apply retention.

The sweeper hands out full batches of work through two queues, to further invocations of its own function. A small stack
never has a full batch, and needs neither queue.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from crux_cloud._errors import StoreError
from crux_cloud._services import Queue, batches
from crux_cloud._store import WATCHDOG, Due, Store, from_stored, stored_as, to_stored
from crux_cloud._util import HOUR, MINUTE, SECOND, SWITCHED_OFF, Safeguard, now_millis
from crux_cloud._workflows import Workflows

from .cron import start_due_tick
from .due_checks import LOOK_AHEAD, check_due
from .retention import Removal, apply_retention, remove

BATCH = 100
_BATCHES_A_REQUEST = 10
_TIME_TO_STOP = 10 * SECOND
_TIME_FOR_OWN_REMOVALS = 10 * SECOND
_TIME_TO_RENEW = 15 * SECOND
_BETWEEN_RENEWALS = 6 * HOUR
_RENEWED_AT = 7 * 24 * HOUR


@dataclass
class SweepPlace:
    """How far the sweeps have read the index of due runs. It is stored, so that each goes on where the last stopped.

    One walk goes ahead of the clock, and meets each entry once. A visit moves the entry on, or its timer's worker does.
    Every quarter of an hour a second walk starts from the beginning, for the entries that have stayed all the same.
    """

    ahead: dict[str, Any] = stored_as("ahead")
    behind: dict[str, Any] = stored_as("behind")
    behind_at: int = stored_as("behind_at")
    """When the second walk next starts."""
    behind_until: int = stored_as("behind_until")
    """Where it ends: where the first walk was a quarter of an hour before."""
    is_renewing: bool = stored_as("renewing", absent=False)
    """Old dead letters may be left that the last sweep didn't get to."""


class _Bookmark:
    """The place as one sweep has read it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = store.locks.get("sweep")
        stored = self._lock.cursor
        self.place = from_stored(SweepPlace, json.loads(stored)) if stored else SweepPlace({}, {}, 0, 0)

    def save(self) -> None:
        cursor = json.dumps(to_stored(self.place))
        if cursor != self._lock.cursor:
            self._lock = self._store.locks.note(self._lock, cursor)


def has_swept_lately(store: Store) -> bool:
    """Even an idle stack stores when its second walk is next due."""
    stored = store.locks.get("sweep").cursor
    return bool(stored) and from_stored(SweepPlace, json.loads(stored)).behind_at > now_millis() - 5 * MINUTE


class Sweeper:
    def __init__(
        self, workflows: Workflows, retention: int, runs: Queue, checks: Queue, removals: Queue, *dead_letters: Queue
    ) -> None:
        self._dead_letters = dead_letters
        self._workflows = workflows
        self._runs = runs
        self._checks = checks
        self._removals = removals
        self._retention = retention

    def sweep(self, time_left: Callable[[], int]) -> None:
        """A duty that fails doesn't keep the others from being done."""
        store, workflows = self._workflows.bus.store, self._workflows
        store.calibrate()
        bookmark = cache(partial(_Bookmark, store))
        is_time_to_renew = now_millis() % _BETWEEN_RENEWALS < MINUTE

        def has_time() -> bool:
            return time_left() > _TIME_TO_STOP

        duties: list[Callable[[], None]] = [
            partial(store.catalog.note, "workflows", workflows.definitions),
            *(
                partial(start_due_tick, store, workflows.definitions[name], each)
                for name, each in workflows.schedules.items()
            ),
            lambda: _Walks(workflows, self._runs, self._checks, bookmark(), has_time).go_on(),
            lambda: self._renew(bookmark(), has_time, is_due=is_time_to_renew),
        ]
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

    def do(self, message: dict[str, Any]) -> None:
        """A batch that a sweep has handed out."""
        store = self._workflows.bus.store
        store.calibrate()
        if "visit" in message:
            check_due(self._workflows, self._runs, message["visit"])
        elif self._retention:
            remove(store, removal := Removal(*message["remove"]))
            if not removal.event_name:
                store.retained.arrived(removal.round, removal.after)

    def _renew(self, bookmark: _Bookmark, has_time: Callable[[], bool], *, is_due: bool) -> None:
        """Send old dead letters anew. What this sweep has no time for, or fails at, is left to the next."""

        def renew(queue: Queue) -> bool:
            now = now_millis()
            # The line stays put between renewals, or letters that kept crossing it would keep one going for ever.
            sent_before = now - now % _BETWEEN_RENEWALS - _RENEWED_AT
            return queue.renew(sent_before, lambda: has_time() and now_millis() < now + _TIME_TO_RENEW)

        if is_due or bookmark.place.is_renewing:
            bookmark.place.is_renewing = True
            try:
                are_done = [renew(queue) for queue in self._dead_letters]
                bookmark.place.is_renewing = not all(are_done)
            finally:
                bookmark.save()

    def _apply_retention(self, store: Store, has_time: Callable[[], bool]) -> None:
        hand_out_from = now_millis() + _TIME_FOR_OWN_REMOVALS

        def have_removed(removal: Removal) -> None:
            if now_millis() < hand_out_from:
                remove(store, removal)
                return
            if not removal.event_name:
                store.retained.expect(removal.round, removal.after)
            self._removals.send([{"remove": removal}])

        apply_retention(store, self._retention, have_removed, has_time)


class _Walks:
    """One sweep's stretch of the two walks."""

    def __init__(
        self, workflows: Workflows, runs: Queue, checks: Queue, bookmark: _Bookmark, has_time: Callable[[], bool]
    ) -> None:
        self._workflows = workflows
        self._store = workflows.bus.store
        self._runs = runs
        self._checks = checks
        self._bookmark = bookmark
        self._has_time = has_time

    def go_on(self) -> None:
        place, now = self._bookmark.place, now_millis()
        try:
            is_up_to_date = self._walk(place.ahead, now + LOOK_AHEAD)
            is_time_to_go_back = now >= place.behind_at and Safeguard.SECOND_WALK not in SWITCHED_OFF
            if is_up_to_date and is_time_to_go_back and self._walk(place.behind, place.behind_until):
                place.behind, place.behind_at, place.behind_until = {}, now + WATCHDOG, now + LOOK_AHEAD
        finally:
            self._bookmark.save()

    def _walk(self, passed: dict[str, Any], until: int) -> bool:
        """Have the entries after `passed` visited, and move it on. False if the time ran out."""
        for entries in batches(self._store.indexes.due(until, dict(passed)), _BATCHES_A_REQUEST * BATCH):
            in_full_batches = len(entries) - len(entries) % BATCH
            self._hand_out(entries[:in_full_batches])
            passed.update(_places_after(entries[:in_full_batches]))
            if rest := entries[in_full_batches:]:
                self._check_here(rest)
                passed.update(_places_after(rest))
            elif not self._has_time():
                return False
        return True

    def _hand_out(self, entries: list[Due]) -> None:
        # A minute's batches are spread over the minute, or their writes would fill the index's partitions.
        self._checks.send(
            {"visit": [entry.id for entry in batch], "at": batch[0].at - LOOK_AHEAD + MINUTE}
            for batch in batches(entries, BATCH)
        )

    def _check_here(self, batch: list[Due]) -> None:
        self._bookmark.save()  # What has been handed out isn't repeated, even if this visit takes too long.
        try:
            check_due(self._workflows, self._runs, [entry.id for entry in batch])
        except StoreError:  # The queue tries it again, and the walk can go on.
            self._hand_out(batch)


def _places_after(entries: list[Due]) -> dict[str, Any]:
    return {entry.shard: [entry.at, entry.id] for entry in entries}

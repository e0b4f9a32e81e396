"""Finding the oldest event in a wait's window that the wait takes."""

from __future__ import annotations

from collections import deque
from functools import cache, partial

from crux_cloud._events import COMMIT_WINDOW, Channel, ExpiredError, Scan, may_reach, scan, wanted, window_end
from crux_cloud._store import EventRecord, StepRecord
from crux_cloud._util import id_bound, new_id, now_millis, time_of
from crux_cloud._workflows.journal import Source
from crux_cloud._workflows.replay import Branch

from .sharing import Sharing
from .sources import WaitSources

READ_AHEAD = 50


class Search:
    """One search, from a cursor up to which every event is ruled out."""

    def __init__(self, branch: Branch, sources: WaitSources, sharing: Sharing, record: StepRecord, cursor: str) -> None:
        self._branch = branch
        self._store = branch.store
        self._sources = sources
        self._sharing = sharing
        self._record = record
        self._cursor = cursor
        self._rejected: set[str] = set()

    def run(self, channels: list[Source], backlog: deque[str]) -> EventRecord | Scan:
        """Return the event, or else the scan from which to arm the wait. `backlog` has what earlier scans found."""
        record, is_out_of_time = self._record, self._branch.lease.time.is_spent
        end = window_end(record.wake_at)
        is_new_and_not_due = not record.is_stored and not record.is_due(now_millis())
        # On a busy name there is always another event to judge, so the search ends with those that it first found.
        last_to_judge = max(new_id(), end) if end and record.is_due(now_millis()) else new_id()
        while True:
            if event := self._first_taken(backlog, end):
                return event
            if self._rejected and is_out_of_time():
                return Scan(self._cursor)
            found = scan(
                self._store,
                [Channel.of(*each) for each in channels],
                self._cursor,
                record.wake_at,
                self._is_passed_over,
                is_out_of_time,
                owed_after=self._branch.lease.run.window_start,
                will_be_checked=is_new_and_not_due,
            )
            if not found.events:
                return found
            if not self._rejected:
                last_to_judge = max(last_to_judge, found.events[-1])
            if found.events[0] > last_to_judge:
                return Scan(self._cursor, seen={})  # That fits no channel, so reconciling wakes the run for the rest.
            backlog.clear()
            backlog.extend(found.events)

    def _is_passed_over(self, event_id: str) -> bool:
        return event_id in self._branch.inbox.events or event_id in self._rejected

    def _first_taken(self, backlog: deque[str], end: str | None) -> EventRecord | None:
        """Judge the backlog's events in order. The one that is taken stays in it."""
        while backlog and (end is None or backlog[0] < end):
            event_id = backlog.popleft()
            if self._is_passed_over(event_id):
                continue
            event = self._read(event_id, backlog)
            if event and not event.is_erased and self._takes(event) and self._link(event):
                backlog.appendleft(event_id)  # An emit may yet end this wait with another, and leave it for the next.
                return event
            self._rejected.add(event_id)
            self._cursor = max(self._cursor, id_bound(time_of(event_id) - COMMIT_WINDOW))
        return None

    def _read(self, event_id: str, backlog: deque[str]) -> EventRecord | None:
        run = self._branch.lease.run
        # It reads as far ahead as it has come, so that a short run doesn't pay for a long backlog.
        ahead = min(len(backlog), self._branch.steps_reached + len(self._rejected), READ_AHEAD)
        event = self._store.events.find(event_id, (backlog[at] for at in range(ahead)), reader=run.lease)
        if event is None and event_id > run.window_start:
            raise ExpiredError(event_id)
        return event

    def _takes(self, event: EventRecord) -> bool:
        run, sharing, events = self._branch.lease.run, self._sharing, self._store.events
        if not may_reach(self._store, event, run):
            return False
        is_an_ancestors = bool(sharing.ancestors_sharing(event.name))
        usual_opening = run.heard_until if is_an_ancestors and run.heard_until else run.window_start
        # A since= can reach further back, to events that other runs may have had too.
        is_in_usual_window = event.id > usual_opening
        is_widened_for_ancestors = sharing.with_ancestors and self._record.after == run.widest_window_start
        if is_widened_for_ancestors and not is_in_usual_window:
            return False
        if sharing.has_lost_a_holder(event):
            return False
        inheritance = self._branch.inbox.inheritance
        if is_in_usual_window and inheritance and inheritance.covers(event, cache(partial(events.payload, event))):
            return False
        if self._sources.has_predicate and not wanted(self._sources.selectors, events.open(event)):
            return False
        return not (is_in_usual_window and sharing.was_handled_by_another(event))

    def _link(self, event: EventRecord) -> bool:
        """Let an erasure by tag find this run. Returns False if one has erased the event before it could."""
        store, run = self._store, self._branch.lease.run
        if not event.is_linked or run.id in event.woke:
            return True
        store.commit(store.links.add(event.id, run.id))
        current = store.events.get(event.id)
        return not (current and current.is_erased)

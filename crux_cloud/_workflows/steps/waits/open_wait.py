"""A wait that hasn't ended: it takes an event, times out, or arms its waiters."""

from __future__ import annotations

import json
from collections import deque
from functools import partial
from typing import cast

from crux_cloud._codec import Match
from crux_cloud._events import COMMIT_WINDOW, Scan
from crux_cloud._store import EventRecord, Role, StepRecord, Waiter, copy_with
from crux_cloud._util import HOUR, SWITCHED_OFF, Safeguard, id_bound, new_id, now_millis, time_of
from crux_cloud._workflows.journal import Source
from crux_cloud._workflows.replay import Begin, Branch, Defer, Pause, Plan, Save, StoreValue, StoreWork

from .search import Search
from .sharing import Sharing
from .sources import WaitSources

_SAFE_FROM_RETENTION = 12 * HOUR


class OpenWait:
    def __init__(self, branch: Branch, sources: WaitSources, channels: list[Source], sharing: Sharing) -> None:
        self._branch = branch
        self._store = branch.store
        self._sources = sources
        self._channels = channels
        self._sharing = sharing
        self._as_stored = StepRecord.write_sources(channels)

    def advance(self, record: StepRecord) -> Plan[StepRecord]:
        """Search for the wait's event, and return the stored record if it has ended. Otherwise suspend the branch."""
        is_armed_as_asked = record.sources == self._as_stored
        # Judged before the search, which is then certain to find an event that was in time.
        is_past_deadline = record.is_due(now_millis())
        if is_armed_as_asked and not is_past_deadline and record.position not in self._branch.lease.wakeups:
            yield Pause(record, until_woken=True)
        yield Begin()
        if self._sharing.with_ancestors:
            yield StoreWork(self._sharing.note_awaited_on_ancestors)

        cursor = self._cursor(record, is_armed_as_asked=is_armed_as_asked)
        if is_past_deadline and Safeguard.SCAN_BEFORE_TIMEOUT in SWITCHED_OFF:
            found: EventRecord | Scan = Scan(cursor, seen={})
        else:
            search = Search(self._branch, self._sources, self._sharing, record, cursor)
            found = yield StoreWork(partial(search.run, self._channels, self._backlog(record)))

        if isinstance(found, EventRecord):
            ended = yield from self._received(record.revised(sources=self._as_stored), found)
        elif is_past_deadline and found.is_complete:
            finished_at = max(now_millis(), record.wake_at or 0)  # The clock may have been set back since.
            ended = record.revised(sources=self._as_stored, status="completed", finished_at=finished_at)
        else:
            yield self._arm(record, found)
            yield Pause(record, until_woken=True)
        return (yield from self._save_end(record, ended))

    def _cursor(self, record: StepRecord, *, is_armed_as_asked: bool) -> str:
        """Return the stamp up to which every event is ruled out."""
        # Everything that had committed by an earlier wait's end has been received, and needn't be read again.
        waited_until = self._branch.inbox.waited_until.get((self._as_stored, record.after), 0)
        own_cursor = record.cursor if is_armed_as_asked else ""
        return max(record.after, id_bound(waited_until - COMMIT_WINDOW), own_cursor)

    def _backlog(self, record: StepRecord) -> deque[str]:
        """Return the events that earlier scans have left. A predicate's rejections apply to its own wait alone."""
        if self._sources.has_predicate:
            return deque()
        return self._branch.inbox.backlogs.setdefault((self._as_stored, record.after), deque())

    def _received(self, record: StepRecord, event: EventRecord) -> Plan[StepRecord]:
        ended = record.ended_by(event, now_millis())
        if time_of(event.id) >= max(self._branch.lease.run.created_at, now_millis() - _SAFE_FROM_RETENTION):
            return ended
        # Retention may not know in time that the run needs an older event, so that is copied.
        payload = yield StoreWork(partial(self._store.values.read, event.payload))
        copy = yield StoreValue(payload)
        return copy_with(ended, result=copy)

    def _save_end(self, record: StepRecord, ended: StepRecord) -> Plan[StepRecord]:
        disarm = [self._store.channels.disarm(waiter) for waiter in record.waiters()]
        if not (ended.event_name and self._sharing.ancestors_sharing(ended.event_name)):
            return cast(StepRecord, (yield Save(ended, disarm)))
        stored: StepRecord | None = yield StoreWork(partial(self._sharing.save_for_ancestors, ended, disarm))
        if stored is None:  # The run goes round again, to stop or to find that an ancestor has ended.
            self._come_back_to(record)
            yield Pause(record, until_woken=True)
        return stored or record

    def _arm(self, old: StepRecord, found: Scan) -> Defer:
        """Make the command that stores the wait with its waiters, and removes those of other sources."""
        record = old.revised(status="waiting", sources=self._as_stored, cursor=found.cursor)
        armed = new_id()
        waiters = {}
        for name, match in self._channels:
            channel = match.channel(name)
            waiters[channel] = Waiter(
                channel=channel,
                run=record.run,
                position=record.position,
                name=name,
                shape=json.dumps(match.paths),
                revision=record.revision,
                cursor=found.cursor,
                seen=(found.seen or {}).get(channel, ""),
                armed=armed,
                deadline=record.wake_at,
                role=self._role(record, name, match),
                edition=record.edition,
                tenant=self._branch.lease.run.tenant,
            )
        if found.is_complete:
            self._branch.lease.wakeups.handled(record.position)
        else:  # The scan ran out of time, and goes on in the next invocation.
            self._come_back_to(record)
        channels = self._store.channels
        outdated = [channels.disarm(waiter) for waiter in old.waiters() if waiter.channel not in waiters]
        return Defer(record, [*map(channels.arm, waiters.values()), *outdated])

    def _come_back_to(self, record: StepRecord) -> None:
        self._branch.lease.wakeups.add(record.position)
        self._branch.replay.has_work_left = True

    def _role(self, record: StepRecord, name: str, match: Match) -> str:
        """Say whether an emit can tell by itself that an event of this channel ends the wait."""
        on_channel = (each for each in self._sources.selectors if (each.pattern.text, each.match) == (name, match))
        needs_predicate = all(each.predicate for each in on_channel)
        if record.method == "cancel_on" or needs_predicate or self._sharing.ancestors_sharing(name):
            return Role.UNDECIDED
        # An emit can't tell where the wait's end comes among those of other tasks, and writes only to a first edition.
        can_deliver = len(self._channels) == 1 and not self._branch.is_ordered and not record.edition
        may_refuse_it = bool(self._branch.lease.run.confinement)
        return Role.ONLY if can_deliver and not may_refuse_it else Role.ONE_OF_SEVERAL

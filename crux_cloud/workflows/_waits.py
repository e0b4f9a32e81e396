"""`step.wait_for_event`: take the oldest event in the window, time out, or arm a waiter."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, cast

from crux_cloud.events._bus import Bus
from crux_cloud.events._looking import Sighting, look, window_end
from crux_cloud.events._shapes import SETTLING
from crux_cloud.events._sources import Source, as_seen_by, wanted
from crux_cloud.store import EventRecord, StepRecord, Waiter
from crux_cloud.values import _clock
from crux_cloud.values._errors import ConfigError, SignalError
from crux_cloud.values._matching import Match
from crux_cloud.values._records import Event
from crux_cloud.values._safeguards import SWITCHED_OFF, Safeguard

from ._branch import Branch, is_due, revised
from ._turn import Arming

MAX_SOURCES = 20
_READ_AHEAD = 50


def window_start(branch: Branch, since: object) -> str:
    """The id after which the wait's window opens."""
    run = branch.turn.run
    if since is None:
        return run.event or run.id
    if isinstance(since, Event):
        return since.id
    whole_millisecond = _clock.bound(_clock.from_datetime(since, "since, unless it is an Event,"))
    if since is branch.turn.started_at:  # It comes before every moment, even one of the same millisecond.
        return whole_millisecond
    # In UTC, because a time in the hour that daylight saving repeats equals none in another zone.
    return branch.turn.moments.get(cast(datetime, since).astimezone(UTC), whole_millisecond)


class Waiting:
    """One wait, in one pass."""

    def __init__(self, branch: Branch, bus: Bus, sources: object, match: object, *, counted: bool = True) -> None:
        self.branch = branch
        self.store = branch.store
        self.counted = counted
        self._bus = bus
        self._match = match
        self._unnarrowed = bus.wait_sources(sources)
        self.judged = any(source.predicate for source in self._unnarrowed)
        if len(self._unnarrowed) > MAX_SOURCES:
            raise ConfigError(f"A wait takes {MAX_SOURCES} sources at most, not {len(self._unnarrowed)}.")

    @cached_property
    def sources(self) -> list[Source]:
        """Worked out only for a wait that is still open: a replay may pass thousands that aren't."""
        return [self._bus.narrowed(source, self._match) for source in self._unnarrowed]

    @cached_property
    def channels(self) -> list[tuple[str, Match]]:
        return list(dict.fromkeys((source.pattern.text, source.match) for source in self.sources))

    def outcome(self, record: StepRecord) -> Event[Any] | None:
        try:
            while not record.finished:
                record = self._advance(record)
            if not self.judged:
                reached = _clock.time_of(record.event) if record.event else record.wake_at or 0
                self.branch.reached[record.sources, record.after] = reached
            if record.event is None:
                return None
            self.branch.had[record.event] = None
            _clock.observe(record.event)  # What the run does next comes after it, even if this clock is behind.
            return as_seen_by(self._unnarrowed, self.store.events.open(self._event_of(record)))
        except (SignalError, ConfigError) as error:
            self.branch.abort_for(error, record.name)

    def _advance(self, record: StepRecord) -> StepRecord:
        branch = self.branch
        sources = StepRecord.write_sources(self.channels)
        unchanged = record.sources == sources
        # Judged before the look, which is then certain to find an event that was in time.
        timed_out = is_due(record)
        if unchanged and not timed_out and record.position not in branch.turn.touched:
            branch.park(record, watched=True)
        branch.begin()
        # Everything that had settled by an earlier wait's outcome has been received, and needn't be read again.
        settled = branch.reached.get((sources, record.after), 0) - SETTLING
        cursor = max(record.after, _clock.bound(settled), record.cursor if unchanged else "")
        skips_look = timed_out and Safeguard.SCAN_BEFORE_TIMEOUT in SWITCHED_OFF
        found = Sighting(cursor, seen={}) if skips_look else self._oldest(record, (sources, record.after), cursor)
        disarm = map(self.store.channels.disarm, record.waiters())
        if isinstance(found, EventRecord):
            ended = record.ended_by(found, _clock.now())
            if found.id < _clock.bound(branch.turn.run.created_at):
                # Retention keeps what came since the run's creation, so an older event is copied.
                ended = replace(ended, result=branch.keep(self.store.values.read(found.payload)))
            return branch.save(ended, *disarm, sources=sources, result=ended.result)
        if timed_out and found.seen is not None:
            return branch.save(record, *disarm, sources=sources, status="completed")
        self._arm(record, revised(record, status="waiting", sources=sources, cursor=found.cursor), found)
        branch.park(record, watched=True)

    def _oldest(self, record: StepRecord, key: tuple[str, str], cursor: str) -> EventRecord | Sighting:
        branch, events = self.branch, self.store.events
        end = window_end(record.wake_at)
        # What one look finds serves the next waits too. A predicate's rejections hold for its own wait alone.
        backlog = deque[str]() if self.judged else branch.backlogs.setdefault(key, deque())
        rejected: set[str] = set()

        def passed_over(event_id: str) -> bool:
            return event_id in branch.had or event_id in rejected

        while True:
            while backlog and (end is None or backlog[0] < end):
                event_id = backlog.popleft()
                if passed_over(event_id):
                    continue
                event = events.find(event_id, (backlog[at] for at in range(min(len(backlog), _READ_AHEAD))))
                if event and (not self.judged or wanted(self.sources, events.open(event))):
                    return event
                rejected.add(event_id)
                cursor = max(cursor, _clock.bound(_clock.time_of(event_id) - SETTLING))
            if rejected and branch.turn.short_of_time():
                return Sighting(cursor)
            sighting = look(self.store, self.channels, cursor, record.wake_at, passed_over, branch.turn.short_of_time)
            if not sighting.events:
                return sighting
            backlog.clear()
            backlog.extend(sighting.events)

    def _arm(self, old: StepRecord, record: StepRecord, sighting: Sighting) -> None:
        turn, channels = self.branch.turn, self.store.channels
        armed = _clock.new_id()
        waiters = {}
        for name, match in self.channels:
            channel = match.channel(name)
            waiters[channel] = Waiter(
                channel,
                record.run,
                record.position,
                name=name,
                shape=json.dumps(match.paths),
                revision=record.revision,
                cursor=sighting.cursor,
                seen=(sighting.seen or {}).get(channel, ""),
                armed=armed,
                deadline=record.wake_at,
                role=self._role(name, match),
            )
        outdated = [channels.disarm(waiter) for waiter in old.waiters() if waiter.channel not in waiters]
        writes = [*map(channels.arm, waiters.values()), *outdated]
        turn.current.arming.append(Arming(record, self.store.steps.save(record), writes))
        if sighting.seen is None:  # The look ran out of time, and goes on in the next invocation.
            turn.touched.add(record.position)
            turn.current.unfinished = True
        else:
            turn.touched.discard(record.position)

    def _role(self, name: str, match: Match) -> str:
        on_channel = (source for source in self.sources if (source.pattern.text, source.match) == (name, match))
        if not self.counted or all(source.predicate for source in on_channel):
            return "candidate"
        return "only" if len(self.channels) == 1 else "several"

    def _event_of(self, record: StepRecord) -> EventRecord:
        if record.result is not None:
            return record.inline_event()
        return self.store.events.require(record.event or "", self._next_large_events(record))

    def _next_large_events(self, record: StepRecord) -> Iterator[str]:
        for later in self.branch.turn.journal.following(record.position, _READ_AHEAD):
            if later.event and later.result is None:
                yield later.event


def new_wait(record: StepRecord, after: str, timeout: int | None) -> StepRecord:
    """The window is fixed when the wait is first reached."""
    if record.revision:
        return record
    return replace(record, after=after, wake_at=None if timeout is None else record.started_at + timeout)

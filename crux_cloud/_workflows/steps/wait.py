"""`step.wait_for_event`: take the oldest event in the window, time out, or arm a waiter."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from itertools import product
from typing import Any, cast

from crux_cloud._codec import Match
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._events import (
    COMMIT_WINDOW,
    Channel,
    Consumers,
    ExpiredError,
    Scan,
    Selector,
    as_seen_by,
    scan,
    wanted,
    window_end,
)
from crux_cloud._store import EventRecord, RefusedError, Role, RunRecord, StepRecord, Waiter, Write
from crux_cloud._types import Event
from crux_cloud._util import (
    HOUR,
    SWITCHED_OFF,
    Safeguard,
    from_datetime,
    id_bound,
    new_id,
    now_millis,
    observe_id,
    time_of,
)
from crux_cloud._workflows.journal import Ambiguous, CallDigests, save_step
from crux_cloud._workflows.keys import lenders_of, newly_awaited, shared_with_trigger, was_handled_by_another
from crux_cloud._workflows.replay import Begin, Branch, Defer, Pause, Plan, Replay, Save, StoreValue, StoreWork
from crux_cloud._workflows.unwinding import LeaseLost

MAX_SOURCES = 20
_READ_AHEAD = 50
_SAFE_FROM_RETENTION = 12 * HOUR
_AMBIGUOUS = (
    "The wait {second!r} is for the same events as the wait {first!r}, with a step between them, so an event from "
    "before that step might or might not count. Give both one name, to take every event in order; or give "
    "{second!r} since=, to say from when; or ask with step.question. Then retry the run."
)


def window_start(replay: Replay, since: object) -> str:
    """The id after which a wait's window opens, by its `since=`."""
    if isinstance(since, Event):
        return since.id
    if waking := replay.place_of_waking(since):
        return waking
    whole_millisecond = id_bound(from_datetime(since, "since, unless it is an Event,"))
    if since is replay.started_at:  # It comes before every moment, even one of the same millisecond.
        return whole_millisecond
    try:
        # In UTC, because a time in the hour that daylight saving repeats equals none in another zone.
        return replay.moments.get(cast(datetime, since).astimezone(UTC), whole_millisecond)
    except OverflowError:  # It falls outside UTC's years 1 to 9999, so it is none of the run's moments.
        return whole_millisecond


class EventWait:
    """One wait, in one replay. The wait of a `cancel_on` is the same, under another `method`."""

    def __init__(
        self, branch: Branch, consumers: Consumers, sources: object, match: object, method: str = "wait_for_event"
    ) -> None:
        self._branch = branch
        self._store = branch.store
        self._consumers = consumers
        self._match = match
        self._method = method
        self._live_lenders: dict[str, RunRecord] = {}
        self._unnarrowed = consumers.wait_selectors(sources)
        self._has_predicate = any(selector.predicate for selector in self._unnarrowed)
        if len(self._unnarrowed) > MAX_SOURCES:
            raise ConfigError(f"A wait takes {MAX_SOURCES} sources at most, not {len(self._unnarrowed)}.")

    @cached_property
    def _selectors(self) -> list[Selector]:
        """Worked out only for a wait that is still open: a replay may pass thousands that aren't."""
        return [self._consumers.narrowed(selector, self._match) for selector in self._unnarrowed]

    @cached_property
    def _channels(self) -> list[tuple[str, Match]]:
        return list(dict.fromkeys((selector.pattern.text, selector.match) for selector in self._selectors))

    def _shared_with_trigger(self, channels: list[tuple[str, Match]]) -> list[Channel]:
        run = self._branch.lease.run
        may_share = self._method == "wait_for_event" and run.key_lock
        return shared_with_trigger(self._consumers, run.workflow, channels) if may_share else []

    @cached_property
    def _shared_with_lenders(self) -> dict[str, list[Channel]]:
        """By the id of each ancestor for whose own this wait counts."""
        lenders = lenders_of(self._branch.lease.run) if self._method == "wait_for_event" else []
        shared = ((each.run, shared_with_trigger(self._consumers, each.workflow, self._channels)) for each in lenders)
        return {run_id: channels for run_id, channels in shared if channels}

    def _lenders_sharing(self, name: str) -> list[str]:
        return [id_ for id_, shared in self._shared_with_lenders.items() if any(each.name == name for each in shared)]

    def plan(self, name: str, since: object, timeout: int | None) -> Plan[Event[Any] | None]:
        branch = self._branch
        asked_for = None if since is None else window_start(branch.replay, since)
        record = branch.reach(name, self._method)
        if self._method == "wait_for_event":
            record = self._held_against_its_sources(name, record)
        channels = record.read_sources() if record.finished else self._channels
        by_default = branch.inbox.note_wait(
            branch.lease.run, name, channels, branch.steps_reached, has_predicate=self._has_predicate
        )
        if not record.is_stored:  # The window is fixed when the wait is first reached.
            if by_default == branch.lease.run.window_start and self._shared_with_lenders:
                by_default = branch.lease.run.widest_window_start
            after = asked_for or by_default
            if isinstance(after, Ambiguous):
                branch.abort("ambiguous_wait", _AMBIGUOUS.format(first=after.earlier_wait, second=name), record.name)
            deadline = None if timeout is None else record.started_at + timeout
            record = replace(record, after=after, wake_at=deadline, has_predicate=self._has_predicate)
        try:
            if not (record.finished and branch.lease.run.awaited):  # Releases up to 0.2 noted none.
                yield from self._note_awaited(channels)
            while not record.finished:
                record = yield from self._advance(record)
            branch.inbox.receive(branch.lease.run, record, has_predicate=self._has_predicate)
            branch.inbox.note_end(record, channels)
            if record.event is None:
                had_to_wait = record.wake_at is not None and record.wake_at > record.started_at
                branch.woke(id_bound(record.wake_at or 0) if had_to_wait else "")
                return None
            branch.woke(record.event)
            observe_id(record.event)  # What the run does next comes after it, even if this clock is behind.
            return as_seen_by(self._unnarrowed, (yield StoreWork(partial(self._event_of, record))))
        except (SignalError, ConfigError) as error:
            branch.abort_for(error, record.name)

    def _held_against_its_sources(self, name: str, record: StepRecord) -> StepRecord:
        """Fail the run if the record is of a wait for other events. One that is still open takes these sources."""
        sources = ascii([(selector.pattern.text, selector.match.conditions) for selector in self._unnarrowed])
        given = CallDigests.of(sources=sources, match=self._match)
        has_changed = record.given not in (None, given.write())
        was_only_adjusted = has_changed and (not record.finished or self._overlaps(record))
        self._branch.check_what_was_given(name, replace(record, given=None) if was_only_adjusted else record, given)
        return record if record.finished else replace(record, given=given.write())

    def _overlaps(self, record: StepRecord) -> bool:
        """Whether it still listens to what ended the record, if with a wider or a narrower match."""
        then = [
            (name, set(match.conditions)) for name, match in record.read_sources() if record.event_name in (None, name)
        ]
        now = [(name, set(match.conditions)) for name, match in self._channels]
        return not then or any(a == b and (old <= new or new <= old) for (a, old), (b, new) in product(then, now))

    def _note_awaited(self, channels: list[tuple[str, Match]]) -> Plan[None]:
        """Before the wait can take an event, so that whoever ends the run knows that it may have."""
        lease = self._branch.lease
        new = newly_awaited(lease.run, self._shared_with_trigger(channels))
        if new and not self._branch.only_checking:
            if not (yield StoreWork(partial(self._store.commit_if, self._store.runs.note_awaited(lease.run, new)))):
                raise LeaseLost
            lease.run = replace(lease.run, awaited=lease.run.awaited | new)

    def _note_awaited_on_lenders(self) -> None:
        """The same on their items. It also finds which of them are live."""
        runs, self._live_lenders = self._store.runs, {}
        for holder in filter(None, map(runs.get, self._shared_with_lenders)):
            new = newly_awaited(holder, self._shared_with_lenders[holder.id])
            if holder.live and (not new or self._store.commit_if(runs.note_awaited_below(holder.id, new))):
                self._live_lenders[holder.id] = holder

    def _advance(self, record: StepRecord) -> Plan[StepRecord]:
        """Returns the record once it has ended. Otherwise the branch is suspended."""
        branch = self._branch
        sources = StepRecord.write_sources(self._channels)
        is_armed_as_asked = record.sources == sources
        # Judged before the scan, which is then certain to find an event that was in time.
        is_past_deadline = record.is_due(now_millis())
        if is_armed_as_asked and not is_past_deadline and not branch.lease.is_woken(record.position):
            yield Pause(record, until_woken=True)
        yield Begin()
        if self._shared_with_lenders:
            yield StoreWork(self._note_awaited_on_lenders)
        # Everything that had committed by an earlier wait's end has been received, and needn't be read again.
        all_received_until = branch.inbox.waited_until.get((sources, record.after), 0) - COMMIT_WINDOW
        cursor = max(record.after, id_bound(all_received_until), record.cursor if is_armed_as_asked else "")
        if is_past_deadline and Safeguard.SCAN_BEFORE_TIMEOUT in SWITCHED_OFF:
            found: EventRecord | Scan = Scan(cursor, seen={})
        else:
            found = yield StoreWork(partial(self._oldest, record, sources, cursor))

        if isinstance(found, EventRecord):
            ended = yield from self._received(record.revised(sources=sources), found)
        elif is_past_deadline and found.is_complete:
            finished_at = max(now_millis(), record.wake_at or 0)  # The clock may have been set back since.
            ended = record.revised(sources=sources, status="completed", finished_at=finished_at)
        else:
            yield self._arm(record, record.revised(status="waiting", sources=sources, cursor=found.cursor), found)
            yield Pause(record, until_woken=True)
        disarm = [*map(self._store.channels.disarm, record.waiters())]
        if not (ended.event_name and self._lenders_sharing(ended.event_name)):
            return cast(StepRecord, (yield Save(ended, disarm)))
        stored: StepRecord | None = yield StoreWork(partial(self._save_for_lenders, ended, disarm))
        if stored is None:  # The run goes round again, to stop or to find that a lender has ended.
            branch.lease.mark_woken(record.position)
            branch.replay.has_work_left = True
            yield Pause(record, until_woken=True)
        return stored or record

    def _save_for_lenders(self, ended: StepRecord, along: list[Write]) -> StepRecord | None:
        """As `Save`. It is refused once a hand-over, or a parent that cancels this run, may have read the journal."""
        store, ended = self._store, self._branch.in_order(ended)
        save, guards = (
            save_step(store, ended),
            map(store.runs.still_live, self._lenders_sharing(ended.event_name or "")),
        )
        try:
            store.commit(save, store.runs.not_stopping(ended.run), *guards, *along)
        except RefusedError as refusal:
            stored = self._branch.adopt(ended, refusal.found(save, StepRecord)) if save in refusal.failed else None
            if stored is None or stored.result != ended.result:
                store.values.discard(ended.result)
            return stored
        return self._branch.adopt(ended, ended)

    def _received(self, record: StepRecord, event: EventRecord) -> Plan[StepRecord]:
        ended = record.ended_by(event, now_millis())
        if time_of(event.id) >= max(self._branch.lease.run.created_at, now_millis() - _SAFE_FROM_RETENTION):
            return ended
        # Retention may not know in time that the run needs an older event, so that is copied.
        payload = yield StoreWork(partial(self._store.values.read, event.payload))
        return replace(ended, result=(yield StoreValue(payload)))

    def _oldest(self, record: StepRecord, sources: str, cursor: str) -> EventRecord | Scan:
        branch, events, run = self._branch, self._store.events, self._branch.lease.run
        end, is_short_of_time = window_end(record.wake_at), branch.lease.is_short_of_time
        # What one scan finds serves the next waits too. A predicate's rejections hold for its own wait alone.
        backlog = (
            deque[str]() if self._has_predicate else branch.inbox.backlogs.setdefault((sources, record.after), deque())
        )
        rejected: set[str] = set()
        is_new_and_not_due = not record.is_stored and not record.is_due(now_millis())
        # On a busy name there is always another event to judge, so the scan ends with those that it first found.
        last_to_judge = max(new_id(), end) if end and record.is_due(now_millis()) else new_id()

        def passed_over(event_id: str) -> bool:
            return event_id in branch.inbox.events or event_id in rejected

        while True:
            while backlog and (end is None or backlog[0] < end):
                event_id = backlog.popleft()
                if passed_over(event_id):
                    continue
                # As far ahead as it has come, so that a short run doesn't pay for a long backlog.
                ahead = min(len(backlog), branch.steps_reached + len(rejected), _READ_AHEAD)
                upcoming = (backlog[at] for at in range(ahead))
                event = events.find(event_id, upcoming, reader=run.lease)
                if event is None and event_id > run.window_start:
                    raise ExpiredError(event_id)
                if event and not event.is_erased and self._takes(event, record.after) and self._link(event):
                    backlog.appendleft(
                        event_id
                    )  # An emit may yet end this wait with another, and leave it for the next.
                    return event
                rejected.add(event_id)
                cursor = max(cursor, id_bound(time_of(event_id) - COMMIT_WINDOW))
            if rejected and is_short_of_time():
                return Scan(cursor)
            found = scan(
                self._store,
                [Channel.of(*each) for each in self._channels],
                cursor,
                record.wake_at,
                passed_over,
                is_short_of_time,
                owed_after=run.window_start,
                will_be_checked=is_new_and_not_due,
            )
            if not found.events:
                return found
            if not rejected:
                last_to_judge = max(last_to_judge, found.events[-1])
            if found.events[0] > last_to_judge:
                return Scan(cursor, seen={})  # That fits no channel, so reconciling will wake the run for the rest.
            backlog.clear()
            backlog.extend(found.events)

    def _link(self, event: EventRecord) -> bool:
        """Let an erasure by tag find this run. Returns False if one has erased the event before it could."""
        store, run = self._store, self._branch.lease.run
        if not event.is_linked or run.id in event.woke:
            return True
        store.commit(store.links.add(event.id, run.id))
        current = store.events.get(event.id)
        return not (current and current.is_erased)

    def _takes(self, event: EventRecord, after: str) -> bool:
        events, inheritance, run = self._store.events, self._branch.inbox.inheritance, self._branch.lease.run
        lenders = self._lenders_sharing(event.name)
        opening = run.heard_until if lenders and run.heard_until else run.window_start
        was_in_their_windows = event.id > opening  # A since= can reach further back.
        if self._shared_with_lenders and after == run.widest_window_start and not was_in_their_windows:
            return False
        if any(lender not in self._live_lenders for lender in lenders):  # The event is for the key's next run.
            return False
        if inheritance and was_in_their_windows and inheritance.covers(event, cache(partial(events.payload, event))):
            return False
        if self._has_predicate and not wanted(self._selectors, events.open(event)):
            return False
        is_shared = was_in_their_windows and any(
            channel.name == event.name for channel in self._shared_with_trigger(self._channels)
        )
        holders = [self._live_lenders[lender] for lender in lenders if was_in_their_windows] + [run] * is_shared
        return not any(was_handled_by_another(self._store, event, holder) for holder in holders)

    def _arm(self, old: StepRecord, record: StepRecord, found: Scan) -> Defer:
        lease, channels = self._branch.lease, self._store.channels
        armed = new_id()
        waiters = {}
        for name, match in self._channels:
            channel = match.channel(name)
            waiters[channel] = Waiter(
                channel,
                record.run,
                record.position,
                name=name,
                shape=json.dumps(match.paths),
                revision=record.revision,
                cursor=found.cursor,
                seen=(found.seen or {}).get(channel, ""),
                armed=armed,
                deadline=record.wake_at,
                role=self._role(name, match),
            )
        outdated = [channels.disarm(waiter) for waiter in old.waiters() if waiter.channel not in waiters]
        if found.is_complete:
            lease.handled(record.position)
        else:  # The scan ran out of time, and goes on in the next invocation.
            lease.mark_woken(record.position)
            self._branch.replay.has_work_left = True
        return Defer(record, [*map(channels.arm, waiters.values()), *outdated])

    def _role(self, name: str, match: Match) -> str:
        on_channel = (each for each in self._selectors if (each.pattern.text, each.match) == (name, match))
        if self._method == "cancel_on" or self._lenders_sharing(name) or all(each.predicate for each in on_channel):
            return Role.UNDECIDED
        # An emit can't tell where the wait's end comes among those of other tasks.
        return Role.ONLY if len(self._channels) == 1 and not self._branch.is_ordered else Role.ONE_OF_SEVERAL

    def _event_of(self, record: StepRecord) -> Event[Any]:
        events = self._store.events
        if record.result is not None:
            return events.open(record.inline_event())
        event = events.require(record.event or "", self._next_large_events(record))
        if event.is_erased:  # The run took it just as the erasure went by.
            raise SignalError(f"Event {event.id}, which it had received, has been erased.", code="erased")
        return events.open(event)

    def _next_large_events(self, record: StepRecord) -> Iterator[str]:
        for later in self._branch.lease.journal.following(record.position, _READ_AHEAD):
            if later.event and later.result is None:
                yield later.event

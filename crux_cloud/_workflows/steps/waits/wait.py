"""The plan of a wait: check it against its record, go on with it if it is open, and give its result."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from crux_cloud._codec import read_stored_json
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._events import as_seen_by
from crux_cloud._store import StepRecord, copy_with
from crux_cloud._types import Event
from crux_cloud._util import id_bound, observe_id, time_of, to_datetime
from crux_cloud._workflows.journal import Ambiguous, EndedWait, Source, WaitSummary
from crux_cloud._workflows.replay import Branch, Plan, StoreWork, check_digests, precedent_of, reach

from .open_wait import OpenWait
from .search import READ_AHEAD
from .sharing import Sharing
from .sources import WaitSources

_AMBIGUOUS = (
    "The wait {second!r} is for the same events as the wait {first!r}, with a step between them, so an event from "
    "before that step might or might not count. Give both one name, to take every event in order; or give "
    "{second!r} since=, to say from when; or ask with step.question. Then retry the run."
)


def plan_wait(
    branch: Branch,
    name: str,
    sources: WaitSources,
    since: object = None,
    timeout: int | None = None,
    method: str = "wait_for_event",
) -> Plan[Event[Any] | None]:
    """Give the oldest event in the window, or None at the timeout. The wait of a `cancel_on` has another `method`."""
    asked_for = None if since is None else branch.replay.moments.stamp_of(since)
    record = reach(branch, name, method)
    ended = None
    if record.finished:
        ended = _pass_ended_wait(branch, name, sources, record)
        run = branch.lease.run
        if run.key_lock and not run.awaited:  # Releases up to 0.2 noted no awaited channels.
            yield from Sharing(branch, sources.consumers, method, ended.sources).note_awaited()
    else:
        record = yield from _go_on(branch, name, sources, record, asked_for, timeout)
    branch.inbox.receive(branch.lease.run, record, has_predicate=sources.has_predicate)

    if record.event is None:
        if record.wake_at is not None and record.wake_at > record.started_at:  # It had to wait.
            branch.woke(id_bound(record.wake_at))
        return None
    branch.woke(record.event)
    observe_id(record.event)  # What the run does next comes after it, even if this clock is behind.
    try:
        if ended and ended.emitted_at:
            event = Event(
                record.event, record.event_name or "", read_stored_json(record.result or "null"), ended.emitted_at
            )
        else:
            event = yield StoreWork(partial(_read_event, branch, record))
        return as_seen_by(sources.unnarrowed, event)
    except (SignalError, ConfigError) as error:
        branch.abort_for(error, record.name)


def _pass_ended_wait(branch: Branch, name: str, sources: WaitSources, record: StepRecord) -> EndedWait:
    """Fail the run if the record is of a wait for other events, and note the wait for those after it."""
    known = branch.lease.journal.ended_waits
    call = sources.as_bytes(name, branch.steps_reached)
    ended = known.get(record.position)
    if not (ended and ended.call == call and ended.record is record):
        ended = _work_out_ended_wait(branch, name, sources, record, call)
        if call:
            known[record.position] = ended
    if record.method == "wait_for_event":
        check_digests(branch, name, ended.as_checked, ended.digests)
    branch.inbox.earlier_waits.note(ended.summary, ended.sources)
    return ended


def _work_out_ended_wait(
    branch: Branch, name: str, sources: WaitSources, record: StepRecord, call: bytes | None
) -> EndedWait:
    digests = sources.digests()
    has_changed = record.given not in (None, digests.write())
    was_only_adjusted = has_changed and sources.overlap(record)
    has_payload = record.result is not None and not branch.store.values.in_s3(record.result)
    return EndedWait(
        record=record,
        call=call,
        digests=digests,
        as_checked=copy_with(record, given=None) if was_only_adjusted else record,
        sources=record.read_sources(),
        summary=WaitSummary.of(name, branch.steps_reached, has_predicate=sources.has_predicate).ended_as(record),
        emitted_at=to_datetime(time_of(record.event)) if record.event and has_payload else None,
    )


def _go_on(
    branch: Branch, name: str, sources: WaitSources, record: StepRecord, asked_for: str | None, timeout: int | None
) -> Plan[StepRecord]:
    """Take an open wait to its end, or else suspend the branch. The wait takes the present code's sources."""
    run, earlier_waits = branch.lease.run, branch.inbox.earlier_waits
    if record.method == "wait_for_event":
        digests = sources.digests()
        record = copy_with(record, given=digests.write())
        check_digests(branch, name, record, digests)
    channels = sources.channels()
    sharing = Sharing(branch, sources.consumers, record.method, channels)
    summary = WaitSummary.of(name, branch.steps_reached, has_predicate=sources.has_predicate)
    by_default = earlier_waits.default_window(run, summary, channels)
    earlier_waits.note(summary, channels)

    if not record.is_stored:  # The window is fixed when the wait is first reached.
        if by_default == run.window_start and sharing.with_ancestors:
            by_default = run.widest_window_start
        after = asked_for or by_default
        if isinstance(after, Ambiguous):
            branch.abort("ambiguous_wait", _AMBIGUOUS.format(first=after.earlier_wait, second=name), record.name)
        deadline = None if timeout is None else record.started_at + timeout
        if earlier := _wait_to_repeat(branch, record, channels):
            after = min(after, earlier.after or after)
            deadline = earlier.wake_at if _has_timed_out(earlier) and timeout is not None else deadline
        record = copy_with(record, after=after, wake_at=deadline, has_predicate=sources.has_predicate)

    try:
        yield from sharing.note_awaited()
        wait = OpenWait(branch, sources, channels, sharing)
        while not record.finished:
            record = yield from wait.advance(record)
    except (SignalError, ConfigError) as error:
        branch.abort_for(error, record.name)
    earlier_waits.note_end(record, channels)
    return record


def _wait_to_repeat(branch: Branch, record: StepRecord, channels: list[Source]) -> StepRecord | None:
    """Return the wait as it was before it was taken back, if it is to end in the same way again.

    One that had timed out waits anew, unless it would then take the event of a later wait.
    """
    earlier, precedents = precedent_of(branch, record), branch.lease.journal.precedents
    if precedents is None or earlier is None:
        return None
    if earlier.sources not in (None, StepRecord.write_sources(channels)):  # A cancelled one has none.
        return None
    names = [name for name, *_ in channels]
    return earlier if not _has_timed_out(earlier) or precedents.had_an_event_after(earlier, names) else None


def _has_timed_out(wait: StepRecord) -> bool:
    return wait.status == "completed" and not wait.event


def _read_event(branch: Branch, record: StepRecord) -> Event[Any]:
    """Read the event that a wait has received, from its record, from S3 or from the event's own item."""
    events = branch.store.events
    if record.result is not None:
        return events.open(record.inline_event())
    event = events.require(record.event or "", _next_large_events(branch, record))
    if event.is_erased:  # The run took it just as the erasure went by.
        raise SignalError(f"Event {event.id}, which it had received, has been erased.", code="erased")
    return events.open(event)


def _next_large_events(branch: Branch, record: StepRecord) -> Iterator[str]:
    for later in branch.lease.journal.following(record.position, READ_AHEAD):
        if later.event and later.result is None:
            yield later.event

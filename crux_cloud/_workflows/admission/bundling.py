"""Batches and debounces.

An event commits with an entry in its key's line, and one run at a time collects from that line.

That run is one of the workflow's own, which has no input yet. Once its bundle is closed it stores the events' ids as
its input, removes their entries, and only then lets the next run open. So each event goes to exactly one run.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._events import Bundled, Origin
from crux_cloud._observer import RunBlocked, tell
from crux_cloud._store import (
    WATCHDOG,
    BundleEntry,
    QueueHeader,
    QueueKind,
    QueueRead,
    RunRecord,
    Store,
    WaitQueue,
)
from crux_cloud._types import Event, Failure
from crux_cloud._util import DAY, SWITCHED_OFF, Safeguard, new_id, new_token, now_millis, time_of
from crux_cloud._workflows.declaring import Batch, Bundle, Definition
from crux_cloud._workflows.journal import Skipped, Suspended
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import entry_for, new_run
from crux_cloud._workflows.unwinding import LeaseLost

_REMEMBERS_ITS_NEWEST = DAY  # As long as the stream may take to bring an older event.
_PAGE = 200


def bundle_late(store: Store, definition: Definition, run: RunRecord, event: Event[Any]) -> Skipped:
    """For an event that got a run of its own: its emitter's code is older, or the key function failed there."""
    join_bundle(store, entry_for(definition, event, run.depth), replay=run.id if run.is_replay else None)
    return Skipped(Failure("bundled", "Its event has joined the others of its key, and another run gets them."))


def join_bundle(store: Store, entry: BundleEntry, replay: str | None) -> None:
    """Add the entry of an event that is stored already: once, or once for each replay."""
    write = store.wait_queues.add_entry(entry.replayed(replay) if replay else entry)
    Bundled(entry.name, [write]).commit_after(store, entry.event, replay)


def ensure_collector(store: Store, definition: Definition, queue: WaitQueue, news: Sequence[BundleEntry] = ()) -> None:
    """See that a run is collecting the line's events, and that it knows if `news` has filled its batch.

    It is safe to repeat.
    """
    option, read = definition.bundling, store.wait_queues.read(queue, 2)
    if read.header is None or read.header.run is None:
        is_done = _open(store, definition, read)
    else:
        is_done = not (news and isinstance(option, Batch)) or _tally(store, option, read.header, news)
    if not is_done:  # The header has changed since it was read.
        ensure_collector(store, definition, queue, news)


def _open(store: Store, definition: Definition, read: QueueRead) -> bool:
    """Start a run to collect the line's events, if it has any. False if another has changed the header first."""
    queue, header = read.queue, read.header
    outdated = list(takewhile(lambda entry: _is_outdated(header, entry), read.entries()))
    store.wait_queues.remove_entries(queue, (entry.event for entry in outdated))
    first = next(islice(read.entries(), len(outdated), None), None)
    if first is None:
        return True
    # Its id has the first event's time: that gives it its age in a limit's line, and has retention keep its events.
    run_id, origin = first.event[:16] + new_token()[:16], Origin(first.event, first.depth)
    run = new_run(store, definition, origin, id=run_id, input_text="null", bundle=compact_json(first.queue))
    opened_at, newest = _first_arrival(store, definition, first), header.newest if header else ""
    opened = QueueHeader(
        queue.id, queue.kind, queue.name, run=run_id, newest=newest, revision=new_token()[:8], opened_at=opened_at
    )
    return store.commit_if(*run.writes, store.wait_queues.replace(header, opened))


def _first_arrival(store: Store, definition: Definition, first: BundleEntry) -> int:
    """A replay's events stand in front of newer ones, which may have been waiting for longer."""
    if not (first.replay and isinstance(option := definition.bundling, Batch)):
        return first.arrived_at
    entries = islice(store.wait_queues.read(first.queue, option.size + 1).entries(), option.size)
    return min((entry.arrived_at for entry in entries), default=first.arrived_at)


def _tally(store: Store, option: Batch, read: QueueHeader, news: Sequence[BundleEntry]) -> bool:
    """Wake the collecting run if its batch is full. False if no run is collecting any more.

    The events are read only when the tally says that it may be, so an event costs the same in a batch of any size.
    """
    header = store.wait_queues.tell_of(read, news)
    if header is None or header.run is None:
        return False
    if option.may_be_full(header) and store.runs.require(header.run).status != "queued":  # Or its worker will count.
        entries = list(islice(store.wait_queues.read(header.queue, option.size + 1).entries(), option.size))
        is_full = option.bundle(entries, header.opened_at or time_of(header.run)).closes_at == 0
        store.commit_if(
            store.runs.wake(header.run, [""]) if is_full else store.wait_queues.correct_tally(header, entries)
        )
    return True


def _is_outdated(header: QueueHeader | None, entry: BundleEntry) -> bool:
    """A replay gives its events again, unless one that came after its start has had a run."""
    is_older = header is not None and max(entry.event, entry.replay) <= header.newest
    return is_older and Safeguard.NEWEST_WINS not in SWITCHED_OFF


def collect(lease: Lease, definition: Definition) -> Suspended | Skipped | None:
    """None once the run has its input."""
    store, run = lease.store, lease.run
    queue, (record,) = queue_of_bundle(run), store.runs.input_records(run)
    if not record.event_ids():
        bundle = _bundle_in(store.wait_queues.read(queue, _PAGE), definition, run)
        store.wait_queues.remove_entries(queue, bundle.superseded)
        if not bundle.events:
            return Skipped(Failure("bundled", "Its events have gone to another run."))
        if bundle.closes_at > now_millis():
            tell(RunBlocked(run, queue))
            return Suspended(bundle.closes_at, open_from=None, has_work_left=False)
        ids = bundle.events if isinstance(definition.bundling, Batch) else bundle.events[0]
        is_stored = store.commit_if(store.runs.check_lease(run), store.runs.give_events(run, compact_json(ids)))
        if not (is_stored or lease.is_still_valid()):  # Otherwise an unanswered try has stored it.
            raise LeaseLost
    taken = store.runs.input_records(run)[0].event_ids()
    is_linked = _link_events(store, taken, run)
    deadline = definition.timeout and now_millis() + definition.timeout  # It doesn't count the collecting.
    lease.note(collected=new_id(after=run.id), window_from=taken[0], deadline=deadline, is_linked=is_linked)
    return None


def _link_events(store: Store, ids: Sequence[str], run: RunRecord) -> bool:
    """Link those of the events that keep links to their run, and return whether there are any.

    They are read anew, since one that this worker remembers may have been erased. The replay then gets these.
    """
    reader = object()
    events = (store.events.require(event_id, ids[at + 1 :], reader) for at, event_id in enumerate(ids))
    links = [store.links.add(event.id, run.id, is_to_a_bundle=True) for event in events if event.is_linked]
    store.write_many(links)
    return bool(links)


def _bundle_in(read: QueueRead, definition: Definition, run: RunRecord) -> Bundle:
    outdated = [entry.event for entry in takewhile(lambda entry: _is_outdated(read.header, entry), read.entries())]
    entries = islice(read.entries(), len(outdated), None)
    if definition.bundling is None:  # A deploy has removed the option, so each event gets a run again.
        return Bundle([entry.event for entry in islice(entries, 1)], 0, outdated)
    opened_at = read.header.opened_at if read.header else 0
    bundle = definition.bundling.bundle(entries, opened_at or run.created_at)
    return bundle._replace(superseded=[*outdated, *bundle.superseded])


def let_next_run_collect(store: Store, definition: Definition | None, run: RunRecord) -> None:
    """Let the next run collect: this one has its events, or has ended without any. It is safe to repeat."""
    queue, (record,) = queue_of_bundle(run), store.runs.input_records(run)
    taken = record.event_ids()
    header = store.wait_queues.read(queue, 1).header
    if header and header.run == run.id:  # Otherwise any entry of those events is a replay's.
        store.wait_queues.remove_entries(queue, taken)
        newest = max([header.newest, *taken]) if queue.kind == QueueKind.DEBOUNCE else ""
        store.commit_if(
            store.wait_queues.replace(header, replace(header, run=None, newest=newest, revision=new_token()[:8]))
        )
    if definition:  # Otherwise the header is due, and the sweeper waits for the workflow to come back.
        ensure_collector(store, definition, queue)


def check_due_bundle(
    store: Store, definition: Definition | None, queue: WaitQueue, entries: Sequence[BundleEntry]
) -> None:
    """For a line whose header or `entries` are due, in case the stream never told of them."""
    if definition:
        ensure_collector(store, definition, queue, entries)
    read = store.wait_queues.read(queue, 2)
    header = read.header or store.wait_queues.open(queue)
    for entry in entries:  # A run is collecting them, or else the header is due.
        store.commit_if(store.wait_queues.stop_watching(entry))
    if header.run:
        return
    needed_until = time_of(header.newest) + _REMEMBERS_ITS_NEWEST if header.newest else 0
    if read.has_backlog or needed_until > now_millis():
        at = None if read.has_backlog else max(needed_until + WATCHDOG, now_millis() + WATCHDOG)
        store.commit_if(store.wait_queues.watch(header, closely=True, at=at))
    else:
        store.commit_if(store.wait_queues.remove(header))


def queue_of_bundle(run: RunRecord) -> WaitQueue:
    return WaitQueue(*json.loads(run.bundle or "")[:4])

"""Batches and debounces.

An event commits with an entry in its key's wait queue, and one run at a time, the *collector*, takes entries from it.

The collector is one of the workflow's own runs, which has no input yet. Once its bundle is closed it stores the events'
ids as its input, removes their entries, and only then lets the next collector start. So each event goes to exactly one
run.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._events import Bundled, Origin
from crux_cloud._limits import queue_from_json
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
    copy_with,
)
from crux_cloud._types import Event, Failure
from crux_cloud._util import DAY, SWITCHED_OFF, Safeguard, new_id, new_token, now_millis, time_of
from crux_cloud._workflows.declaring import Batch, Bundle, Definition
from crux_cloud._workflows.journal import Skipped, Suspended
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import deadline_from, entry_for, new_run
from crux_cloud._workflows.unwinding import LeaseLost

_REMEMBERS_ITS_NEWEST = DAY  # As long as the stream may take to bring an older event.
_PAGE = 200


def queue_of_bundle(run: RunRecord) -> WaitQueue:
    """Return the wait queue that this collector takes its events from."""
    return queue_from_json(json.loads(run.bundle or ""))


# Adding an event to a bundle.


def bundle_late(store: Store, definition: Definition, run: RunRecord, event: Event[Any]) -> Skipped:
    """Put an event in its bundle, and skip the run that it got instead.

    It got that run because its emitter's code is older, or because the key function failed there.
    """
    join_bundle(
        store, entry_for(definition, event, run.depth, run.confinement), replay=run.id if run.is_replay else None
    )
    return Skipped(Failure("bundled", "Its event has joined the others of its key, and another run gets them."))


def join_bundle(store: Store, entry: BundleEntry, replay: str | None) -> None:
    """Add the entry of an event that is stored already: once, or once for each event replay."""
    write = store.wait_queues.add_entry(entry.replayed(replay) if replay else entry)
    Bundled(entry.name, [write]).commit_after(store, entry.event, replay)


# Seeing that each queue has a collector.


def ensure_collector(store: Store, definition: Definition, queue: WaitQueue, news: Sequence[BundleEntry] = ()) -> None:
    """See that a run is collecting the queue's events, and wake it if the entries in `news` have filled its batch.

    It is safe to repeat.
    """
    option = definition.bundling
    read = store.wait_queues.read(queue, page=2)
    if read.header is None or read.header.run is None:
        is_done = _start_collector(store, definition, read)
    elif news and isinstance(option, Batch):
        is_done = _wake_collector_if_full(store, option, read.header, news)
    else:
        is_done = True
    if not is_done:  # The header has changed since it was read.
        ensure_collector(store, definition, queue, news)


def check_due_bundle(
    store: Store, definition: Definition | None, queue: WaitQueue, entries: Sequence[BundleEntry]
) -> None:
    """Check a queue whose header or `entries` are due, in case the stream never told of them. Remove it if unused."""
    if definition:
        ensure_collector(store, definition, queue, entries)
    read = store.wait_queues.read(queue, page=2)
    header = read.header or store.wait_queues.open(queue)
    for entry in entries:  # A run is collecting them, or else the header is due.
        store.commit_if(store.wait_queues.stop_watching(entry))
    if header.run:
        return
    needed_until = time_of(header.newest) + _REMEMBERS_ITS_NEWEST if header.newest else 0
    if read.has_backlog:
        store.commit_if(store.wait_queues.watch(header, closely=True))
    elif needed_until > now_millis():
        store.commit_if(store.wait_queues.watch(header, closely=True, at=needed_until + WATCHDOG))
    else:
        store.commit_if(store.wait_queues.remove(header))


def _start_collector(store: Store, definition: Definition, read: QueueRead) -> bool:
    """Start a run to collect the queue's events, if it has any. Return False if another changed the header first."""
    queue = read.queue
    outdated = _outdated_events(read)
    store.wait_queues.remove_entries(queue, outdated)
    first = next(islice(read.entries(), len(outdated), None), None)
    if first is None:
        return True
    # The id has the first event's time. That gives the run its age under a limit, and has retention keep its events.
    run_id = first.event[:16] + new_token()[:16]
    origin = Origin(first.event, first.depth, confinement=first.confinement)
    run = new_run(store, definition, origin, id=run_id, input_text="null", bundle=compact_json(first.queue))
    opened = QueueHeader(
        queue.id,
        queue.kind,
        queue.name,
        run=run_id,
        opened_at=_opened_at(store, definition, first),
        newest=read.header.newest if read.header else "",
        revision=new_token()[:8],
    )
    return store.commit_if(*run.writes, store.wait_queues.replace(read.header, opened))


def _opened_at(store: Store, definition: Definition, first: BundleEntry) -> int:
    """Return when the earliest entry came, of the bundle that begins with this one."""
    option = definition.bundling
    if not (first.replay and isinstance(option, Batch)):
        return first.arrived_at
    # An event replay's entries stand in front of newer events, which may have been waiting for longer.
    return min((entry.arrived_at for entry in _read_batch(store, first.queue, option)), default=first.arrived_at)


def _wake_collector_if_full(store: Store, option: Batch, read: QueueHeader, news: Sequence[BundleEntry]) -> bool:
    """Count new entries in the header, and wake the collector if its batch is full. Return False if there is none.

    That count may be too high. The entries are read only when it says that the batch may be full, so an event costs
    the same in a batch of any size.
    """
    header = store.wait_queues.count_entries(read, news)
    if header is None or header.run is None:
        return False
    if not option.may_be_full(header):
        return True
    if store.runs.require(header.run).status == "queued":  # Its worker will count the entries.
        return True
    entries = _read_batch(store, header.queue, option)
    is_full = option.bundle(entries, header.opened_at or time_of(header.run)).closes_at == 0
    if is_full:
        store.commit_if(store.runs.wake(header.run, [""]))
    else:
        store.commit_if(store.wait_queues.correct_count(header, entries))
    return True


def _read_batch(store: Store, queue: WaitQueue, option: Batch) -> list[BundleEntry]:
    """Read as many of the queue's entries as one batch can have."""
    read = store.wait_queues.read(queue, page=option.size + 1)
    return list(islice(read.entries(), option.size))


def _outdated_events(read: QueueRead) -> list[str]:
    """Return the events at the front of a debounce's queue that are no newer than one which has had a run.

    An event that an event replay gives again counts as being as new as that replay's start.
    """

    def is_outdated(entry: BundleEntry) -> bool:
        is_older = read.header is not None and max(entry.event, entry.replay) <= read.header.newest
        return is_older and Safeguard.NEWEST_WINS not in SWITCHED_OFF

    return [entry.event for entry in takewhile(is_outdated, read.entries())]


# What the collector does.


def collect(lease: Lease, definition: Definition) -> Suspended | Skipped | None:
    """Make the bundle's events the run's input. Return the run's outcome if the bundle is still open, or is empty."""
    store = lease.store
    run = lease.run
    if not _collected_events(store, run):
        queue = queue_of_bundle(run)
        bundle = _bundle_in(store.wait_queues.read(queue, _PAGE), definition, run)
        store.wait_queues.remove_entries(queue, bundle.superseded)
        if not bundle.events:
            return Skipped(Failure("bundled", "Its events have gone to another run."))
        if bundle.closes_at > now_millis():
            tell(RunBlocked(run, queue))
            return Suspended(bundle.closes_at, open_from=None, has_work_left=False)
        _store_input(lease, definition, bundle)
    event_ids = _collected_events(store, run)
    is_linked = _link_events(store, event_ids, run)
    deadline = deadline_from(definition, now_millis())  # The timeout doesn't count the collecting.
    lease.note(collected=new_id(after=run.id), window_from=event_ids[0], deadline=deadline, is_linked=is_linked)
    return None


def let_next_run_collect(store: Store, definition: Definition | None, run: RunRecord) -> None:
    """Let the next run collect: this one has its events, or has ended without any. It is safe to repeat."""
    queue = queue_of_bundle(run)
    event_ids = _collected_events(store, run)
    header = store.wait_queues.read(queue, page=1).header
    if header and header.run == run.id:  # Otherwise any entry of those events is an event replay's.
        store.wait_queues.remove_entries(queue, event_ids)
        newest = max([header.newest, *event_ids]) if queue.kind == QueueKind.DEBOUNCE else ""
        without_collector = copy_with(header, run=None, newest=newest, revision=new_token()[:8])
        store.commit_if(store.wait_queues.replace(header, without_collector))
    if definition:  # Otherwise the header is due, and the sweeper waits for the workflow to come back.
        ensure_collector(store, definition, queue)


def _collected_events(store: Store, run: RunRecord) -> list[str]:
    """Read the ids of the events that are stored as the run's input."""
    (record,) = store.runs.input_records(run)
    return record.event_ids()


def _bundle_in(read: QueueRead, definition: Definition, run: RunRecord) -> Bundle:
    outdated = _outdated_events(read)
    entries = islice(read.entries(), len(outdated), None)
    if definition.bundling is None:  # A deploy has removed the option, so each event gets a run again.
        return Bundle(events=[entry.event for entry in islice(entries, 1)], closes_at=0, superseded=outdated)
    opened_at = read.header.opened_at if read.header else 0
    bundle = definition.bundling.bundle(entries, opened_at or run.created_at)
    return bundle._replace(superseded=[*outdated, *bundle.superseded])


def _store_input(lease: Lease, definition: Definition, bundle: Bundle) -> None:
    store = lease.store
    ids = bundle.events if isinstance(definition.bundling, Batch) else bundle.events[0]
    is_stored = store.commit_if(store.runs.check_lease(lease.run), store.runs.give_events(lease.run, compact_json(ids)))
    # If it was refused although the lease is still valid, an unanswered try has stored it.
    if not is_stored and not lease.is_still_valid():
        raise LeaseLost


def _link_events(store: Store, ids: Sequence[str], run: RunRecord) -> bool:
    """Link the run to each of the events that keeps links, and return whether there are any.

    They are read anew, since one that this worker remembers may have been erased. The replay then gets these.
    """
    reader = object()
    links = []
    for index, event_id in enumerate(ids):
        event = store.events.require(event_id, upcoming=ids[index + 1 :], reader=reader)
        if event.is_linked:
            links.append(store.links.add(event.id, run.id, is_to_a_bundle=True))
    store.write_many(links)
    return bool(links)

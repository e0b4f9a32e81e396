"""Which events a batch or a debounce has given to which run."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from crux_cloud._store import BundleEntry, EventRecord, QueueKind, RunRecord, Store
from crux_cloud._util import is_id
from crux_cloud._workflows import queue_of_bundle

COUNTED = 1000
_RUNS_SEARCHED = 2000
_PAGE = 100


def is_collecting(run: RunRecord) -> bool:
    return run.live and run.bundle is not None and not run.collected


def waiting_events(store: Store, run: RunRecord) -> list[str]:
    """The ids of those that the run is collecting, oldest first. A debounce keeps only its newest."""
    queue = queue_of_bundle(run)
    ids = [entry.event for entry in islice(store.wait_queues.read(queue, COUNTED // 2).entries(), COUNTED)]
    return ids[-1:] if queue.kind == QueueKind.DEBOUNCE else ids


def events_of(store: Store, run: RunRecord) -> list[str]:
    """The ids of the events that a batch or a debounce has given to the run, or is collecting for it."""
    if is_collecting(run):
        return waiting_events(store, run)
    return [id_ for record in store.runs.input_records(run, must_exist=False) for id_ in record.event_ids()]


def workflows_joined(event: EventRecord) -> list[str]:
    """Those whose batch or debounce the event went into. Its other marks are the ids of replays."""
    return sorted(mark for mark in event.bundled if not is_id(mark))


def run_that_got(store: Store, event_id: str, workflow: str) -> tuple[RunRecord | None, bool]:
    """The run whose bundle the event went into, if that can be told, and whether a newer event took its place.

    An event doesn't name its key or its run. But a run's id has the time of its first event, so it is one of those that
    opened last before this event.
    """
    outlasted_it: list[RunRecord] = []
    for runs in _opened_before(store, workflow, event_id):
        inputs = {record.run: record for record in store.runs.inputs_apart(runs)}
        queues = _lines_with(store, event_id, list(filter(is_collecting, runs)))
        for run in runs:
            if is_collecting(run):
                is_debounce = queue_of_bundle(run).kind == QueueKind.DEBOUNCE
                newest = waiting_events(store, run) if is_debounce else []
                has_it = queue_of_bundle(run).id in queues
            elif record := inputs.get(run.id):
                is_debounce = not record.input.startswith("[")
                newest = record.event_ids() if is_debounce else []
                has_it = event_id in record.event_ids()
            else:
                continue
            is_superseded = any(each > event_id for each in newest)
            # A debounce keeps nothing of the events that it drops. Only the first leaves its time, in the run's id.
            if has_it or (is_superseded and run.id[:16] == event_id[:16]):
                return run, is_superseded
            if is_superseded:
                outlasted_it.append(run)
    return outlasted_it[0] if len(outlasted_it) == 1 else None, bool(outlasted_it)


def _opened_before(store: Store, workflow: str, event_id: str) -> Iterator[list[RunRecord]]:
    """A page at a time, newest first."""
    ids = islice(store.indexes.listed([workflow], before=event_id[:16] + "f" * 16, page=_PAGE), _RUNS_SEARCHED)
    while page := list(islice(ids, _PAGE)):
        yield list(store.runs.get_many(page))


def _lines_with(store: Store, event_id: str, runs: list[RunRecord]) -> set[str]:
    """The ids of those of the runs' lines in which the event is waiting."""
    keys = {BundleEntry(queue.id, event_id, queue.kind, queue.name).item_key for queue in map(queue_of_bundle, runs)}
    return {entry.queue_id for entry in store.wait_queues.get_due(keys)[1]}

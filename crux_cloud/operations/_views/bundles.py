"""Which events a batch or a debounce has given to which run."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from crux_cloud._store import BundleEntry, EventRecord, QueueKind, RunRecord, Store
from crux_cloud._util import is_id
from crux_cloud._workflows import queue_of_bundle
from crux_cloud.operations._results import OpenBundle

from .common import to_timestamp

_EVENTS_COUNTED = 1000
_RUNS_SEARCHED = 2000
_PAGE = 100
_TIME_DIGITS = 16
"""How many of an id's digits are its time and sequence number. The other 16 are random."""


class BundleOfEvent(NamedTuple):
    run: RunRecord | None
    """The run whose bundle the event went into, if that can be told."""
    is_superseded: bool
    """Whether a debounce has dropped the event for a newer one."""


def is_still_collecting(run: RunRecord) -> bool:
    return run.live and run.bundle is not None and not run.collected


def describe_open_bundle(store: Store, run: RunRecord) -> OpenBundle | None:
    """Return what a run that has no input yet has collected so far, and when the run will start."""
    if not is_still_collecting(run):
        return None
    return {
        "kind": "debounce" if _is_debounce(run) else "batch",
        "events": len(_collected_so_far(store, run)),
        "closes_at": to_timestamp(run.wake_at),
    }


def bundled_event_ids(store: Store, run: RunRecord) -> list[str]:
    """Return the ids of the events that a batch or a debounce has given to the run, or is collecting for it."""
    if is_still_collecting(run):
        return _collected_so_far(store, run)
    return [id_ for record in store.runs.input_records(run, must_exist=False) for id_ in record.event_ids()]


def workflows_joined(event: EventRecord) -> list[str]:
    """Return the workflows whose batch or debounce the event went into."""
    return sorted(name for name in event.bundled if not is_id(name))  # The ids are those of event replays.


def find_bundle_of_event(store: Store, event_id: str, workflow: str) -> BundleOfEvent:
    """Search the workflow's runs for the one whose bundle the event went into.

    An event doesn't name its key or its run. But a run's id has the time of its first event, so the run is one of the
    last to be created before this event.
    """
    debounces_with_a_newer_event: list[RunRecord] = []
    for runs in _pages_of_earlier_runs(store, workflow, event_id):
        inputs = {record.run: record for record in store.runs.inputs_apart(runs)}
        queue_ids = _queues_with_event(store, event_id, [run for run in runs if is_still_collecting(run)])
        for run in runs:
            if is_still_collecting(run):
                has_the_event = queue_of_bundle(run).id in queue_ids
                kept_by_debounce = _collected_so_far(store, run) if _is_debounce(run) else []
            elif record := inputs.get(run.id):
                has_the_event = event_id in record.event_ids()
                is_a_batch = record.input.startswith("[")
                kept_by_debounce = [] if is_a_batch else record.event_ids()
            else:
                continue
            is_superseded = any(kept > event_id for kept in kept_by_debounce)
            # A debounce keeps nothing of the events that it drops. Only the first leaves its time, in the run's id.
            was_the_first_event = run.id[:_TIME_DIGITS] == event_id[:_TIME_DIGITS]
            if has_the_event or (is_superseded and was_the_first_event):
                return BundleOfEvent(run, is_superseded)
            if is_superseded:
                debounces_with_a_newer_event.append(run)
    if len(debounces_with_a_newer_event) == 1:
        return BundleOfEvent(debounces_with_a_newer_event[0], is_superseded=True)
    return BundleOfEvent(None, is_superseded=bool(debounces_with_a_newer_event))


def _is_debounce(run: RunRecord) -> bool:
    return queue_of_bundle(run).kind == QueueKind.DEBOUNCE


def _collected_so_far(store: Store, run: RunRecord) -> list[str]:
    """Return the ids of the events that the run is collecting, oldest first. A debounce keeps only its newest."""
    entries = store.wait_queues.read(queue_of_bundle(run), _EVENTS_COUNTED // 2).entries()
    ids = [entry.event for entry in islice(entries, _EVENTS_COUNTED)]
    return ids[-1:] if _is_debounce(run) else ids


def _pages_of_earlier_runs(store: Store, workflow: str, event_id: str) -> Iterator[list[RunRecord]]:
    """Yield the runs whose ids are no later than the event's, newest first."""
    before = event_id[:_TIME_DIGITS] + "f" * 16
    ids = islice(store.indexes.listed([workflow], before=before, page=_PAGE), _RUNS_SEARCHED)
    while page := list(islice(ids, _PAGE)):
        yield list(store.runs.get_many(page))


def _queues_with_event(store: Store, event_id: str, runs: list[RunRecord]) -> set[str]:
    """Return the ids of those of the runs' wait queues that have an entry for the event."""
    keys = {BundleEntry(queue.id, event_id, queue.kind, queue.name).item_key for queue in map(queue_of_bundle, runs)}
    _, entries = store.wait_queues.get_due(keys)
    return {entry.queue_id for entry in entries}

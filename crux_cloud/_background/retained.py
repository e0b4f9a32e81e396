"""The events that are retained for a run that stays: those of its input, and those of the names that it waits on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from crux_cloud._errors import StoreError
from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._store import EVERY_NAME, EVERY_PAYLOAD, RunRecord, Store, parse_sources
from crux_cloud._util import in_parallel, time_of
from crux_cloud._workflows import Inheritance, queue_of_bundle


class _Retained(NamedTuple):
    """The events to retain for one run."""

    names: list[tuple[str, int]]
    """Event names, each with the time from which its events are needed."""
    event_ids: list[str]


def retain_for(store: Store, round_: int, runs: Sequence[RunRecord], unreadable: Sequence[str]) -> None:
    """Store which events these runs still need. A run that can't be read may need any since it began."""
    retained = in_parallel(partial(_needed_by, store), runs)
    retained += [_everything_since(run_id) for run_id in unreadable]
    names = [(name, since) for each in retained for name, since in each.names]
    # With the latest first, each name is left with its earliest time.
    earliest_by_name = dict(sorted(names, key=itemgetter(1), reverse=True))
    store.retained.add(round_, earliest_by_name, (event_id for each in retained for event_id in each.event_ids))


def _everything_since(stamp: str) -> _Retained:
    since = time_of(stamp)
    return _Retained([(EVERY_NAME, since), (EVERY_PAYLOAD, since)], [])


def _needed_by(store: Store, run: RunRecord) -> _Retained:
    may_go_on = run.may_go_on and not run.erased_by
    has_successor = run.continued_as and not run.erased_by
    try:
        names = list(_names_waited_on(store, run)) if may_go_on or has_successor else []
        event_ids = list(_bundled_events(store, run))
        # Retention finds the runs in an event's receipt by itself. A run that the relay started isn't in it.
        event = store.events.get(run.event) if run.event and may_go_on else None
        if event and run.id not in store.events.read_receipt(event.receipt).run_ids:
            event_ids.append(event.id)
    except StoreError as error:
        if error.code != "newer_format":
            raise
        return _everything_since(run.window_start)
    return _Retained([(EVERY_NAME, time_of(run.window_start) - COMMIT_WINDOW), *names], event_ids)


def _bundled_events(store: Store, run: RunRecord) -> Iterator[str]:
    """Yield the ids of the events in the run's batch or debounce."""
    if run.bundle:
        for entry in store.wait_queues.read(queue_of_bundle(run), 500).entries():
            yield entry.event
    # The input is read second, since the entries are deleted after their events are in it.
    for record in store.runs.input_records(run, must_exist=False):
        yield from record.event_ids()


def _names_waited_on(store: Store, run: RunRecord) -> Iterator[tuple[str, int]]:
    """Yield each event name that the run waits on, with the time from which it needs those events.

    A successor needs nothing that its predecessors have got past, unless a predicate judges the whole window anew.
    """
    window_start = time_of(run.window_start)
    inherited = Inheritance.read(store, run).waited_until if run.first else {}
    for sources, waited_until in inherited.items():
        for name, _ in parse_sources(sources):
            yield name, max(waited_until - COMMIT_WINDOW, window_start)
    for step in store.steps.read(run.journal_id):
        follows_predecessor = step.sources in inherited and not step.has_predicate
        since = run.created_at if follows_predecessor else window_start
        names = [name for name, _ in step.read_sources()]
        if not names and step.event_name:
            names = [step.event_name]
        for name in names:
            yield name, since

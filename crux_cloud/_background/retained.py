"""What a run that outlives retention holds back: its input's events, and the events of the names that it waits on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from crux_cloud._errors import StoreError
from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._store import EVERY_NAME, EVERY_PAYLOAD, RunRecord, Store, parse_sources
from crux_cloud._util import in_parallel, time_of
from crux_cloud._workflows import Inheritance, queue_of_bundle


class _Needs(NamedTuple):
    names: list[tuple[str, int]]
    """Each with the time from which it is needed."""
    event_ids: list[str]


def retain_for(store: Store, round_: int, runs: Sequence[RunRecord], unreadable: Sequence[str]) -> None:
    needs = [*in_parallel(partial(_needs_of, store), runs), *map(_everything, unreadable)]
    latest_first = sorted((pair for each in needs for pair in each.names), key=lambda pair: -pair[1])
    store.retained.add(round_, dict(latest_first), (event_id for each in needs for event_id in each.event_ids))


def _everything(since_id: str) -> _Needs:
    return _Needs([(EVERY_NAME, time_of(since_id)), (EVERY_PAYLOAD, time_of(since_id))], [])


def _needs_of(store: Store, run: RunRecord) -> _Needs:
    may_go_on = run.may_go_on and not run.erased_by
    try:
        names = list(_awaited(store, run)) if may_go_on or (run.continued_as and not run.erased_by) else []
        event_ids = list(_bundled(store, run))
        # Retention finds the runs in an event's receipt by itself. The relay's aren't in it.
        event = store.events.get(run.event) if run.event and may_go_on else None
        if event and run.id not in store.events.read_receipt(event.receipt).run_ids:
            event_ids.append(event.id)
    except StoreError as error:
        if error.code != "newer_format":
            raise
        return _everything(run.window_start)
    return _Needs([(EVERY_NAME, time_of(run.window_start) - COMMIT_WINDOW), *names], event_ids)


def _bundled(store: Store, run: RunRecord) -> Iterator[str]:
    if run.bundle:
        yield from (entry.event for entry in store.wait_queues.read(queue_of_bundle(run), 500).entries())
    for record in store.runs.input_records(run, must_exist=False):  # Second, since the entries go after they are here.
        yield from record.event_ids()


def _awaited(store: Store, run: RunRecord) -> Iterator[tuple[str, int]]:
    """A successor needs nothing that its predecessors have got past. A predicate judges the whole window anew."""
    opened, inherited = time_of(run.window_start), Inheritance.read(store, run).waited_until if run.first else {}
    for sources, until in inherited.items():
        yield from ((name, max(until - COMMIT_WINDOW, opened)) for name, _ in parse_sources(sources))
    for step in store.steps.read(run.id):
        since = run.created_at if step.sources in inherited and not step.has_predicate else opened
        names = [name for name, _ in step.read_sources()] or filter(None, [step.event_name])
        yield from ((name, since) for name in names)

"""Reading a run's input, wherever it is stored."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from crux_cloud._codec import decode_input
from crux_cloud._store import RunRecord, Store
from crux_cloud._util import to_datetime


def input_reader(store: Store, run: RunRecord, *, with_erased: bool = False) -> Callable[[], Any]:
    """Each call gives a new copy of the run's input, so that no function can change what another sees."""
    if run.tick is not None:
        return partial(to_datetime, run.tick)
    if run.event:
        return partial(store.events.open, store.events.require(run.event))
    record = next(iter(store.runs.input_records(run)), None)
    if record and record.names_events and (ids := record.event_ids()):
        events = [store.events.require(event_id, ids[at + 1 :]) for at, event_id in enumerate(ids)]
        events = [event for event in events if with_erased or not event.is_erased]
        is_a_list = record.input.startswith("[") or not events
        return lambda: list(map(store.events.open, events)) if is_a_list else store.events.open(events[0])
    return partial(decode_input, store.values.read((record.input if record else run.input) or "null"))

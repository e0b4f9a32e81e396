"""Reading a run's input, wherever it is stored."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from crux_cloud._codec import decode_input
from crux_cloud._store import RunRecord, Store
from crux_cloud._util import to_datetime


def input_reader(store: Store, run: RunRecord, *, with_erased: bool = False) -> Callable[[], Any]:
    """Return a function that gives a new copy of the run's input, so that no caller can change what another sees."""
    if run.tick is not None:
        return partial(to_datetime, run.tick)
    if run.event:
        return partial(store.events.open, store.events.require(run.event))
    records = store.runs.input_records(run)
    if not records:
        return partial(decode_input, store.values.read(run.input or "null"))
    (record,) = records
    ids = record.event_ids()
    if not ids:
        return partial(decode_input, store.values.read(record.input or "null"))
    events = [store.events.require(event_id, ids[at + 1 :]) for at, event_id in enumerate(ids)]
    events = [event for event in events if with_erased or not event.is_erased]
    is_a_batch = record.input.startswith("[")
    if is_a_batch or not events:
        return lambda: [store.events.open(event) for event in events]
    return partial(store.events.open, events[0])

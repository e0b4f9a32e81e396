"""What an event that a workflow listens to commits with: a run, or its place in a batch or a debounce."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._events import Bundled, NewRun, Origin, wanted
from crux_cloud._store import EventRecord, RunRecord, Store, Write
from crux_cloud._types import Event
from crux_cloud._user_code import try_briefly
from crux_cloud._util import time_of, to_datetime

from .bundling import entry_for
from .creation import new_run
from .definition import Definition


def respond_to(
    definition: Definition,
    store: Store,
    event: EventRecord,
    payload: Callable[[], Any],
    *,
    needs_predicate: bool,
    defers_tags: bool,
) -> NewRun | Bundled:
    def copy_of_event() -> Event[Any]:
        return Event(event.id, event.name, json.loads(compact_json(payload())), to_datetime(time_of(event.id)))

    def entries() -> list[Write]:
        is_wanted = not needs_predicate or wanted(definition.selectors, copy_of_event())
        return [store.lines.add_entry(entry_for(definition, copy_of_event(), event.depth))] if is_wanted else []

    # If users' code fails here, the event gets a run after all, whose worker tries again and shows the failure.
    if definition.bundling and (found := try_briefly(entries)):
        return Bundled(definition.name, found[0])
    return new_run(
        store,
        definition,
        Origin.of_event(event),
        id=RunRecord.derive_id(event.id, definition.name),
        event=copy_of_event,
        event_id=event.id,
        needs_predicate=needs_predicate,
        trace=event.trace,
        defers_tags=defers_tags,
    )

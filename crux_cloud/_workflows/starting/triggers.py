"""What an event that a workflow listens to commits with: a run, or an entry in a batch or a debounce."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._events import Bundled, NewRun, Origin, wanted
from crux_cloud._limits import checked_key
from crux_cloud._store import BundleEntry, EventRecord, RunRecord, Store, WaitQueue, Write
from crux_cloud._types import Event
from crux_cloud._user_code import call_user, try_briefly
from crux_cloud._util import time_of, to_datetime
from crux_cloud._workflows.declaring import Definition

from .creation import new_run


def respond_to(
    definition: Definition,
    store: Store,
    event: EventRecord,
    payload: Callable[[], Any],
    *,
    needs_predicate: bool,
    defers_tags: bool,
) -> NewRun | Bundled:
    """Build the run that an event triggers, or else the event's entry in the workflow's batch or debounce."""

    def copy_of_event() -> Event[Any]:
        return Event(event.id, event.name, json.loads(compact_json(payload())), to_datetime(time_of(event.id)))

    def entry_writes() -> list[Write]:
        if needs_predicate and not wanted(definition.selectors, copy_of_event()):
            return []
        return [store.wait_queues.add_entry(entry_for(definition, copy_of_event(), event.depth, event.confinement))]

    if definition.bundling:
        found = try_briefly(entry_writes)
        if found:
            return Bundled(definition.name, found[0])
        # Users' code has failed. The event gets a run after all, whose worker tries again and shows the failure.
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


def entry_for(definition: Definition, event: Event[Any], depth: int, confinement: str | None) -> BundleEntry:
    """Build an event's entry in its batch or debounce. Any error of the user's key function is raised."""
    option = definition.bundling
    assert option
    size = len(compact_json(event.payload).encode())
    key = ""
    if option.key:
        given = call_user("key=", option.key, definition.typed_input(event, option.key))
        key = checked_key(given, f"the {option.kind} of workflow {definition.name!r}")
    queue = WaitQueue.of(option.kind, definition.name, key, confinement)
    return BundleEntry(queue.id, event.id, queue.kind, queue.name, queue.key, size, depth, confinement=confinement)

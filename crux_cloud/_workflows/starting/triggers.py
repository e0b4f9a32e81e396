"""What an event that a workflow listens to commits with: a run, or its place in a batch or a debounce."""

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
    def copy_of_event() -> Event[Any]:
        return Event(event.id, event.name, json.loads(compact_json(payload())), to_datetime(time_of(event.id)))

    def entries() -> list[Write]:
        is_wanted = not needs_predicate or wanted(definition.selectors, copy_of_event())
        return [store.wait_queues.add_entry(entry_for(definition, copy_of_event(), event.depth))] if is_wanted else []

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


def entry_for(definition: Definition, event: Event[Any], depth: int) -> BundleEntry:
    """It calls the user's key function, and raises what that raises."""
    option, key = definition.bundling, ""
    assert option
    size = len(compact_json(event.payload).encode())
    if option.key:
        given = call_user("key=", option.key, definition.typed_input(event, option.key))
        key = checked_key(given, f"the {option.kind} of workflow {definition.name!r}")
    queue = WaitQueue.of(option.kind, definition.name, key)
    return BundleEntry(queue.id, event.id, queue.kind, queue.name, queue.key, size, depth)

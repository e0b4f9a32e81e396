"""The instances of state machines."""

from __future__ import annotations

import json
from itertools import islice

from crux_cloud._builtins import TIMER
from crux_cloud._codec import decode_result
from crux_cloud._store import MachineRecord, RunRecord, Store
from crux_cloud._util import time_of
from crux_cloud.operations._results import InstanceDetails, InstanceSummary, MachineDefinition, PendingTimer

from .common import PREVIEW_LENGTH, to_timestamp

_HISTORY_PAGE = 200


def summarize_instance(store: Store, instance: MachineRecord) -> InstanceSummary:
    return {
        "machine": instance.machine,
        "id": instance.id,
        "state": instance.state,
        "since": to_timestamp(store.machines.since(instance)),
        "preview": (instance.data or "")[:PREVIEW_LENGTH],
    }


def describe_instance(
    store: Store, instance: MachineRecord, definition: MachineDefinition, before: int | None
) -> InstanceDetails:
    """Return the instance with a page of its history, which begins below the version `before`."""
    newest = instance.version if before is None else max(min(before - 1, instance.version), 0)
    history = store.machines.history(instance.machine, instance.id, _HISTORY_PAGE, newest + 1)
    page = list(islice(history, _HISTORY_PAGE))
    has_older = bool(page) and page[-1].version > 1
    return {
        "machine": instance.machine,
        "id": instance.id,
        "state": instance.state,
        "version": instance.version,
        "data": json.loads(instance.data or "null"),
        "since": to_timestamp(store.machines.since(instance)),
        "timer": _pending_timer(store, instance),
        "history": [
            {
                "from_state": each.from_state,
                "to_state": each.to_state,
                "event": each.sent,
                "event_id": each.event,
                "at": to_timestamp(time_of(each.event)),
            }
            for each in page
        ],
        "next": page[-1].version if has_older else None,
        **definition,
    }


def _pending_timer(store: Store, instance: MachineRecord) -> PendingTimer | None:
    """Return what the instance will be sent and when. A timer is a run, whose id follows from the last move."""
    last_move = instance.last_event or instance.born
    run = store.runs.get(RunRecord.derive_id(last_move, TIMER)) if last_move else None
    if run is None or not run.live or run.stopping or run.erased_by:
        return None
    *_, event = json.loads(store.values.read(store.runs.stored_input(run) or ""))
    due = run.not_before or run.created_at
    for step in store.steps.read(run.journal_id):
        # If a deploy has taken the timer away, its step has returned the next one.
        next_timer = decode_result(step.result or "null") if step.method == "run" else None
        if next_timer:
            _, event, due = next_timer
    return {"event": event, "at": to_timestamp(due), "run": run.id}

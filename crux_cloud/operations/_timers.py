"""The timer that a machine's instance is waiting for, as JSON for an operator."""

from __future__ import annotations

import json

from crux_cloud._builtins import TIMER
from crux_cloud._codec import decode_result
from crux_cloud._store import MachineRecord, RunRecord, Store

from ._runs import when
from ._target import Json


def pending_timer(store: Store, instance: MachineRecord) -> Json | None:
    """What it will be sent and when, unless it moves first. A timer is a run, whose id follows from the last move."""
    last_move = instance.last_event or instance.born
    run = store.runs.get(RunRecord.derive_id(last_move, TIMER)) if last_move else None
    if run is None or not run.live or run.stopping or run.erased_by:
        return None
    *_, event = json.loads(store.values.read(store.runs.stored_input(run) or ""))
    due = run.not_before or run.created_at
    for step in store.steps.read(run.id):
        # If a deploy has taken the timer away, its step has returned the next one.
        if step.method == "run" and (following := decode_result(step.result or "null")):
            _, event, due = following
    return {"event": event, "at": when(due), "run": run.id}

"""How each workflow has been doing, from a sample of its newest runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import compress, islice

from crux_cloud._background import OVERDUE
from crux_cloud._store import RunRecord, Store
from crux_cloud._util import in_parallel, now_millis, time_of
from crux_cloud._workflows import status_of, what_blocks

from ._runs import when
from ._target import Json

SAMPLE = 60
_DUE_EXAMINED = 500


def activity(store: Store, workflows: Sequence[str]) -> Json:
    samples = in_parallel(lambda name: _newest(store, name), workflows)
    # A run that is stuck is soon no longer among the newest, but it keeps coming due.
    due = store.runs.get_readable(islice(store.indexes.due_runs(), _DUE_EXAMINED))[0]
    stuck = {run.id: run for run in (*due, *(run for sample in samples for run in sample)) if _is_stuck(run)}
    stuck_of = Counter(run.workflow for run in stuck.values())
    waiting = [run for sample in samples for run in sample if run.status == "waiting"]
    held_back = compress(waiting, in_parallel(lambda run: _is_held_back(store, run), waiting))
    held_back_of = Counter(run.workflow for run in held_back)
    return {
        "sample": SAMPLE,
        "workflows": [
            {
                "name": name,
                "runs": list(map(_point, sample)),
                "stuck": stuck_of[name],
                "one_stuck": next((run.id for run in stuck.values() if run.workflow == name), None),
                "held_back": held_back_of[name],
            }
            for name, sample in zip(workflows, samples, strict=True)
        ],
    }


def _newest(store: Store, workflow: str) -> list[RunRecord]:
    runs = store.runs.get_readable(islice(store.indexes.listed([workflow], page=SAMPLE), SAMPLE))[0]
    return [run for run in runs if not run.expiring]


def _point(run: RunRecord) -> Json:
    took = time_of(run.ended) - run.created_at if run.ended else None
    return {"id": run.id, "status": status_of(run), "created_at": when(run.created_at), "took": took}


def _is_stuck(run: RunRecord) -> bool:
    now = now_millis()
    return run.live and (run.stalls > 0 or (run.needs_worker_since(now) or now) < now - OVERDUE)


def _is_held_back(store: Store, run: RunRecord) -> bool:
    if run.status != "waiting" or not (run.queue_state or run.open_from or run.bundle):
        return False
    steps = [step for step in store.steps.read(run.id, run.open_from or "") if step.method != "cancel_on"]
    has_steps = bool(steps) or next(store.steps.get_many(run.id, ["0001"]), None) is not None
    return any(step.queue_state for step in steps) or any(what_blocks(run, has_steps=has_steps))

"""How each workflow has been doing, from a sample of its newest runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, compress, islice

from crux_cloud._background import OVERDUE
from crux_cloud._store import RunRecord, Store
from crux_cloud._util import in_parallel, now_millis, time_of
from crux_cloud._workflows import status_of, what_blocks
from crux_cloud.operations._results import SampledRun, WorkflowActivity

from .common import to_timestamp

RUNS_SAMPLED = 60
_DUE_RUNS_EXAMINED = 500


def describe_activity(store: Store, workflows: Sequence[str]) -> list[WorkflowActivity]:
    samples = in_parallel(lambda name: _newest_runs(store, name), workflows)
    sampled = list(chain.from_iterable(samples))
    stuck_ids = _stuck_ids_by_workflow(store, sampled)
    blocked_counts = _blocked_counts_by_workflow(store, sampled)
    return [
        {
            "name": name,
            "runs": list(map(_describe, sample)),
            "stuck": len(stuck_ids[name]),
            "one_stuck": stuck_ids[name][0] if stuck_ids[name] else None,
            "held_back": blocked_counts[name],
        }
        for name, sample in zip(workflows, samples, strict=True)
    ]


def is_overdue_for_a_worker(run: RunRecord, now: int) -> bool:
    return (run.needs_worker_since(now) or now) < now - OVERDUE


def _newest_runs(store: Store, workflow: str) -> list[RunRecord]:
    runs, _ = store.runs.get_readable(islice(store.indexes.listed([workflow], page=RUNS_SAMPLED), RUNS_SAMPLED))
    return [run for run in runs if not run.expiring]


def _describe(run: RunRecord) -> SampledRun:
    took = time_of(run.ended) - run.created_at if run.ended else None
    return {"id": run.id, "status": status_of(run), "created_at": to_timestamp(run.created_at), "took": took}


def _stuck_ids_by_workflow(store: Store, sampled: list[RunRecord]) -> defaultdict[str, list[str]]:
    # A run that is stuck is soon no longer among the newest, but it keeps coming due.
    due, _ = store.runs.get_readable(islice(store.indexes.due_runs(), _DUE_RUNS_EXAMINED))
    stuck = {run.id: run for run in (*due, *sampled) if _is_stuck(run)}
    ids: defaultdict[str, list[str]] = defaultdict(list)
    for run in stuck.values():
        ids[run.workflow].append(run.id)
    return ids


def _is_stuck(run: RunRecord) -> bool:
    return run.live and (run.stalls > 0 or is_overdue_for_a_worker(run, now_millis()))


def _blocked_counts_by_workflow(store: Store, sampled: list[RunRecord]) -> Counter[str]:
    waiting = [run for run in sampled if run.status == "waiting"]
    blocked = compress(waiting, in_parallel(lambda run: _is_blocked(store, run), waiting))
    return Counter(run.workflow for run in blocked)


def _is_blocked(store: Store, run: RunRecord) -> bool:
    """Return whether a waiting run, or one of its steps, is in a wait queue."""
    if not (run.queue_state or run.open_from or run.bundle):
        return False
    steps = [step for step in store.steps.read(run.journal_id, run.open_from or "") if step.method != "cancel_on"]
    has_steps = bool(steps) or next(store.steps.get_many(run.journal_id, ["0001"]), None) is not None
    return any(step.queue_state for step in steps) or any(what_blocks(run, has_steps=has_steps))

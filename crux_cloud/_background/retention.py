"""Opt-in retention: which runs and events may go. The sweeper does it with the time that it has left."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

from crux_cloud._codec import log_channel
from crux_cloud._store import RunRecord, Store, from_stored, remove_event, remove_run, stored_as, to_stored
from crux_cloud._util import HOUR, id_bound, in_parallel, now_millis, time_of

_BATCH = 100


@dataclass
class RetentionRound:
    """Runs first, and then events. It is stored, so that one sweep can go on where the last one stopped."""

    cutoff: int = stored_as("cutoff")
    horizon: int = stored_as("horizon")
    """Events stay from this time on: a run that is kept may need any since its creation."""
    last_horizon: int = stored_as("last_horizon", absent=0)
    """A run that fails or is retried moves in the index, and one round can miss it. So two must agree."""
    after_run: str | None = stored_as("after_run", absent="")
    """None once the runs are done."""
    after_name: str = stored_as("after_name", absent="")


def apply_retention(store: Store, retention: int, has_time: Callable[[], bool]) -> None:
    """One round an hour."""
    lock, now = store.locks.get("retention"), now_millis()
    if lock.tick is not None and lock.tick > now:
        return
    stored = from_stored(RetentionRound, json.loads(lock.cursor)) if lock.cursor else RetentionRound(0, 0)
    is_under_way = lock.cursor and lock.tick is None
    state = stored if is_under_way else RetentionRound(now - retention, now - retention, last_horizon=stored.horizon)
    is_done = _remove_runs(store, state, has_time) and _remove_all_events(store, state, has_time)
    store.table.commit_if(
        store.locks.take(lock, tick=now + HOUR if is_done else None, cursor=json.dumps(to_stored(state)))
    )


def _remove_runs(store: Store, state: RetentionRound, has_time: Callable[[], bool]) -> bool:
    if state.after_run is None:
        return True
    workflows = store.catalog.names("workflows")
    ids = store.runs.listed(workflows, after=state.after_run, before=id_bound(state.cutoff), descending=False)
    while listed := list(islice(ids, _BATCH)):
        batch = list(store.runs.get_many(listed))
        # Parents first: a child stays for as long as its parent may read its outcome.
        for runs in ([run for run in batch if not run.parent], [run for run in batch if run.parent]):
            removed = in_parallel(partial(_remove_if_expired, store, state.cutoff), runs)
            kept = (run.created_at for run, gone in zip(runs, removed, strict=True) if not gone)
            state.horizon = min([state.horizon, *kept])
        state.after_run = listed[-1]
        if not has_time():
            return False
    state.after_run = None
    return True


def _remove_all_events(store: Store, state: RetentionRound, has_time: Callable[[], bool]) -> bool:
    for name in store.catalog.names("events", after=state.after_name):
        if not _remove_events(store, name, min(state.horizon, state.last_horizon), has_time):
            return False
        state.after_name = name
        if not has_time():
            return False
    return True


def _remove_if_expired(store: Store, cutoff: int, run: RunRecord) -> bool:
    if run.ended is None or run.closing or time_of(run.ended) >= cutoff:
        return False
    parent = store.runs.get(run.parent) if run.parent else None
    if parent and (parent.live or parent.closing or parent.status == "failed") and not parent.expiring:
        return False
    return remove_run(store, run)


def _remove_events(store: Store, name: str, horizon: int, has_time: Callable[[], bool]) -> bool:
    shapes = store.channels.shapes(name)
    ids = store.channels.pointers(log_channel(name), shapes.log_shards, before=id_bound(horizon), page=_BATCH)
    while batch := list(islice(ids, _BATCH)):
        in_parallel(partial(remove_event, store, shapes), batch)
        if not has_time():
            return False
    return True

"""Opt-in retention: which runs and events may go."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

from crux_cloud._codec import log_channel
from crux_cloud._errors import StoreError
from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._services import batches
from crux_cloud._store import RunRecord, Store, from_stored, remove_events, remove_run, stored_as, to_stored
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
    after_event: str = stored_as("after_event", absent="")
    """Within the name after that."""


class Removal(NamedTuple):
    """A batch of runs to remove if they ended before `cutoff`, or of one name's events."""

    ids: list[str]
    cutoff: int
    event_name: str | None = None


Remove = Callable[[Removal], None]


def apply_retention(store: Store, retention: int, have_removed: Remove, has_time: Callable[[], bool]) -> None:
    """One round an hour."""
    lock, now = store.locks.get("retention"), now_millis()
    if lock.tick is not None and lock.tick > now:
        return
    stored = from_stored(RetentionRound, json.loads(lock.cursor)) if lock.cursor else RetentionRound(0, 0)
    is_under_way = lock.cursor and lock.tick is None
    state = stored if is_under_way else RetentionRound(now - retention, now - retention, last_horizon=stored.horizon)
    is_done = False
    for removal in chain(_runs(store, state), _events(store, state)):
        if removal:
            have_removed(removal)
        if not has_time():
            break
    else:
        is_done = True
    store.table.commit_if(
        store.locks.take(lock, tick=now + HOUR if is_done else None, cursor=json.dumps(to_stored(state)))
    )


def _runs(store: Store, state: RetentionRound) -> Iterator[Removal]:
    if state.after_run is None:
        return
    workflows = list(store.catalog.names("workflows"))
    old_runs = partial(store.indexes.listed, workflows, before=id_bound(state.cutoff), descending=False)
    for ids in batches(old_runs(after=state.after_run, page=5 * _BATCH), _BATCH):
        state.after_run = ids[-1]
        yield Removal(ids, state.cutoff)
    if oldest_kept := next(old_runs(page=1), None):
        # A batch's run has the time of its first event, and an older one may commit after that.
        state.horizon = min(state.horizon, time_of(oldest_kept) - COMMIT_WINDOW)
    state.after_run = None


def _events(store: Store, state: RetentionRound) -> Iterator[Removal | None]:
    horizon = min(state.horizon, state.last_horizon)
    for name in store.catalog.names("events", after=state.after_name):
        shards = store.channels.shapes(name).log_shards
        pointers = store.channels.pointers(
            log_channel(name), shards, state.after_event, id_bound(horizon), page=5 * _BATCH
        )
        for ids in batches(pointers, _BATCH):
            state.after_event = ids[-1]
            yield Removal(ids, horizon, name)
        state.after_name, state.after_event = name, ""
        yield None  # The time may run out among many names that have nothing to remove.


def remove(store: Store, removal: Removal) -> None:
    if removal.event_name:
        remove_events(store, store.channels.shapes(removal.event_name), removal.ids)
        return
    found, _ = store.runs.get_readable(removal.ids)
    # Parents first: a child stays for as long as its parent may read its outcome.
    for runs in ([run for run in found if not run.parent], [run for run in found if run.parent]):
        in_parallel(partial(_remove_if_expired, store, removal.cutoff), runs)


def _remove_if_expired(store: Store, cutoff: int, run: RunRecord) -> None:
    if run.ended is None or run.closing or time_of(run.ended) >= cutoff:
        return
    try:
        parent = store.runs.get(run.parent) if run.parent else None
        is_needed = parent and (parent.live or parent.closing or parent.status == "failed") and not parent.expiring
        if not is_needed:
            remove_run(store, run)
    except StoreError as error:
        if error.code != "newer_format":  # That is left for the code that wrote it.
            raise

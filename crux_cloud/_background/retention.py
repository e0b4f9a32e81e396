"""Opt-in retention: which runs and events may go.

A round first removes runs, and learns from those that stay what they hold. It then removes the events that no run holds
in this round or the last: a run that fails or is retried moves in the index, and one round can miss it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from crux_cloud._builtins import REPLAY
from crux_cloud._codec import log_channel
from crux_cloud._errors import StoreError
from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._services import batches
from crux_cloud._store import (
    EVERY_NAME,
    EVERY_PAYLOAD,
    Gone,
    RunRecord,
    Store,
    expire_payloads,
    from_stored,
    remove_events,
    remove_run,
    stored_as,
    to_stored,
)
from crux_cloud._util import HOUR, id_bound, in_parallel, now_millis, time_of
from crux_cloud._workflows import owes_undos

from .retained import retain_for

_BATCH = 100
_PATIENCE = 3 * HOUR  # For the batches of runs that were handed out.


@dataclass
class RetentionRound:
    """It is stored, so that one sweep can go on where the last one stopped."""

    cutoff: int = stored_as("cutoff")
    horizon: int = stored_as("horizon")
    """Events stay from this time on. It is 0 if the round couldn't learn what every run holds."""
    last_horizon: int = stored_as("last_horizon", absent=0)
    number: int = stored_as("number", absent=0)
    after_run: str | None = stored_as("after_run", absent="")
    """None once the runs are done."""
    awaits_until: int = stored_as("awaits_until", absent=0)
    after_name: str = stored_as("after_name", absent="")
    after_event: str = stored_as("after_event", absent="")
    """Within the name after that."""


class Removal(NamedTuple):
    """A batch of runs to remove if they ended before `cutoff`, or of one name's events."""

    ids: list[str]
    cutoff: int
    event_name: str | None = None
    only_payloads: bool = False
    round: int = 0
    after: str = ""
    """The run after which it begins. It tells the batch from the others of its round."""


Remove = Callable[[Removal], None]


def apply_retention(store: Store, retention: int, have_removed: Remove, has_time: Callable[[], bool]) -> None:
    """One round an hour."""
    lock, now = store.locks.get("retention"), now_millis()
    if lock.tick is not None and lock.tick > now:
        return
    state = from_stored(RetentionRound, json.loads(lock.cursor)) if lock.cursor else RetentionRound(0, 0)
    if lock.tick is not None or not lock.cursor:
        state = RetentionRound(now - retention, now - retention, state.horizon, state.number + 1)
        store.retained.begin(state.number)

    def finishes(removals: Iterator[Removal | None]) -> bool:
        for removal in removals:
            if removal:
                have_removed(removal)
            if not has_time():
                return False
        return True

    is_done = finishes(_runs(store, state)) and _is_all_reported(store, state) and finishes(_events(store, state))
    store.commit_if(store.locks.take(lock, tick=now + HOUR if is_done else None, cursor=json.dumps(to_stored(state))))


def _runs(store: Store, state: RetentionRound) -> Iterator[Removal]:
    if state.after_run is None:
        return
    for ids in batches(_that_may_hold_old_events(store, state.after_run, id_bound(state.cutoff)), _BATCH):
        after, state.after_run = state.after_run, ids[-1]
        yield Removal(ids, state.cutoff, round=state.number, after=after)
    state.after_run, state.awaits_until = None, now_millis() + _PATIENCE


def _that_may_hold_old_events(store: Store, after: str, cutoff: str) -> Iterator[str]:
    """Old runs, and those of recent replays, whose ids begin as their job's does."""
    listed = partial(store.indexes.listed, list(store.catalog.names("workflows")), descending=False, page=5 * _BATCH)
    yield from listed(after=after, before=cutoff)
    for job in store.indexes.listed([REPLAY], after=max(cutoff, after[:16]), descending=False):
        yield from listed(after=max(after, job[:16]), before=f"{job[:16]}g")


def _is_all_reported(store: Store, state: RetentionRound) -> bool:
    if store.retained.are_all_in(state.number):
        return True
    if now_millis() < state.awaits_until:
        return False
    state.horizon = 0
    return True


def _events(store: Store, state: RetentionRound) -> Iterator[Removal | None]:
    # A batch's run has the time of its first event, and an older one may commit after that.
    horizon = max(min(state.horizon, state.last_horizon) - COMMIT_WINDOW, 0)
    wholly_before = min(horizon, store.retained.since(EVERY_NAME))
    for name in store.catalog.names("events", after=state.after_name) if horizon else ():
        read = partial(store.channels.pointers, log_channel(name), store.channels.shapes(name).log_shards)
        for ids in batches(read(state.after_event, id_bound(wholly_before), page=5 * _BATCH), _BATCH):
            state.after_event = ids[-1]
            yield Removal(ids, horizon, name)
        if wholly_before < horizon:
            after, before = (
                max(state.after_event, id_bound(wholly_before)),
                min(horizon, store.retained.since(name), store.retained.since(EVERY_PAYLOAD)),
            )
            for ids in batches(read(after, id_bound(before), lacking=Gone.EXPIRED), _BATCH):
                state.after_event = ids[-1]
                yield Removal(ids, horizon, name, only_payloads=True)
        state.after_name, state.after_event = name, ""
        yield None  # The time may run out among many names that have nothing to remove.


def remove(store: Store, removal: Removal) -> None:
    if removal.event_name:
        act = expire_payloads if removal.only_payloads else remove_events
        act(store, store.channels.shapes(removal.event_name), removal.ids, removal.cutoff)
        return
    found, unreadable = store.runs.get_readable(removal.ids)
    kept = []
    # Parents first: a child stays for as long as its parent may read its outcome.
    for runs in ([run for run in found if not run.parent], [run for run in found if run.parent]):
        are_removed = in_parallel(partial(_remove_if_expired, store, removal.cutoff), runs)
        kept += [run for run, is_removed in zip(runs, are_removed, strict=True) if not is_removed]
    retain_for(store, removal.round, kept, unreadable)


def _remove_if_expired(store: Store, cutoff: int, run: RunRecord) -> bool:
    if run.ended is None or run.closing or time_of(run.ended) >= cutoff:
        return False
    try:
        parent = store.runs.get(run.parent) if run.parent else None
        is_needed = parent and (parent.closing or parent.may_go_on) and not parent.expiring
        return not (is_needed or owes_undos(store, run)) and remove_run(store, run)
    except StoreError as error:
        if error.code != "newer_format":  # That is left for the code that wrote it.
            raise
        return False

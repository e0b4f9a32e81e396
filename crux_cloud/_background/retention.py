"""Opt-in retention: which runs and events may go.

A round first removes runs, and learns which events are retained for the runs that stay. It then removes the events
that weren't retained in this round or the last: a run that fails or is retried moves in the index, and one round can
miss it.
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
_PATIENCE = 3 * HOUR  # How long a round waits for the batches of runs that were handed out.
_TIME_DIGITS = 16  # An id begins with 12 hex digits of time and 4 of a sequence number.


@dataclass
class RetentionRound:
    """How far a round has got. It is stored, so that one sweep can go on where the last one stopped."""

    cutoff: int = stored_as("cutoff")
    """Runs that ended before this time may go."""
    horizon: int = stored_as("horizon")
    """Events stay from this time on. It is 0 if the round couldn't learn what every run needs."""
    last_horizon: int = stored_as("last_horizon", absent=0)
    number: int = stored_as("number", absent=0)
    after_run: str | None = stored_as("after_run", absent="")
    """The last run that was dealt with, or None once all the runs are done."""
    awaits_until: int = stored_as("awaits_until", absent=0)
    """When the round stops waiting for the batches of runs that were handed out."""
    after_name: str = stored_as("after_name", absent="")
    """The last event name that is done."""
    after_event: str = stored_as("after_event", absent="")
    """The last event that was dealt with, of the name after `after_name`."""


class Removal(NamedTuple):
    """A batch of runs to remove if they ended before `cutoff`, or of one name's events."""

    ids: list[str]
    cutoff: int
    event_name: str | None = None
    only_payloads: bool = False
    round: int = 0
    after: str = ""
    """The run after which the batch begins, which tells it from the other batches of its round."""


Remove = Callable[[Removal], None]


def apply_retention(store: Store, retention: int, have_removed: Remove, has_time: Callable[[], bool]) -> None:
    """Go on with the round under way for as long as there is time, or begin one an hour after the last has ended."""
    lock = store.locks.get("retention")
    now = now_millis()
    next_round_at = lock.tick  # None while a round is under way.
    if next_round_at is not None and next_round_at > now:
        return
    state = from_stored(RetentionRound, json.loads(lock.cursor)) if lock.cursor else RetentionRound(0, 0)
    is_under_way = next_round_at is None and bool(lock.cursor)
    if not is_under_way:
        cutoff = now - retention
        state = RetentionRound(cutoff, horizon=cutoff, last_horizon=state.horizon, number=state.number + 1)
        store.retained.begin(state.number)

    def finishes(removals: Iterator[Removal | None]) -> bool:
        for removal in removals:
            if removal:
                have_removed(removal)
            if not has_time():
                return False
        return True

    is_done = (
        finishes(_run_removals(store, state))
        and _stop_waiting_for_runs(store, state)
        and finishes(_event_removals(store, state))
    )
    next_round_at = now + HOUR if is_done else None
    store.commit_if(store.locks.take(lock, tick=next_round_at, cursor=json.dumps(to_stored(state))))


def _run_removals(store: Store, state: RetentionRound) -> Iterator[Removal]:
    """Yield the batches of runs that the round has left, and move `state` past each."""
    if state.after_run is None:
        return
    for ids in batches(_runs_that_may_need_old_events(store, state.after_run, id_bound(state.cutoff)), _BATCH):
        after = state.after_run
        state.after_run = ids[-1]
        yield Removal(ids, state.cutoff, round=state.number, after=after)
    state.after_run = None
    state.awaits_until = now_millis() + _PATIENCE


def _runs_that_may_need_old_events(store: Store, after: str, cutoff: str) -> Iterator[str]:
    """Yield the ids of old runs, and then those of the runs that recent event replays have started."""
    listed = partial(store.indexes.listed, list(store.catalog.names("workflows")), descending=False, page=5 * _BATCH)
    yield from listed(after=after, before=cutoff)
    for job in store.indexes.listed([REPLAY], after=max(cutoff, after[:_TIME_DIGITS]), descending=False):
        prefix = job[:_TIME_DIGITS]  # The ids of a job's runs begin as its own does.
        yield from listed(after=max(after, prefix), before=f"{prefix}g")  # "g" sorts after every hex digit.


def _stop_waiting_for_runs(store: Store, state: RetentionRound) -> bool:
    """Return whether the round may go on to events: every batch of runs has reported, or is given up on.

    If a batch is given up on, the round removes no events.
    """
    if store.retained.have_all_reported(state.number):
        return True
    if now_millis() < state.awaits_until:
        return False
    state.horizon = 0
    return True


def _event_removals(store: Store, state: RetentionRound) -> Iterator[Removal | None]:
    """Yield the batches of events that the round has left, and move `state` past each.

    None comes after each name, since the time may run out among many names that have nothing to remove.
    """
    # A batch's run has the time of its first event, and an older one may commit after that.
    horizon = max(min(state.horizon, state.last_horizon) - COMMIT_WINDOW, 0)
    # From here to the horizon, events keep their items and pointers, and can lose only their payloads.
    items_stay_from = min(horizon, store.retained.since(EVERY_NAME))
    if not horizon:
        return
    for name in store.catalog.names("events", after=state.after_name):
        read_log = partial(store.channels.pointers, log_channel(name), store.channels.shapes(name).log_shards)
        for ids in batches(read_log(state.after_event, id_bound(items_stay_from), page=5 * _BATCH), _BATCH):
            state.after_event = ids[-1]
            yield Removal(ids, horizon, name)
        if items_stay_from < horizon:
            after = max(state.after_event, id_bound(items_stay_from))
            payloads_stay_from = min(horizon, store.retained.since(name), store.retained.since(EVERY_PAYLOAD))
            for ids in batches(read_log(after, id_bound(payloads_stay_from), lacking=Gone.EXPIRED), _BATCH):
                state.after_event = ids[-1]
                yield Removal(ids, horizon, name, only_payloads=True)
        state.after_name = name
        state.after_event = ""
        yield None


def remove(store: Store, removal: Removal) -> None:
    """Remove whatever in the batch may go."""
    if not removal.event_name:
        _remove_runs(store, removal)
        return
    shapes = store.channels.shapes(removal.event_name)
    if removal.only_payloads:
        expire_payloads(store, shapes, removal.ids, removal.cutoff)
    else:
        remove_events(store, shapes, removal.ids, removal.cutoff)


def _remove_runs(store: Store, removal: Removal) -> None:
    """Remove the runs that have expired, and retain the events that the others need."""
    found, unreadable = store.runs.get_readable(removal.ids)
    roots = [run for run in found if not run.parent]
    children = [run for run in found if run.parent]
    kept = []
    for runs in (roots, children):  # Parents first: a child stays for as long as its parent may read its outcome.
        are_removed = in_parallel(partial(_remove_if_expired, store, removal.cutoff), runs)
        kept += [run for run, is_removed in zip(runs, are_removed, strict=True) if not is_removed]
    retain_for(store, removal.round, kept, unreadable)


def _is_needed_by_parent(store: Store, run: RunRecord) -> bool:
    parent_id = run.mapped_by or run.parent  # A retry of that run reopens even a root or a page that was cancelled.
    parent = store.runs.get(parent_id) if parent_id else None
    if parent is None or parent.expiring:
        return _is_awaited_by_page(store, run)
    # A repair finds a map's children, and loose runs, only through the runs above them.
    leads_to_others = run.map_terms or run.has_loose_runs
    return bool(parent.closing or parent.may_go_on or leads_to_others) or _is_awaited_by_page(store, run)


def _is_awaited_by_page(store: Store, run: RunRecord) -> bool:
    """A bug can leave a map at work after the run that took it has ended."""
    parent = store.runs.get(run.parent) if run.parent and run.mapped_by not in (None, run.parent) else None
    return parent is not None and bool(parent.live or parent.closing)


def _remove_if_expired(store: Store, cutoff: int, run: RunRecord) -> bool:
    if run.ended is None or run.closing or time_of(run.ended) >= cutoff:
        return False
    try:
        if _is_needed_by_parent(store, run) or owes_undos(store, run):
            return False
        return remove_run(store, run)
    except StoreError as error:
        if error.code != "newer_format":  # Such a run is left for the code that wrote it.
            raise
        return False

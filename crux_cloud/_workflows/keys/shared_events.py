"""Shared events: those that both trigger a keyed workflow and end its waits, as a chat's messages do.

Such an event has a run of its own, and can also end a wait of the run that holds the key. Only one of them may handle
it. So two things are stored:

- A holder's `awaited` lists the channels in which it has waited for shared events.
- An event's `taken_by` names the run that has *taken* it under each key, by a wait or by a hand-over.

One run holds a key at a time, and all that it took is noted before the next has the key: see `handover.py`.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from crux_cloud._codec import Match, channel_of, compact_json
from crux_cloud._events import Channel, Consumers
from crux_cloud._store import EventRecord, RunRecord, Store

# They are in the run's item. Beyond these, a name's log stands for all of its channels.
_MAX_AWAITED = 20

EVENT_TAKEN = "event taken"
"""In the place of a step's position, it wakes a run whose event the key's holder has taken."""


class Lender(NamedTuple):
    """A holder whose descendants' waits count as its own: see `lending.py`."""

    run: str
    workflow: str
    lock: str

    def write(self) -> str:
        return compact_json(self)


def lenders_of(run: RunRecord) -> list[Lender]:
    stored = map(json.loads, sorted(run.lenders))
    return [Lender(run_id, workflow, lock) for run_id, workflow, lock, *_newer_fields in stored]


def shared_with_trigger(consumers: Consumers, workflow: str, sources: Iterable[tuple[str, Match]]) -> list[Channel]:
    """Return those of a wait's channels whose events may also trigger a run that wants a key of this workflow."""
    selectors = consumers.keyed_triggers.get(workflow, ())
    return [
        Channel.of(name, match)
        for name, match in sources
        if any(selector.pattern.matches(name) and not selector.match.excludes(match) for selector in selectors)
    ]


def newly_awaited(run: RunRecord, channels: Iterable[Channel]) -> frozenset[str]:
    """Return what must be added to the run's `awaited` for it to cover these channels."""
    new_channels = set()
    their_logs = set()
    for channel in channels:
        text = compact_json(channel)
        log = compact_json(Channel.of(channel.name, Match()))
        if text not in run.awaited and log not in run.awaited:
            new_channels.add(text)
            their_logs.add(log)
    all_fit = len(run.awaited) + len(new_channels) <= _MAX_AWAITED
    return frozenset(new_channels if all_fit else their_logs)


def read_awaited(awaited: Collection[str]) -> list[Channel]:
    stored = map(json.loads, sorted(awaited))
    return [Channel(name, tuple(map(tuple, paths)), channel_id) for name, paths, channel_id, *_newer_fields in stored]


def is_awaited(awaited: Collection[str], name: str, payload: Any) -> bool:
    """Return whether an event with this name and payload is in one of the awaited channels."""
    return any(channel_of(name, channel.paths, payload) == channel.id for channel in read_awaited(awaited))


def taker_name(lock: str, run: RunRecord) -> str:
    """Return how an event's `taken_by` names this run under this key. A chain of successors counts as one run."""
    return f"{lock}:{run.first or run.id}"


def other_taker(event: EventRecord, lock: str, run: RunRecord) -> str | None:
    """Return the id of another run that has taken the event under this key, if one has."""
    others = [taker for taker in event.taken_by if taker.startswith(lock) and taker != taker_name(lock, run)]
    if not others:
        return None
    _lock, _colon, run_id = min(others).partition(":")
    return run_id


def own_run_of(store: Store, event: EventRecord, workflow: str) -> RunRecord | None:
    """Read the run of this workflow that the event itself triggered."""
    return store.runs.get(RunRecord.derive_id(event.id, workflow))


def was_handled_by_another(store: Store, event: EventRecord, holder: RunRecord) -> bool:
    """Return whether another holder of the key has the event, by a wait or as its trigger."""
    if other_taker(event, holder.key_lock or "", holder):
        return True
    own_run = own_run_of(store, event, holder.workflow)
    if own_run is None:
        return False
    if own_run.confinement != holder.confinement:  # It has a lock of its own for the same key, so it isn't skipped.
        return own_run.key_shown == holder.key_shown
    is_the_holder = own_run.id == (holder.first or holder.id)
    return own_run.key_lock == holder.key_lock and not is_the_holder

"""The events that a keyed run both is triggered by and waits for, as a chat's run is by its messages.

Such an event has a run of its own, and can also end a wait of the run that holds the key. Only one of them may handle
it. A holder notes the channels in which it has *awaited* such events, and an event is marked once a run has *taken* it.
One run holds a key at a time, and its marks are complete before the next has the key: see `handover.py`.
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


class Lender(NamedTuple):
    """A holder whose descendants' waits count as its own: see `lending.py`."""

    run: str
    workflow: str
    lock: str

    def write(self) -> str:
        return compact_json(self)


def lenders_of(run: RunRecord) -> list[Lender]:
    return [Lender(*json.loads(text)[:3]) for text in sorted(run.lenders)]


def shared_with_trigger(consumers: Consumers, workflow: str, sources: Iterable[tuple[str, Match]]) -> list[Channel]:
    """Those of a wait's channels whose events may also trigger a run that would want a key of this workflow."""
    trigger = consumers.taking_turns.get(workflow, ())
    return [
        Channel.of(name, match)
        for name, match in sources
        if any(each.pattern.matches(name) and not each.match.excludes(match) for each in trigger)
    ]


def newly_awaited(run: RunRecord, channels: Iterable[Channel]) -> frozenset[str]:
    """What the run's `awaited` lacks of these channels."""
    logs = {channel: compact_json(Channel.of(channel.name, Match())) for channel in channels}
    lacking = {compact_json(channel): log for channel, log in logs.items() if log not in run.awaited}
    fits = len(run.awaited.union(lacking)) <= _MAX_AWAITED
    return frozenset(text if fits else log for text, log in lacking.items() if text not in run.awaited)


def read_awaited(awaited: Collection[str]) -> list[Channel]:
    stored = map(json.loads, sorted(awaited))
    return [Channel(name, tuple(map(tuple, paths)), id_) for name, paths, id_, *_ in stored]


def is_awaited(awaited: Collection[str], name: str, payload: Any) -> bool:
    return any(channel_of(name, channel.paths, payload) == channel.id for channel in read_awaited(awaited))


def mark_of(lock: str, run: RunRecord) -> str:
    """What an event is marked with when this run takes it. A chain of successors counts as one run."""
    return f"{lock}:{run.first or run.id}"


def other_taker(event: EventRecord, lock: str, run: RunRecord) -> str | None:
    """The id of another run that has taken the event under this key."""
    others = sorted(mark for mark in event.taken_by if mark.startswith(lock) and mark != mark_of(lock, run))
    return others[0].partition(":")[2] if others else None


def was_handled_by_another(store: Store, event: EventRecord, holder: RunRecord) -> bool:
    """Whether an earlier holder of the key has had the event, by a wait or as its trigger."""
    if other_taker(event, holder.key_lock or "", holder):
        return True
    own_run = store.runs.get(RunRecord.derive_id(event.id, holder.workflow))
    return own_run is not None and own_run.key_lock == holder.key_lock and own_run.id != (holder.first or holder.id)

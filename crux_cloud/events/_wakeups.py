"""What an emit does about the waiters that it matches.

Each is *delivered* its result in the transaction if that is certainly right. Otherwise its run is *poked* in the
transaction, and the worker decides. Those that fit neither way are left to a fan-out run, which commits with
the event.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from crux_cloud.store import EventRecord, RunRecord, Shape, Shapes, Store, Survey, Waiter, Write
from crux_cloud.values import _clock
from crux_cloud.values._json import dumps
from crux_cloud.values._matching import channel_of
from crux_cloud.values._safeguards import SWITCHED_OFF, Safeguard

from ._looking import behind, in_window
from ._shapes import catch_up, is_complete

FAN_OUT = "crux.fan-out"
MAX_COUNTED = 1000


@dataclass(frozen=True)
class Audience:
    """One of an event's channels, and who waits there."""

    shape: Shape
    channel: str
    survey: Survey


def find_audiences(store: Store, shapes: Shapes, payload: Any, limit: int = MAX_COUNTED) -> list[Audience]:
    channels = ((shape, channel_of(shapes.name, shape.paths, payload)) for shape in shapes.all)
    return [
        Audience(shape, channel, store.channels.survey(channel, shape.shards, limit))
        for shape, channel in channels
        if channel
    ]


def earliest_id(audiences: Sequence[Audience]) -> str:
    """An event comes after the waits that it finds armed, even if its emitter's clock is behind theirs."""
    waiters = (waiter for audience in audiences for waiter in audience.survey.waiters)
    return max((waiter.cursor for waiter in waiters if waiter.cursor <= waiter.armed), default="")


def fan_out(store: Store, event: EventRecord, audience: Audience) -> list[Write]:
    run = RunRecord(
        id=RunRecord.derive_id(event.id, audience.channel),
        workflow=FAN_OUT,
        status="queued",
        input=dumps({"channel": audience.channel}),
        cause=event.id,
    )
    return store.runs.create(run)


@dataclass
class Wakeups:
    writes: list[Write] = field(default_factory=list)
    run_of: dict[Write, str] = field(default_factory=dict)
    queueing: set[Write] = field(default_factory=set)
    """Those among `writes` whose only condition is that the run is live."""
    woken: int = 0
    deferred: int = 0


def plan_wakeups(
    store: Store,
    shapes: Shapes,
    event: EventRecord,
    audiences: Sequence[Audience],
    *,
    room: int,
    ended: Collection[str],
    untouchable: Collection[str],
) -> Wakeups:
    """`room` is how many writes the transaction has left. The writes exceed it only if fan-outs alone do."""
    plan = Wakeups()
    fan_outs = {audience.channel: fan_out(store, event, audience) for audience in audiences if audience.survey.waiters}
    room -= sum(map(len, fan_outs.values()))
    positions: dict[str, list[str]] = defaultdict(list)
    matched: set[tuple[str, str]] = set()
    delivered = 0
    for audience in audiences:
        waiters = [w for w in audience.survey.waiters if in_window(w, event.id) and w.run not in ended]
        certain = _certain(store, shapes, audience, waiters)
        waiters = _still_armed(store, waiters, certain)
        matched.update((waiter.run, waiter.position) for waiter in waiters if waiter.role != "candidate")
        left_over = audience.survey.has_more
        for waiter in waiters:
            writes = []
            if waiter in certain:
                writes = [store.steps.deliver(waiter, event, _clock.now()), store.channels.disarm(waiter)]
            cost = len(writes) + (waiter.run not in positions)
            if cost > room or waiter.run in untouchable:
                left_over = True
                continue
            room -= cost
            delivered += bool(writes)
            positions[waiter.run].append(waiter.position)
            plan.run_of.update(dict.fromkeys(writes, waiter.run))
        if left_over:
            plan.writes += fan_outs[audience.channel]
    for run_id, touched in positions.items():
        write = store.runs.wake(run_id, touched)
        plan.run_of[write] = run_id
        plan.queueing.add(write)
    plan.writes += plan.run_of
    plan.woken = min(len(matched), MAX_COUNTED)
    plan.deferred = plan.woken - delivered
    return plan


def _certain(store: Store, shapes: Shapes, audience: Audience, waiters: list[Waiter]) -> set[Waiter]:
    """The waiters for which no earlier event can be outstanding."""
    simple = [waiter for waiter in waiters if waiter.role == "only"]
    if not simple:
        return set()
    pointers = audience.survey.pointers
    earliest = min(waiter.cursor for waiter in simple)
    if not is_complete(audience.shape, earliest):
        if not catch_up(store, shapes, audience.shape, earliest):
            return set()
        pointers = None
    if Safeguard.SEEN_CHECK in SWITCHED_OFF:
        return set(simple)
    return set(simple) - set(behind(store, audience.shape, simple, pointers))


def _still_armed(store: Store, waiters: list[Waiter], certain: set[Waiter]) -> list[Waiter]:
    """The event that puts a waiter in doubt may be the very one that has just released it, in a racing emit."""
    doubted = [waiter for waiter in waiters if waiter.role == "only" and waiter not in certain]
    released = {waiter.key for waiter in doubted} - {waiter.key for waiter in store.channels.current(doubted)}
    return [waiter for waiter in waiters if waiter.key not in released]

"""Reconciling: an emit and a wait can cross, each missing the other, so each is checked again once it is stored."""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from crux_cloud._store import EventRecord, Shape, Store, Waiter
from crux_cloud._util import in_parallel

from .consumers import Bundled, Consumers
from .index import behind, catch_up, index_events, read_channels

# More waiters than this go to a fan-out run, so that the relay never holds up its shard.
_RELAY_PAGE = 50


class Reconciler:
    """For one batch of items that are all committed, so that one read of a name's shapes serves them all."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._shapes = functools.cache(store.channels.shapes)

    def read_shapes(self, names: Iterable[str]) -> None:
        """Beforehand, so that threads which need the same ones don't each read them."""
        in_parallel(self._shapes, sorted(names))

    def event(self, event: EventRecord, payload: Callable[[], Any], consumers: Consumers) -> None:
        store = self._store
        for response in consumers.responses(store, event, payload, was_stored=True):  # The emitter's code is older.
            if isinstance(response, Bundled):
                response.commit_after(store, event.id)
            else:
                store.commit_if(*response.writes)
        shapes = self._shapes(event.name)
        for shape in shapes.all:
            if shape.paths and shape.id not in event.shapes:
                index_events(store, shape, [event])
        for channel in read_channels(store, shapes, payload(), _RELAY_PAGE) if shapes.all else ():
            if channel.read.has_more:
                store.commit_if(*consumers.fan_out(store, event, channel.id).writes)
            else:
                self._notify(self._behind(channel.shape, channel.read.waiters, channel.read.pointers))

    def waiters(self, waiters: Iterable[Waiter], *, with_log: bool = False) -> None:
        """`with_log` is for when the events' own reconciling may have been lost, and with it their pointers."""
        channels: dict[str, list[Waiter]] = defaultdict(list)
        for waiter in waiters:
            channels[waiter.channel].append(waiter)
        groups = list(channels.values())
        self.read_shapes({group[0].name for group in groups})
        behind_in_each = in_parallel(functools.partial(self._behind_in_channel, with_log=with_log), groups)
        self._notify([waiter for each in behind_in_each for waiter in each])

    def _behind_in_channel(self, group: list[Waiter], *, with_log: bool) -> list[Waiter]:
        shapes = self._shapes(group[0].name)
        shape = shapes.find(tuple(map(tuple, json.loads(group[0].shape))))
        earliest = min(waiter.cursor for waiter in group)
        if shape is None or (with_log and not catch_up(self._store, shapes, shape, earliest)):
            return group  # A worker's scan will register the shape again, or has the time to catch it up.
        return self._behind(shape, group)

    def _behind(self, shape: Shape, waiters: Sequence[Waiter], pointers: list[str] | None = None) -> list[Waiter]:
        suspects = set(behind(self._store, shape, waiters, pointers))
        # One that has been released or armed anew since it was read needs nothing from here.
        in_order = [waiter for waiter in waiters if waiter in suspects]
        return [waiter for waiter in self._store.channels.current(in_order) if waiter in suspects]

    def _notify(self, waiters: Sequence[Waiter]) -> None:
        positions: dict[str, list[str]] = defaultdict(list)
        for waiter in waiters:
            positions[waiter.run].append(waiter.position)
        store = self._store
        in_parallel(lambda run: store.commit_if(store.runs.wake(run, positions[run])), list(positions))

"""Limits as they were declared, and how many each of their wait queues lets through."""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import QueueHeader, QueueKind, Store, WaitQueue
from crux_cloud._user_code import check_function
from crux_cloud._util import VERIFY, check_name, digits_or_same, now_millis, to_millis

from .pacing import Rate, divide_rounding_up

MAX_CONCURRENCY = 1000
MAX_BURST = 1000
MAX_LIMITS = 5
_SHORTEST_INTERVAL = 1000  # Microseconds.
_DRAINING_CAPACITY = 100
"""The slots of a queue that no longer limits anything. Each holder leaves it, and grants its slot to the next."""
_MICROSECONDS_GRANTED_AHEAD = 800_000

LimitKey = str | Callable[..., Any]


class Limit:
    """A cap on concurrency or rate, made by `app.limit`. All the workflows and steps that name it share it."""

    def __init__(self, name: str, concurrency: int | None, rate: str | None, burst: int, key: LimitKey = "") -> None:
        self.name = check_name(name, "Limit name", reserved=name == VERIFY)
        """The name that it was declared with."""
        self.concurrency = concurrency
        """How many may be under way at once, or None for any number."""
        self.rate = rate
        """How many may start in a span, such as `"10/s"`, or None for any number."""
        self.burst = burst
        """How many may start together after a quiet time."""
        self._key = key
        if concurrency is None and rate is None:
            raise ConfigError(f"Limit {name!r} needs a concurrency=, a rate= or both.")
        if concurrency is not None:
            _check_count(concurrency, f"The concurrency of limit {name!r}", MAX_CONCURRENCY)
        _check_count(burst, f"The burst of limit {name!r}", MAX_BURST)
        if rate is None and burst != 1:
            raise ConfigError(f"Limit {name!r} has a burst= but no rate=. Give it a rate, or leave the burst out.")
        self._rate = None if rate is None else Rate(_interval_of(rate), burst)

    def __repr__(self) -> str:
        return f"<Limit {self.name!r}>"

    def per(self, key: LimitKey) -> Limit:
        """Return this limit applied to each key separately, such as to each tenant.

        `key` is text, or a function of the workflow's input or of the step's arguments.
        """
        if not (isinstance(key, str) and key):
            check_function(key, f"The key of limit {self.name!r}, unless it is text that isn't empty,")
        return Limit(self.name, self.concurrency, self.rate, self.burst, key)


def _check_count(count: object, what: str, most: int) -> None:
    if type(count) is not int or not 1 <= count <= most:
        raise ConfigError(f"{what} must be a whole number from 1 to {most:,}, not {quote(count)}.")


def _interval_of(rate: object) -> int:
    """Return the microseconds between two starts at a rate such as "10/s"."""
    pattern = r" *(?P<count>[1-9][0-9]{0,11}) */ *(?P<span>\S.*?) *"
    parts = re.fullmatch(pattern, rate) if isinstance(rate, str) else None
    span = _millis_in(parts["span"]) if parts else 0
    if not (parts and span):
        raise ConfigError(
            f'{quote(rate)} is not a rate. Give a count and a span, such as "10/s", "100/m" or "5000/1h".'
        )
    interval = divide_rounding_up(span * 1000, int(parts["count"]))
    if interval < _SHORTEST_INTERVAL:
        raise ConfigError(
            f"The rate {quote(rate)} is over 1,000 a second, which is the limit. Split it with .per(key)."
        )
    return interval


def _millis_in(span: str) -> int:
    """Return the length of a span such as "5m", or of a bare unit such as "m". Return 0 for anything else."""
    try:
        return to_millis(span if span[0].isdigit() else f"1{span}")
    except ConfigError:
        return 0


def check_limits(given: object, what: str) -> tuple[Limit, ...]:
    """Check what a user gave as `limit=`, and return it as a tuple."""
    limits = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(limit, Limit) for limit in limits):
        raise ConfigError(f"The limit= of {what} takes what app.limit returns, or a list of those.")
    if len(limits) > MAX_LIMITS:
        raise ConfigError(f"The limit= of {what} takes {MAX_LIMITS} limits at most.")
    return limits


def _acquiring_order(queue: WaitQueue) -> tuple[bool, bool, str, str]:
    """Put slots before rates, and one key's queues before those that everyone shares."""
    is_rate = queue.kind == QueueKind.RATE
    is_shared = not queue.key
    return is_rate, is_shared, queue.name, queue.id


def key_functions(limits: Sequence[Limit]) -> list[Callable[..., Any]]:
    keys = [limit._key for limit in limits]  # noqa: SLF001
    return [key for key in keys if not isinstance(key, str)]


def checked_key(given: object, whose: str) -> str:
    """Check what a user's key function returned, and return it as text."""
    key = digits_or_same(given)
    if not isinstance(key, str) or not key:
        found = "empty text" if isinstance(key, str) else type(key).__name__
        message = f"The key of {whose} must return text that isn't empty, or a whole number, not {found}."
        raise ConfigError(message, code="invalid_key")
    return key


class Limits:
    """An app's limits. A wait queue doesn't store its capacity, so that a deploy takes effect on what is waiting."""

    def __init__(self) -> None:
        self._declared: dict[str, Limit] = {}
        self._in_force = self._declared
        self._users: dict[str, set[str]] = defaultdict(set)

    def add(self, limit: Limit) -> None:
        if limit.name in self._declared:
            raise ConfigError(f"There is already a limit named {limit.name!r}. Use that one.", code="duplicate_limit")
        self._declared[limit.name] = limit

    def check_own(self, limits: Iterable[Limit]) -> None:
        for limit in limits:
            if limit.name not in self._declared:
                raise ConfigError(f"Limit {limit.name!r} belongs to another app. Declare it with this one's limit().")

    def note_user(self, user: str, limits: Sequence[Limit]) -> None:
        """Note, for the manifest, that a workflow or a step uses these limits."""
        self.check_own(limits)
        for limit in limits:
            self._users[limit.name].add(f"{user}, by key" if limit._key else user)  # noqa: SLF001

    def manifest(self) -> dict[str, Any]:
        return {
            name: {
                "concurrency": limit.concurrency,
                "rate": limit.rate,
                "burst": limit.burst,
                "users": sorted(self._users[name]),
            }
            for name, limit in self._declared.items()
            if name != VERIFY
        }

    def as_deployed(self, manifest: Mapping[str, Any]) -> Limits:
        """Return these limits with the settings of the deployed code's `manifest`, for an earlier build to keep to."""
        limits = copy.copy(self)
        limits._in_force = {  # noqa: SLF001
            name: Limit(name, each["concurrency"], each["rate"], each["burst"]) for name, each in manifest.items()
        }
        return limits

    def queues_of(self, limits: Sequence[Limit], call_key: Callable[[Callable[..., Any]], object]) -> list[WaitQueue]:
        """Return the wait queues of these limits. `call_key` calls a key function with the run's or the step's input.

        They are in the one order in which everyone takes them, so that no two can each wait for what the other has.
        """
        queues = set()
        for limit in limits:
            in_force = self._in_force.get(limit.name)
            if in_force is None:  # A deploy has removed it.
                continue
            key = limit._key  # noqa: SLF001
            if not isinstance(key, str):
                key = checked_key(call_key(key), f"limit {limit.name!r}")
            if in_force.concurrency:
                queues.add(WaitQueue.of(QueueKind.SLOTS, limit.name, key))
            if in_force.rate:
                queues.add(WaitQueue.of(QueueKind.RATE, limit.name, key))
        return sorted(queues, key=_acquiring_order)

    def rate_of(self, queue: WaitQueue) -> Rate | None:
        limit = self._in_force.get(queue.name)
        return limit._rate if limit and queue.kind == QueueKind.RATE else None  # noqa: SLF001

    def usual_capacity(self, queue: WaitQueue) -> int:
        """Return how many of the queue's tickets may hold a slot, as far as the code says."""
        if queue.kind == QueueKind.KEY:
            return 1
        if rate := self.rate_of(queue):
            # A rate's holders are those that are on their way to start. Enough of them hide the time that takes.
            return max(_MICROSECONDS_GRANTED_AHEAD // rate.interval, 1)
        limit = self._in_force.get(queue.name)
        if queue.kind == QueueKind.SLOTS and limit and limit.concurrency:
            return limit.concurrency
        return _DRAINING_CAPACITY

    def capacity(self, store: Store, queue: WaitQueue, header: QueueHeader | None) -> int:
        """Return how many may hold a slot now: none during a pause, and more while a rate has some burst left."""
        if queue.kind == QueueKind.PAUSE and queue.name in store.pauses.read():
            return 0
        if rate := self.rate_of(queue):
            time_ahead = max(rate.next_start(header) - now_millis() * 1000, 0)
            burst_left = max(rate.tolerance - time_ahead, 0) // rate.interval
            return self.usual_capacity(queue) + burst_left
        return self.usual_capacity(queue)

"""Limits as they were declared and overridden, and how many each of their wait queues lets through."""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import Override, QueueKind, QueueRead, Store, WaitQueue, copy_with
from crux_cloud._user_code import check_function
from crux_cloud._util import VERIFY, check_name, digits_or_same, now_millis, to_millis

from .pacing import Rate, divide_rounding_up

MAX_CONCURRENCY = 1000
MAX_BURST = 1000
MAX_LIMITS = 5
_LONGEST_OVERRIDDEN_KEY = 1000
_LONGEST_RATE = 100
_SHORTEST_INTERVAL = 1000  # Microseconds.
_DRAINING_CAPACITY = 100
"""The slots of a queue that no longer limits anything. Each holder leaves it, and grants its slot to the next."""
_MICROSECONDS_GRANTED_AHEAD = 800_000

LimitKey = str | Callable[..., Any]


class Settings(NamedTuple):
    concurrency: int | None
    rate: Rate | None


class OverrideWriter(Protocol):
    """Changes overrides in an app's table."""

    def store(self, override: Override) -> Override: ...
    def remove(self, override: Override) -> bool: ...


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
        self._writer: OverrideWriter | None = None
        if concurrency is None and rate is None:
            raise ConfigError(f"Limit {name!r} needs a concurrency=, a rate= or both.")
        if concurrency is not None:
            _check_count(concurrency, f"The concurrency of limit {name!r}", MAX_CONCURRENCY)
        _check_count(burst, f"The burst of limit {name!r}", MAX_BURST)
        if rate is None and burst != 1:
            raise ConfigError(f"Limit {name!r} has a burst= but no rate=. Give it a rate, or leave the burst out.")
        self._interval = None if rate is None else _interval_of(rate)

    def __repr__(self) -> str:
        return f"<Limit {self.name!r}>"

    def per(self, key: LimitKey) -> Limit:
        """Return this limit applied to each key separately, such as to each tenant.

        `key` is text, or a function of the workflow's input or of the step's arguments.
        """
        if not (isinstance(key, str) and key):
            check_function(key, f"The key of limit {self.name!r}, unless it is text that isn't empty,")
        keyed = copy.copy(self)
        keyed._key = key  # noqa: SLF001
        return keyed

    def set(
        self,
        key: str | int | None = None,
        *,
        concurrency: int | None = None,
        rate: str | None = None,
        burst: int | None = None,
    ) -> None:
        """Override settings for one key, or without a key for the whole limit, until `reset`. It outlasts deploys.

        This replaces any earlier override of the same key. A setting that is left out is that of the whole limit.
        The call takes a second, or six for a limit's first override. Nothing starts by the old settings after it.
        """
        self._own_writer().store(checked_override(self, self._key_or_own(key), concurrency, rate, burst))

    def reset(self, key: str | int | None = None) -> None:
        """End the override of one key, or without a key that of the whole limit, which leaves those of its keys."""
        self._own_writer().remove(override_of(self.name, self._key_or_own(key)))

    def _key_or_own(self, key: object) -> object:
        """Return the given key, or else the text that `per` was given."""
        return self._key if key is None and self._key and isinstance(self._key, str) else key

    def _own_writer(self) -> OverrideWriter:
        if self._writer is None:
            raise ConfigError(f"Limit {self.name!r} belongs to no app. Declare it with app.limit().")
        return self._writer


def override_of(limit: str, given_key: object) -> Override:
    """Check a key, which is None for the whole limit, and return its override without any settings."""
    if given_key is None:
        return Override.of(limit, "")
    key = digits_or_same(given_key)
    if not (isinstance(key, str) and 0 < len(key) <= _LONGEST_OVERRIDDEN_KEY):
        found = f"text of {len(key):,} characters" if isinstance(key, str) else type(key).__name__
        raise ConfigError(
            f"A key of limit {limit!r} must be text of 1 to {_LONGEST_OVERRIDDEN_KEY:,} characters or a whole number, "
            f"not {found}. For the whole limit, leave the key out.",
            code="invalid_key",
        )
    return Override.of(limit, key)


def checked_override(
    limit: Limit, key: object, concurrency: int | None, rate: str | None, burst: int | None
) -> Override:
    """Check the arguments of `set`, and return the override that they make."""
    name = limit.name
    override = override_of(name, key)
    if concurrency is None and rate is None and burst is None:
        raise ConfigError(f"Give limit {name!r} a concurrency, a rate or a burst. To end an override, use reset.")
    if concurrency is not None:
        _check_count(concurrency, f"The concurrency of limit {name!r}", MAX_CONCURRENCY)
        if limit.concurrency is None:
            raise ConfigError(
                f"Limit {name!r} is declared without a concurrency, so it hasn't counted what is under way. "
                f"Declare one, which may be as high as {MAX_CONCURRENCY:,}, and then override that."
            )
    if rate is not None:
        _interval_of(rate)
    if burst is not None:
        _check_count(burst, f"The burst of limit {name!r}", MAX_BURST)
        if rate is None and limit.rate is None:
            raise ConfigError(f"Limit {name!r} is declared without a rate. Give one with the burst.")
    return copy_with(override, concurrency=concurrency, rate=rate, burst=burst)


def _check_count(count: object, what: str, most: int) -> None:
    if type(count) is not int or not 1 <= count <= most:
        raise ConfigError(f"{what} must be a whole number from 1 to {most:,}, not {quote(count)}.")


def _interval_of(rate: object) -> int:
    """Return the microseconds between two starts at a rate such as "10/s"."""
    pattern = r" *(?P<count>[1-9][0-9]{0,11}) */ *(?P<span>\S.*?) *"
    parts = re.fullmatch(pattern, rate) if isinstance(rate, str) and len(rate) <= _LONGEST_RATE else None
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
        self.writer: OverrideWriter | None = None
        """The `set` and `reset` of each limit that is added go through this."""

    def add(self, limit: Limit) -> None:
        if limit.name in self._declared:
            raise ConfigError(f"There is already a limit named {limit.name!r}. Use that one.", code="duplicate_limit")
        self._declared[limit.name] = limit
        limit._writer = self.writer  # noqa: SLF001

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

    def keys_in(
        self, limits: Sequence[Limit], call_key: Callable[[Callable[..., Any]], object]
    ) -> list[tuple[str, str]]:
        """Return each limit's name with its key. `call_key` calls a key function with the run's or the step's input."""
        keys = []
        for limit in limits:
            if limit.name not in self._in_force:  # A deploy has removed it.
                continue
            key = limit._key  # noqa: SLF001
            if not isinstance(key, str):
                key = checked_key(call_key(key), f"limit {limit.name!r}")
            keys.append((limit.name, key))
        return keys

    def settings(self, queue: WaitQueue, overrides: Sequence[Override]) -> Settings:
        """Return the settings of a limit's queue: the code's, with each override in turn laid over them."""
        limit = self._in_force.get(queue.name)
        if limit is None:
            return Settings(None, None)
        concurrency, interval, burst = limit.concurrency, limit._interval, limit.burst  # noqa: SLF001
        for override in overrides:
            concurrency = override.concurrency or concurrency
            interval = _interval_of(override.rate) if override.rate else interval
            burst = override.burst or burst
        return Settings(concurrency, Rate(interval, burst) if interval else None)

    def rate_of(self, read: QueueRead) -> Rate | None:
        return self.settings(read.queue, read.overrides).rate if read.queue.kind == QueueKind.RATE else None

    def usual_capacity(self, queue: WaitQueue, overrides: Sequence[Override]) -> int:
        """Return how many of the queue's tickets may hold a slot, as far as its settings say."""
        if queue.kind == QueueKind.KEY:
            return 1
        concurrency, rate = self.settings(queue, overrides)
        if queue.kind == QueueKind.RATE and rate:
            # A rate's holders are those that are on their way to start. Enough of them hide the time that takes.
            return max(_MICROSECONDS_GRANTED_AHEAD // rate.interval, 1)
        if queue.kind == QueueKind.SLOTS and concurrency:
            return concurrency
        return _DRAINING_CAPACITY

    def capacity(self, store: Store, read: QueueRead) -> int:
        """Return how many may hold a slot now: none during a pause, and more while a rate has some burst left."""
        if read.queue.kind == QueueKind.PAUSE and read.queue.name in store.pauses.read():
            return 0
        usual = self.usual_capacity(read.queue, read.overrides)
        if rate := self.rate_of(read):
            time_ahead = max(rate.next_start(read.header) - now_millis() * 1000, 0)
            burst_left = max(rate.tolerance - time_ahead, 0) // rate.interval
            return usual + burst_left
        return usual

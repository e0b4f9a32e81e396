"""`Debounce` and `Batch`: the two ways to give several events to one run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import BundleEntry, QueueHeader, QueueKind
from crux_cloud._types import Event
from crux_cloud._util import END_OF_TIME, Duration, time_of, to_millis

from .option_checks import check_function_of_one, explains_wrong_arguments

MAX_BATCH = 1000
BATCH_BYTES = 4 * 1024 * 1024
_AT_ONCE = 0

KeyOfEvent = Callable[[Event[Any]], str | int | Awaitable[str | int]]


class Bundle(NamedTuple):
    """The events that one run gets, of those that have come so far.

    Which they are depends on when they arrived, and not on how late a worker reads them.
    """

    events: list[str]
    closes_at: int
    """When the run may start, unless more events come. It is 0 if the bundle is full."""
    superseded: list[str]
    """The events that no run will get, since a newer one has replaced them."""


class Debounce:
    """For a workflow's `debounce=`: start one run for a burst of events, and give it the newest.

    The run starts once no event has come for `quiet`, or at the latest `max_wait` after the first.
    """

    kind = QueueKind.DEBOUNCE

    @explains_wrong_arguments("Debounce")
    def __init__(self, quiet: Duration, key: KeyOfEvent | None = None, max_wait: Duration | None = None) -> None:
        self.key = _check_key(key, "Debounce")
        """A function of the event. Events with different keys are debounced separately."""
        self._quiet = _positive_millis(quiet, "The quiet of a Debounce")
        self._max_wait = END_OF_TIME if max_wait is None else _positive_millis(max_wait, "The max_wait of a Debounce")

    def bundle(self, entries: Iterable[BundleEntry], opened_at: int) -> Bundle:
        ids: list[str] = []
        closes_at = END_OF_TIME
        last_arrived_at = 0
        for entry in entries:
            if ids and time_of(entry.event) >= closes_at:
                break
            ids.append(entry.event)
            last_arrived_at = max(last_arrived_at, entry.arrived_at)
            closes_at = min(last_arrived_at + self._quiet, opened_at + self._max_wait)
        return Bundle(events=ids[-1:], closes_at=closes_at, superseded=ids[:-1])


class Batch:
    """For a workflow's `batch=`: start one run for several events, and give it a list of them, oldest first.

    The run starts once there are `size` events, or at the latest `within` after the first.
    """

    kind = QueueKind.BATCH

    @explains_wrong_arguments("Batch")
    def __init__(self, size: int, within: Duration, key: KeyOfEvent | None = None) -> None:
        if type(size) is not int or not 1 <= size <= MAX_BATCH:
            raise ConfigError(f"The size of a Batch must be a whole number from 1 to {MAX_BATCH:,}, not {quote(size)}.")
        self.size = size
        """The most events that one run gets."""
        self.key = _check_key(key, "Batch")
        """A function of the event. Events with different keys go into different batches."""
        self._within = _positive_millis(within, "The within of a Batch")

    def bundle(self, entries: Iterable[BundleEntry], opened_at: int) -> Bundle:
        ids: list[str] = []
        bytes_left = BATCH_BYTES
        closes_at = opened_at + self._within
        for entry in islice(entries, self.size):
            bytes_left -= entry.size
            belongs_to_next_batch = bytes_left < 0 or time_of(entry.event) > closes_at
            if ids and belongs_to_next_batch:
                return Bundle(ids, _AT_ONCE, superseded=[])
            ids.append(entry.event)
        is_full = len(ids) == self.size or bytes_left <= 0
        return Bundle(ids, _AT_ONCE if is_full else closes_at, superseded=[])

    def may_be_full(self, header: QueueHeader) -> bool:
        # The header's counts may be too high, but are never too low once every event has been added to them.
        if header.surplus_events is None:
            return True
        most_events = header.told_events - header.surplus_events
        most_bytes = header.told_bytes - header.surplus_bytes
        return most_events >= self.size or most_bytes >= BATCH_BYTES


def check_bundling(workflow: str, debounce: object, batch: object) -> Debounce | Batch | None:
    """Return whichever of `debounce=` and `batch=` a workflow was given."""
    if debounce is not None and batch is not None:
        raise ConfigError(f"Workflow {workflow!r} takes either debounce= or batch=, but not both.")
    remedy = "Give debounce=Debounce(quiet), or batch=Batch(size, within)."
    if not isinstance(debounce, Debounce | None):
        raise ConfigError(f"The debounce= of workflow {workflow!r} is of type {type(debounce).__name__}. {remedy}")
    if not isinstance(batch, Batch | None):
        raise ConfigError(f"The batch= of workflow {workflow!r} is of type {type(batch).__name__}. {remedy}")
    return debounce or batch


def _check_key(key: KeyOfEvent | None, what: str) -> KeyOfEvent | None:
    if key is not None:
        check_function_of_one(key, f"The key of a {what}", "lambda event: event.payload['user']")
    return key


def _positive_millis(duration: Duration, what: str) -> int:
    millis = to_millis(duration)
    if millis == 0:
        raise ConfigError(f"{what} must be more than zero.")
    return millis

"""`Debounce` and `Batch`: the two ways to give several events to one run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import BundleEntry, QueueHeader, QueueKind
from crux_cloud._types import Event
from crux_cloud._user_code import check_function
from crux_cloud._util import END_OF_TIME, Duration, time_of, to_millis

MAX_BATCH = 1000
BATCH_BYTES = 4 * 1024 * 1024

KeyOfEvent = Callable[[Event[Any]], str | int | Awaitable[str | int]]


class Bundle(NamedTuple):
    """The events that one run gets, as far as they have come. It goes by their arrival, however late a worker is."""

    events: list[str]
    closes_at: int
    superseded: list[str]


class Debounce:
    """For a workflow's `debounce=`: start one run for a burst of events, and give it the newest.

    The run starts once no event has come for `quiet`, or at the latest `max_wait` after the first.
    """

    kind = QueueKind.DEBOUNCE

    def __init__(self, quiet: Duration, key: KeyOfEvent | None = None, max_wait: Duration | None = None) -> None:
        self.key = _checked(key, "Debounce")
        """A function of the event. Events with different keys are debounced separately."""
        self._quiet = _positive(quiet, "The quiet of a Debounce")
        self._max_wait = END_OF_TIME if max_wait is None else _positive(max_wait, "The max_wait of a Debounce")

    def bundle(self, entries: Iterable[BundleEntry], opened_at: int) -> Bundle:
        ids, closes_at, last_arrival = list[str](), END_OF_TIME, 0
        for entry in entries:
            if ids and time_of(entry.event) >= closes_at:
                break
            ids.append(entry.event)
            last_arrival = max(last_arrival, entry.arrived_at)
            closes_at = min(last_arrival + self._quiet, opened_at + self._max_wait)
        return Bundle(ids[-1:], closes_at, superseded=ids[:-1])


class Batch:
    """For a workflow's `batch=`: start one run for several events, and give it a list of them, oldest first.

    The run starts once there are `size` events, or at the latest `within` after the first.
    """

    kind = QueueKind.BATCH

    def __init__(self, size: int, within: Duration, key: KeyOfEvent | None = None) -> None:
        if type(size) is not int or not 1 <= size <= MAX_BATCH:
            raise ConfigError(f"The size of a Batch must be a whole number from 1 to {MAX_BATCH:,}, not {quote(size)}.")
        self.size = size
        """The most events that one run gets."""
        self.key = _checked(key, "Batch")
        """A function of the event. Events with different keys go into different batches."""
        self._within = _positive(within, "The within of a Batch")

    def bundle(self, entries: Iterable[BundleEntry], opened_at: int) -> Bundle:
        ids, room, closes_at = list[str](), BATCH_BYTES, opened_at + self._within
        for entry in islice(entries, self.size):
            room -= entry.size
            if ids and (room < 0 or time_of(entry.event) > closes_at):
                return Bundle(ids, 0, [])
            ids.append(entry.event)
        return Bundle(ids, 0 if len(ids) == self.size or room <= 0 else closes_at, [])

    def may_be_full(self, header: QueueHeader) -> bool:
        """Judge by the header's tally, which is never too low once every event has been told of."""
        if header.surplus_events is None:
            return True
        events, size = header.told_events - header.surplus_events, header.told_bytes - header.surplus_bytes
        return events >= self.size or size >= BATCH_BYTES


def _checked(key: KeyOfEvent | None, what: str) -> KeyOfEvent | None:
    if key is not None:
        check_function(key, f"The key of a {what}")
    return key


def _positive(duration: Duration, what: str) -> int:
    if not (millis := to_millis(duration)):
        raise ConfigError(f"{what} must be more than zero.")
    return millis

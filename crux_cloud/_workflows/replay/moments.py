"""The times that a replay has given to the body, each with its stamp.

Many events can share a millisecond, and in a test all do. So a time that comes back as a wait's `since=` must be turned
into the very stamp that it was made from.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import cast

from crux_cloud._types import Event
from crux_cloud._util import from_datetime, id_bound, time_of, to_datetime


class Moments:
    def __init__(self, created_at: int) -> None:
        self.started_at = to_datetime(created_at)
        self._of_step_now: dict[datetime, str] = {}
        self._untried_microseconds: dict[int, Iterator[int]] = {}
        self._wakings: dict[str, datetime] = {}
        self._stamps_of_wakings: dict[int, str] = {}
        """By the identity of each time that `step.woken_at` has given, since several may be equal."""

    def time_of_waking(self, stamp: str) -> datetime:
        """Give a stamp as a time for `step.woken_at`."""
        when = self._wakings.setdefault(stamp, to_datetime(time_of(stamp)))
        self._stamps_of_wakings[id(when)] = stamp
        return when

    def reserve_microsecond(self, stamp: str) -> int:
        """Find how many microseconds make a new `step.now` differ from all the others in its millisecond."""
        untried = self._untried_microseconds.setdefault(time_of(stamp), count())
        while True:
            microseconds = next(untried)
            # One call both tests and claims a time, because other branches may be doing the same.
            if self._of_step_now.setdefault(moment_at(stamp, microseconds), stamp) == stamp:
                return microseconds

    def note_step_now(self, when: datetime, stamp: str) -> None:
        self._of_step_now[when] = stamp

    def stamp_of(self, since: object) -> str:
        """Return the stamp after which a wait's window opens, by its `since=`."""
        if isinstance(since, Event):
            return since.id
        if id(since) in self._stamps_of_wakings:
            return self._stamps_of_wakings[id(since)]
        whole_millisecond = id_bound(from_datetime(since, "since, unless it is an Event,"))
        if since is self.started_at:  # It comes before every other moment, even one of the same millisecond.
            return whole_millisecond
        try:
            # In UTC, because a time in the hour that daylight saving repeats equals none in another zone.
            return self._of_step_now.get(cast(datetime, since).astimezone(UTC), whole_millisecond)
        except OverflowError:  # It falls outside UTC's years 1 to 9999, so it is none of the run's moments.
            return whole_millisecond


def moment_at(stamp: str, microseconds: int) -> datetime:
    return to_datetime(time_of(stamp)) + timedelta(microseconds=microseconds)

"""The times that `step.now` records.

Many events can share a millisecond, and in a test all do. So a moment has its place among ids too, where a window
that begins with it opens. The place is found by the time's value, so no two moments of a run may be equal: a
further one in the same millisecond is a microsecond later.
"""

from __future__ import annotations

from datetime import datetime, timedelta
from itertools import count
from typing import Any

from crux_cloud.store import StepRecord
from crux_cloud.values import _clock


def new_moment(moments: dict[datetime, str]) -> dict[str, Any]:
    """Claim a time among the run's moments, whose branches may be doing the same. Returns the fields of its record."""
    place = _clock.new_id()
    microseconds = next(each for each in count() if moments.setdefault(_time(place, each), place) == place)
    return {"after": place, "result": str(microseconds) if microseconds else None}


def moment_of(record: StepRecord) -> datetime:
    return _time(record.after, int(record.result or 0))


def _time(place: str, microseconds: int) -> datetime:
    return _clock.to_datetime(_clock.time_of(place)) + timedelta(microseconds=microseconds)

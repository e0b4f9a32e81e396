"""`step.now`: the time, recorded.

Many events can share a millisecond, and in a test all do. So a moment has its place among ids too, where a window
that begins with it opens. The place is found by the time's value, so no two moments of a run may be equal: a
further one in the same millisecond is a microsecond later.
"""

from __future__ import annotations

from datetime import datetime, timedelta
from itertools import count

from crux_cloud._store import StepRecord
from crux_cloud._util import new_id, observe_id, time_of, to_datetime
from crux_cloud._workflows.replay import Begin, Branch, Plan, Save


def plan_now(branch: Branch, name: str) -> Plan[datetime]:
    record, moments = branch.reach(name, "now"), branch.replay.moments
    if not record.finished:
        yield Begin()
        place = new_id()
        # One call both tests and claims a time, because other branches may be doing the same.
        untried = branch.replay.untried_microseconds.setdefault(time_of(place), count())
        microseconds = next(each for each in untried if moments.setdefault(_time(place, each), place) == place)
        offset = str(microseconds) if microseconds else None
        record = yield Save(record.revised(status="completed", after=place, result=offset))
    observe_id(record.after)
    moments[moment_of(record)] = record.after
    return moment_of(record)


def moment_of(record: StepRecord) -> datetime:
    return _time(record.after, int(record.result or 0))


def _time(place: str, microseconds: int) -> datetime:
    return to_datetime(time_of(place)) + timedelta(microseconds=microseconds)

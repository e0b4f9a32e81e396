"""`step.now`: the time, recorded with its stamp, where a window that begins with that time opens.

The stamp is found by the time's value, so no two times of a run may be equal: a further one in the same millisecond is
a microsecond later.
"""

from __future__ import annotations

from datetime import datetime

from crux_cloud._store import StepRecord
from crux_cloud._util import new_id, observe_id
from crux_cloud._workflows.replay import Begin, Branch, Plan, Save, moment_at, reach


def plan_now(branch: Branch, name: str) -> Plan[datetime]:
    moments = branch.replay.moments
    record = reach(branch, name, "now")
    if not record.finished:
        yield Begin()
        stamp = new_id()
        microseconds = moments.reserve_microsecond(stamp)
        result = str(microseconds) if microseconds else None
        record = yield Save(record.revised(status="completed", after=stamp, result=result))
    observe_id(record.after)
    moment = moment_of(record)
    moments.note_step_now(moment, record.after)
    return moment


def moment_of(record: StepRecord) -> datetime:
    return moment_at(record.after, int(record.result or 0))

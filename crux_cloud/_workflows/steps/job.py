"""The one step of a job, which is a workflow of the library's own that works through any number of pages.

Its record is rewritten after each page, so its journal doesn't grow. A page must be safe to repeat.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._store import StepRecord
from crux_cloud._util import now_millis
from crux_cloud._workflows.replay import Begin, Branch, Pause, Plan, Save, StoreWork, reach
from crux_cloud._workflows.unwinding import LeaseLost

Json = dict[str, Any]


class Page(NamedTuple):
    """How far a job has got."""

    state: Json
    progress: Json
    """What users see of it. At the end, this is the job's output."""
    is_last: bool = False
    wait: int | None = None
    """Milliseconds until the next page. With 0, whatever is in the run queue goes first."""


Advance = Callable[[Json, Json], Page]
"""Does one page of work, given the job's arguments and the last page's state."""


def plan_job(branch: Branch, advance: Advance) -> Plan[Any]:
    lease, store = branch.lease, branch.store
    record = reach(branch, "work", "job")
    while not record.finished:
        if record.status == "waiting" and not (record.is_due(now_millis()) or record.position in lease.wakeups):
            yield Pause(record, until_woken=True)
        yield Begin(has_effects=True)
        job = yield StoreWork(partial(store.worklists.job, lease.run.id))
        if job is None:
            raise LeaseLost  # The run has ended.
        if job.is_paused:
            record = yield Save(record.revised(status="waiting", wake_at=None))
        else:
            page = yield StoreWork(partial(advance, json.loads(job.arguments), json.loads(record.result or "{}")))
            note_progress = store.runs.note_progress(lease.run, compact_json(page.progress))
            yield StoreWork(partial(store.commit_if, note_progress))
            record = yield Save(_after(record, page))
            if page.wait == 0:
                lease.time.give_up_the_rest()
        lease.wakeups.handled(record.position)
    return json.loads(record.result or "null")


def _after(record: StepRecord, page: Page) -> StepRecord:
    if page.is_last:
        return record.revised(status="completed", result=compact_json(page.progress), wake_at=None)
    if page.wait:
        return record.revised(status="waiting", result=compact_json(page.state), wake_at=now_millis() + page.wait)
    return record.revised(status="running", result=compact_json(page.state), wake_at=None)

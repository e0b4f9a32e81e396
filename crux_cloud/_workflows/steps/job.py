"""The one step of a job, which is a workflow of the library's own that works through any number of pages.

Its record is rewritten after each page, so its journal doesn't grow. A page must be safe to repeat.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._util import now_millis
from crux_cloud._workflows.replay import Begin, Branch, Pause, Plan, Save, StoreWork
from crux_cloud._workflows.unwinding import LeaseLost

Json = dict[str, Any]


class Page(NamedTuple):
    """How far a job has got."""

    state: Json
    progress: Json
    """At the end, it is the output."""
    is_last: bool = False
    wait: int | None = None
    """Milliseconds until the next page. With 0, whatever is in the run queue goes first."""


Advance = Callable[[Json, Json], Page]
"""It is given the job's arguments and the last page's state."""


def plan_job(branch: Branch, advance: Advance) -> Plan[Any]:
    record, lease, store = branch.reach("work", "job"), branch.lease, branch.store
    while not record.finished:
        if record.status == "waiting" and not (record.is_due(now_millis()) or lease.is_woken(record.position)):
            yield Pause(record, until_woken=True)
        yield Begin(has_effects=True)
        job = yield StoreWork(partial(store.worklists.job, lease.run.id))
        if job is None:
            raise LeaseLost  # The run has ended.
        if job.is_paused:
            record = yield Save(record.revised(status="waiting", wake_at=None))
        else:
            page = yield StoreWork(partial(advance, json.loads(job.arguments), json.loads(record.result or "{}")))
            yield StoreWork(partial(store.commit_if, store.runs.note_progress(lease.run, compact_json(page.progress))))
            record = yield Save(record.revised(**_after(page)))
            if page.wait == 0:
                lease.hand_over()
        lease.handled(record.position)
    return json.loads(record.result or "null")


def _after(page: Page) -> Json:
    if page.is_last:
        return {"status": "completed", "result": compact_json(page.progress), "wake_at": None}
    status, wake_at = ("waiting", now_millis() + page.wait) if page.wait else ("running", None)
    return {"status": status, "result": compact_json(page.state), "wake_at": wake_at}

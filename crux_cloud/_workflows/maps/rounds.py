"""Going on after a retry. The caller reopens only the run that took the step, and the rest follows as there is room.

A run's *round* is the number of its retries. A record has the round in which its child was last set going, so a failure
of an earlier round is one to try again. A root or a page is reopened even if it was cancelled, since a new one would
repeat the children that have finished.
"""

from __future__ import annotations

from functools import partial

from crux_cloud._errors import RunError
from crux_cloud._store import MapTally, MapTerms, RunRecord, StepRecord
from crux_cloud._workflows.journal import refused
from crux_cloud._workflows.keys import not_retryable
from crux_cloud._workflows.replay import Begin, Branch, Plan, Save, StoreWork
from crux_cloud._workflows.steps import read_child


def is_of_an_earlier_round(branch: Branch, record: StepRecord) -> bool:
    return record.round < branch.lease.run.retries


def is_due_again(branch: Branch, record: StepRecord) -> bool:
    return record.status == "failed" and is_of_an_earlier_round(branch, record)


def read_in_this_round(branch: Branch, record: StepRecord) -> Plan[tuple[StepRecord, RunRecord]]:
    """Read a step's child. If that has gone on through a retry, a failure that is yet to come is of this round."""
    record, child = yield from read_child(branch, record)
    if child.live and not child.stopping and is_of_an_earlier_round(branch, record):
        record = yield Save(record.revised(round=branch.lease.run.retries))
    return record, child


def mark_for_retry(branch: Branch, record: StepRecord, child: RunRecord) -> Plan[StepRecord]:
    """Note which end of the child is to be retried, so that a later one isn't if this worker dies."""
    has_no_output = child.ended is not None and child.status != "completed"
    marked: StepRecord = yield Save(
        record.revised(
            status="retrying",
            round=branch.lease.run.retries,
            after=(child.ended or "") if has_no_output else "",
            error=None,
            finished_at=None,
        )
    )
    return marked


def wait_again(branch: Branch, record: StepRecord) -> Plan[StepRecord]:
    waiting: StepRecord = yield Save(record.revised(status="waiting", after=""))
    branch.lease.wakeups.add(record.position)  # The child may have ended already.
    return waiting


def resume(branch: Branch, record: StepRecord, terms: MapTerms) -> Plan[StepRecord]:
    """Reopen the root or the page of a step that is marked for a retry, on these terms."""
    store = branch.store
    yield Begin(has_effects=True)
    child: RunRecord = yield StoreWork(partial(store.runs.require, record.child or ""))
    if child.ended == record.after:
        if child.erased_by:
            error: RunError = not_retryable(child, "its data has been erased. Start a new run")
            broken = MapTally.read(record.tally, terms.size)._replace(is_broken=True)
            failed: StepRecord = yield Save(refused(record, error, is_bug=True).with_tally(broken))
            return failed
        tally = MapTally.read(child.progress, terms.size).after_a_retry()
        reopen = store.runs.reopen(child, map_terms=terms.write(), progress=child.progress and tally.write())
        if not (yield StoreWork(partial(store.commit_if, reopen, store.runs.check_lease(branch.lease.run)))):
            branch.suspend_with_work_left()
    return (yield from wait_again(branch, record))

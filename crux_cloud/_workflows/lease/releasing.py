"""Giving up a lease on a run that goes on: by suspending the run, or by queuing it again."""

from __future__ import annotations

from crux_cloud._limits import leave_queues_of_steps
from crux_cloud._store import StepRecord, copy_with
from crux_cloud._util import now_millis
from crux_cloud._workflows.journal import Suspended, save_step
from crux_cloud._workflows.unwinding import LeaseLost

from .batching import store_deferred, try_to_suspend
from .lease import Lease


def release(lease: Lease, suspended: Suspended) -> bool:
    """Arm the waits and release the run. Returns False if the lease was renewed instead, for another replay."""
    lease.store_later_notes()
    timer_is_due = suspended.wake_at is not None and suspended.wake_at <= now_millis()
    if suspended.has_work_left or timer_is_due:
        store_deferred(lease)
    elif try_to_suspend(lease, suspended):
        return True
    if not lease.time.is_spent():
        lease.renew()
        return False
    if not _requeue(lease, lease.wakeups.pending):
        raise LeaseLost
    return True


def give_back(lease: Lease) -> None:
    """Queue the run for a worker with other code. What this one has yet to store of its waits is dropped."""
    lease.store_later_notes()
    if not _requeue(lease, lease.wakeups.unhandled):
        raise LeaseLost


def abandon_attempts(lease: Lease, timed_out: list[StepRecord]) -> None:
    """Store the records of attempts that have outlasted the invocation, and queue the run for another worker."""
    store, records = lease.store, lease.journal.records
    stored = [records[each.position] for each in timed_out if each.position in records]
    leave_queues_of_steps(store, lease.limits, stored)
    for record in timed_out:
        store.commit_if(save_step(store, record))
    store_deferred(lease)  # A sibling's wait keeps its deadline.
    lease.run = copy_with(lease.run, interrupted_at=now_millis())  # The process ends, whatever its threads are sending.
    _requeue(lease, lease.wakeups.unhandled)


def _requeue(lease: Lease, unhandled: frozenset[int]) -> bool:
    """Queue the run again. It keeps its count of dead workers while the step that killed them may be yet to come."""
    journal = lease.journal
    has_attempt_under_way = any(journal.records[position].begun for position in journal.open.copy())
    is_past_its_deaths = lease.has_acted and not has_attempt_under_way
    run = copy_with(lease.run, deaths=0) if is_past_its_deaths else lease.run
    return lease.store.commit_if(lease.store.runs.requeue(run, unhandled))

"""Cancelling the open steps of branches or tasks that are no longer wanted, while their run goes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from crux_cloud._events import Bus
from crux_cloud._limits import leave_queues_of_steps
from crux_cloud._store import StepRecord, copy_with
from crux_cloud._types import Failure
from crux_cloud._workflows.journal import MAIN, UNDO_ALL, request_by
from crux_cloud._workflows.keys import with_what_its_child_took
from crux_cloud._workflows.lifecycle import cancel_child, mark_children, what_a_child_left
from crux_cloud._workflows.replay import Begin, Branch, Pause, Plan, Save, StoreWork

T = TypeVar("T")


def plan_cancel_all(branch: Branch, bus: Bus, prefixes: Sequence[str]) -> Plan[None]:
    yield from plan_mark_children(branch, prefixes)
    for prefix in prefixes:
        yield from plan_cancel(branch, bus, prefix)


def plan_mark_children(branch: Branch, prefixes: Sequence[str]) -> Plan[None]:
    """Mark the children that are about to be cancelled, so that none starts a step with a slot of another's."""
    for prefix in prefixes:
        branch.replay.forget(prefix)
    records = (record for prefix in prefixes for record in branch.lease.journal.under(prefix))
    waiting = [record for record in records if record.child and not record.finished]
    if len(waiting) > 1:
        yield Begin()
        run = branch.lease.run
        yield StoreWork(partial(mark_children, branch.store, waiting, _no_longer_awaited(run.id), request_by(run)))


def _no_longer_awaited(parent_id: str) -> Failure:
    return Failure("cancelled", f"Its parent, run {parent_id}, no longer waits for it.")


def plan_cancel(branch: Branch, bus: Bus, prefix: str, next_order: Callable[[], int] | None = None) -> Plan[None]:
    """Cancel the open steps whose positions begin so, with their timers, waiters and children.

    `next_order` is for when the body's own code has cancelled them.
    """
    store = branch.store
    branch.replay.forget(prefix)
    for record in branch.lease.journal.under(prefix):
        while not record.finished:
            yield Begin()
            cancelled = copy_with(record.cancelled(), order=next_order() if next_order else 0)
            yield StoreWork(partial(leave_queues_of_steps, store, branch.lease.limits, [record]))
            if record.method == UNDO_ALL:
                yield from _set_its_undos_aside(branch, record)
            if record.child:
                cancelled = yield from _cancel_its_child(branch, bus, record, cancelled)
            record = yield Save(cancelled, [store.channels.disarm(waiter) for waiter in record.waiters()])


def _cancel_its_child(branch: Branch, bus: Bus, record: StepRecord, cancelled: StepRecord) -> Plan[StepRecord]:
    """Cancel a step's child, and add what has become of that to `cancelled`, the step's next revision."""
    lease = branch.lease
    reason = _no_longer_awaited(lease.run.id)
    child = yield StoreWork(partial(cancel_child, bus, lease.run, reason, record.child or ""))
    left = yield StoreWork(partial(what_a_child_left, branch.store, record, child))
    cancelled = copy_with(cancelled, child_was_stopping=not child.has_ended, **left)
    if record.lends_key:
        cancelled = yield StoreWork(partial(with_what_its_child_took, bus.consumers, lease, cancelled))
    if cancelled.child_was_stopping and (cancelled.child_kept or cancelled.child_passed_up):
        # Which events it leaves for later waits is known only at its end, which wakes this step.
        lease.wakeups.handled(record.position)
        yield Pause(record, until_woken=True)
    return cancelled


def _set_its_undos_aside(branch: Branch, undo_all: StepRecord) -> Plan[None]:
    """Take the unfinished undos of a `step.undo` out of their wait queues. They go on if the run is stopped."""
    for undo in branch.lease.journal.undos_of(undo_all.scope or MAIN):
        branch.replay.forget(undo.position)
        if undo.queue_state:
            yield StoreWork(partial(leave_queues_of_steps, branch.store, branch.lease.limits, [undo]))
            yield Save(undo.revised(status="retrying", wake_at=0, queue_state=None))


def after_cancelling_left_open(branch: Branch, bus: Bus, plan: Plan[T]) -> Plan[T]:
    """Put before a plan the cancelling of any branches that a bug had halted, since the body has caught that."""
    return _plan_both(branch, bus, plan) if branch.left_open else plan


def _plan_both(branch: Branch, bus: Bus, plan: Plan[T]) -> Plan[T]:
    yield from plan_cancel_left_open(branch, bus)
    return (yield from plan)


def plan_cancel_left_open(branch: Branch, bus: Bus) -> Plan[None]:
    prefixes = branch.left_open.copy()
    yield from plan_cancel_all(branch, bus, prefixes)
    del branch.left_open[: len(prefixes)]  # A task that has ended meanwhile may have added its own.

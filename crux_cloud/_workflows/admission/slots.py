"""A run's `limit=`, its key's queue and a pause: taking the slots that it needs before its body starts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crux_cloud._limits import Blocked, Place, QueueState, SlotAcquirer, queues_of
from crux_cloud._observer import RunBlocked, tell
from crux_cloud._store import QueueKind, RunRecord, WaitQueue
from crux_cloud._user_code import call_user
from crux_cloud._util import RESERVED
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.keys import ancestors
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import queue_age
from crux_cloud._workflows.unwinding import faults_as_the_engines


def acquire_slots(lease: Lease, definition: Definition, read_input: Callable[[], Any]) -> Blocked | None:
    """None if the body may start now, or has started before."""
    run = lease.run
    if has_started(run, lease.journal.has_steps_of_the_body):
        return None
    with faults_as_the_engines(lease.store):
        queues = queues_of(
            definition.limits, lambda key: call_user("A limit's key", key, definition.typed_input(read_input(), key))
        )
        may_be_paused = not (lease.journal.has_steps_of_the_body or run.first or run.workflow.startswith(RESERVED))
        if may_be_paused and lease.is_paused():
            queues.insert(0, WaitQueue.of(QueueKind.PAUSE, definition.name))
        if not (queues or run.queue_state):
            return None
        acquirer = acquirer_for(lease)
        if run.retries or run.deaths:  # It has steps from before, or a frozen worker may yet record one.
            acquirer.queue_state = acquirer.queue_state._replace(has_started=False)
        blocked = acquirer.enter(queues, leaving_alone=[QueueKind.KEY])
        if blocked is None:
            acquirer.save()
            blocked = acquirer.pace()
        if blocked:
            acquirer.save()
            tell(RunBlocked(lease.run, acquirer.queue_state.waits_at))
            return blocked
    if acquirer.queue_state.has_started is False:  # A request now would make its start late.
        lease.note_later(queue_state=acquirer.queue_state._replace(has_started=True).write())
    return None


def has_started(run: RunRecord, has_steps: bool) -> bool:
    queue_state = QueueState.read(run.queue_state) if run.queue_state else None
    if queue_state and queue_state.has_started is not None and queue_state.retries == run.retries:
        return queue_state.has_started
    return has_steps and not run.retries


def acquirer_for(lease: Lease) -> SlotAcquirer:
    run = lease.run
    queue_state = (
        QueueState.read(run.queue_state)
        if run.queue_state
        else QueueState(queue_age(run, run.collected or run.id), retries=run.retries)
    )
    acquirer = SlotAcquirer(
        lease.store,
        lease.limits,
        queue_state,
        (run.id, ""),
        lambda noted: lease.note(queue_state=noted.write()),
        lambda: places_above(lease),
    )
    if queue_state.retries != run.retries:  # It was retried before its end had given these back.
        acquirer.give_up(queue_state.places)
        acquirer.queue_state = QueueState(queue_state.age, retries=run.retries)
    return acquirer


def places_above(lease: Lease) -> list[Place]:
    """Those of the run's live ancestors, the nearest first."""
    if lease.places_above is None:
        live = (run for run in ancestors(lease.store, lease.run) if run.live)
        lease.places_above = [place for run in live for place in QueueState.places_in(run.queue_state)]
    return lease.places_above

"""Taking the slots that a run needs before its body starts: of its key's queue, of a pause and of its `limit=`."""

from __future__ import annotations

from crux_cloud._limits import Blocked, Demand, Place, QueueState, SlotAcquirer, queue_age
from crux_cloud._observer import RunBlocked, tell
from crux_cloud._store import QueueKind, RunRecord, WaitQueue
from crux_cloud._workflows.keys import ancestors
from crux_cloud._workflows.lease import Lease

_ALL_BUT_THE_KEY = (QueueKind.PAUSE, QueueKind.SLOTS, QueueKind.RATE)


def enter_key_queue(lease: Lease, queue: WaitQueue | None) -> Blocked | None:
    """Get the slot of this key's queue, if one is given, and leave the queue of any other key."""
    if not (queue or lease.run.queue_state):
        return None
    acquirer = _acquirer_for(lease)
    blocked = acquirer.enter([queue] if queue else [], leaving_alone=_ALL_BUT_THE_KEY)
    acquirer.save()
    if blocked:
        tell(RunBlocked(lease.run, queue))
    return blocked


def enter_limit_queues(lease: Lease, pause: WaitQueue | None, demand: Demand) -> Blocked | None:
    """Get through any pause, get the demand's slots and a start under its rates. Unless blocked, start at once."""
    run = lease.run
    if not (pause or demand.queues or run.queue_state):
        return None
    acquirer = _acquirer_for(lease)
    if run.retries or run.deaths:  # It has steps from before, or a frozen worker may yet record one.
        acquirer.queue_state = acquirer.queue_state._replace(has_started=False)
    blocked = acquirer.meet(demand, [pause] if pause else [], leaving_alone=[QueueKind.KEY])
    if blocked is None:
        acquirer.save()
        blocked = acquirer.pace()
    if blocked:
        acquirer.save()
        tell(RunBlocked(lease.run, acquirer.queue_state.waits_at))
        return blocked
    if acquirer.queue_state.has_started is False:
        started = acquirer.queue_state._replace(has_started=True)
        lease.note_later(queue_state=started.write())  # A request now would make its start late.
    return None


def has_started(run: RunRecord, has_steps: bool) -> bool:
    """Return whether the run's body has started, since its last retry if it has had any."""
    if run.queue_state:
        queue_state = QueueState.read(run.queue_state)
        if queue_state.has_started is not None and queue_state.retries == run.retries:
            return queue_state.has_started
    return has_steps and not run.retries


def places_above(lease: Lease) -> list[Place]:
    """Return the places that the run's live ancestors have in wait queues, the nearest ancestor's first."""
    if lease.places_above is None:
        live = (run for run in ancestors(lease.store, lease.run) if run.live)
        lease.places_above = [place for run in live for place in QueueState.places_in(run.queue_state)]
    return lease.places_above


def _asked_at(run: RunRecord) -> str:
    """Return the stamp from which the run has been waiting. A repair doesn't put it ahead of those that wait."""
    return run.repairs[-1].stamp if run.repairs_text else run.collected or run.id


def _acquirer_for(lease: Lease) -> SlotAcquirer:
    run = lease.run

    def note(changed: QueueState) -> None:
        lease.note(queue_state=changed.write())
        lease.read_before_next_effect()  # It may take a slot freed by a cancel that has marked it since its claim.

    if run.queue_state:
        queue_state = QueueState.read(run.queue_state)
    else:
        queue_state = QueueState(queue_age(_asked_at(run)), retries=run.retries)
    acquirer = SlotAcquirer(
        lease.store,
        lease.limits,
        queue_state,
        owner=(run.id, ""),
        priority=run.priority or 0,
        note=note,
        places_above=lambda: places_above(lease),
        check_lease=lease.check_time,
        lease_guard=lease.store.runs.check_lease(run),
    )
    if queue_state.retries != run.retries:  # The run was retried before its end had given up these places.
        acquirer.give_up(queue_state.places)
        age = queue_age(_asked_at(run)) if run.repairs_text else queue_state.age
        acquirer.queue_state = QueueState(age, retries=run.retries)
    return acquirer

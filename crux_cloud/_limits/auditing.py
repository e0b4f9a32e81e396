"""The audit: the sweeper's check that each holder in a wait queue uses its slot, or has a reason to wait that will end.

It doesn't ask how a slot came to be stuck, so it also mends what no protocol foresaw.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from crux_cloud._store import WATCHDOG, QueueHeader, QueueKind, RunRecord, Store, Ticket
from crux_cloud._util import MINUTE, SWITCHED_OFF, Safeguard, in_parallel, now_millis

from .granting import grant_free_slots, is_deadlocked, read_queue
from .limits import Limits
from .pacing import LONGEST_PAUSE
from .queue_state import Owner, QueueState, owner_of

HasStarted = Callable[[RunRecord], bool]


def audit(store: Store, limits: Limits, header: QueueHeader, has_started: HasStarted) -> None:
    """Get the queue's stuck slots moving, fill its free ones, and remove it if it is empty."""
    read = read_queue(store, limits, header.queue)
    holders = [] if Safeguard.AUDIT_LINES in SWITCHED_OFF else list(read.holders.values())
    has_holder_to_watch = any(in_parallel(partial(_check_holder, store, limits, has_started), holders))
    if read.has_backlog and is_deadlocked(store, read):  # The limit has been lowered. The first ticket must give up.
        first = next(read.waiting())
        store.commit_if(store.runs.wake(first.run, [first.position]))
    if read.header is None:
        return
    if read.holders or read.has_backlog:
        store.commit_if(store.wait_queues.watch(read.header, closely=read.has_backlog or has_holder_to_watch))
    elif read.header.has_starts_ahead:  # The queue is empty, but its rate must still remember those starts.
        next_audit = max(read.header.next_start // 1000, now_millis() + WATCHDOG)
        store.commit_if(store.wait_queues.watch(read.header, closely=False, at=next_audit))
    else:
        store.commit_if(store.wait_queues.remove(read.header))
    grant_free_slots(store, limits, read_queue(store, limits, header.queue))  # Also for whoever has come meanwhile.


def _check_holder(store: Store, limits: Limits, has_started: HasStarted, holder: Ticket) -> bool:
    """Free a slot that its holder doesn't want, or wake one that doesn't use it. Return whether to check again soon."""
    owner = owner_of(store, holder)
    if owner is None:
        store.commit_if(store.wait_queues.free(holder))
        return False
    is_a_step = bool(holder.position)
    if not is_a_step and has_started(owner.run):
        return False
    if _is_asleep(owner) and not _must_wait(store, limits, owner, holder):
        store.commit_if(store.runs.wake(holder.run, [holder.position]))
        if is_a_step:  # The workflow's code may never come to that step again.
            store.commit_if(*store.wait_queues.take_back(holder))
    return True


def _is_asleep(owner: Owner) -> bool:
    """Return whether no worker has the owner's run, and none is about to."""
    run = owner.run
    # Whoever granted the slot may have set the run's timer instead of waking it.
    timer = run.wake_at if run.touched else owner.record.wake_at
    is_timer_near = timer is not None and abs(timer - now_millis()) < MINUTE
    is_suspended = run.status == "waiting" and not run.stalls
    return is_suspended and not is_timer_near and Safeguard.ROUSE_HOLDERS not in SWITCHED_OFF


def _must_wait(store: Store, limits: Limits, owner: Owner, holder: Ticket) -> bool:
    """Return whether the owner is still blocked by its delay, by another queue or by a rate."""
    if owner.run.not_before and owner.run.not_before > now_millis():
        return True
    queue_state = QueueState.read(owner.record.queue_state or "")
    places_waited_at = [place for place in queue_state.places if place.queue == queue_state.waits_at]
    if not places_waited_at:
        return False
    place = places_waited_at[-1]
    if place != owner.place and store.wait_queues.is_waiting(place.ticket(holder.run, holder.position)):
        return True
    if place.queue.kind != QueueKind.RATE:
        return False
    read = store.wait_queues.read(place.queue, page=1)
    rate = limits.rate_of(read)
    return rate is not None and rate.earliest_start(read.header) > now_millis() + LONGEST_PAUSE

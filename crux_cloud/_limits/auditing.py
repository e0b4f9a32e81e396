"""The sweeper's check of a line. Each holder must be using its slot, or have a reason to wait that will end.

It doesn't ask how a slot came to be stuck, so it also mends what no protocol foresaw.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from crux_cloud._store import WATCHDOG, LineHeader, RunRecord, Store, Ticket
from crux_cloud._util import MINUTE, SWITCHED_OFF, Safeguard, in_parallel, now_millis

from .granting import Owner, call_up, is_deadlocked, look_at, owner_of
from .limits import Limits
from .pacing import LONGEST_PAUSE
from .queue_state import Turn

HasStarted = Callable[[RunRecord], bool]


def audit(store: Store, limits: Limits, header: LineHeader, has_started: HasStarted) -> None:
    """Get the line's stuck slots moving, fill its free ones, and remove it if it is empty."""
    look = look_at(store, limits, header.line)
    holders = [] if Safeguard.AUDIT_LINES in SWITCHED_OFF else list(look.holders.values())
    has_holder_to_watch = any(in_parallel(partial(_check_holder, store, limits, has_started), holders))
    if look.has_backlog and is_deadlocked(store, look):  # The limit has been lowered. Its first waiter must give up.
        first = next(look.waiting())
        store.table.commit_if(store.runs.wake(first.run, [first.position]))
    if look.header is None:
        return
    is_idle = not (look.holders or look.has_backlog)
    if is_idle and not look.header.has_starts_ahead:
        store.table.commit_if(store.lines.remove(look.header))
    else:
        at = max(look.header.next_start // 1000, now_millis() + WATCHDOG) if is_idle else None
        store.table.commit_if(store.lines.watch(look.header, closely=look.has_backlog or has_holder_to_watch, at=at))
    call_up(store, limits, look_at(store, limits, header.line))  # Also for whoever has come meanwhile.


def _check_holder(store: Store, limits: Limits, has_started: HasStarted, holder: Ticket) -> bool:
    """Free a slot that its holder doesn't want, or wake one that doesn't use it. Returns whether to look again soon."""
    owner = owner_of(store, holder)
    if owner is None:
        store.table.commit_if(store.lines.free(holder))
        return False
    if not holder.position and has_started(owner.run):
        return False
    if _is_asleep(owner) and not _must_wait(store, limits, owner, holder):
        store.table.commit_if(store.runs.wake(holder.run, [holder.position]))
        if holder.position:  # The workflow's code may never come to that step again.
            store.table.commit_if(*store.lines.take_back(holder))
    return True


def _is_asleep(owner: Owner) -> bool:
    """Whether no worker has it, and none is about to."""
    run = owner.run
    timer = run.wake_at if run.touched else owner.record.wake_at  # Whoever called it up may have set the run's timer.
    is_timer_near = timer is not None and abs(timer - now_millis()) < MINUTE
    is_suspended = run.status == "waiting" and not run.stalls
    return is_suspended and not is_timer_near and Safeguard.ROUSE_HOLDERS not in SWITCHED_OFF


def _must_wait(store: Store, limits: Limits, owner: Owner, holder: Ticket) -> bool:
    """Whether its delay, another line or a rate still holds it back."""
    if (owner.run.not_before or 0) > now_millis():
        return True
    turn = Turn.read(owner.record.turn or "")
    place = next((each for each in reversed(turn.places) if each.line == turn.waits_at), None)
    if place is None:
        return False
    if place != owner.place and store.lines.is_waiting(place.ticket(holder.run, holder.position)):
        return True
    rate = limits.rate_of(place.line)
    return bool(rate and rate.earliest_start(store.lines.look(place.line, 1).header) > now_millis() + LONGEST_PAUSE)

"""Calling up a line's oldest tickets for its free slots. Anyone may, at any time: a holder checks its own right."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from crux_cloud._store import QueueRead, RunRecord, StepRecord, Store, Ticket, WaitQueue
from crux_cloud._util import SECOND, in_parallel, new_token, now_millis

from .limits import Limits
from .pacing import LONGEST_PAUSE
from .queue_state import Place, QueueState, descendants_of

_SPARE = 8  # Tickets to read beyond the holders.
_A_CALL_TAKES = 10 * SECOND


def read_queue(store: Store, limits: Limits, queue: WaitQueue) -> QueueRead:
    return store.wait_queues.read(queue, limits.usual_capacity(queue) + _SPARE)


def leave(store: Store, limits: Limits, place: Place, ticket: Ticket, *, may_be_waiting: bool = True) -> None:
    """Give up a place, and hand on its slot. It is safe to repeat."""
    if may_be_waiting:  # First, so that a caller who has just read the ticket finds out that it has gone.
        store.commit_if(store.wait_queues.dequeue(ticket))
    store.commit_if(store.wait_queues.free(ticket))
    grant_one_slot(store, limits, read_queue(store, limits, place.queue), by=place.order)


def grant_free_slots(store: Store, limits: Limits, read: QueueRead, by: str = "") -> None:
    """Fill every free slot. A caller that repeats this after a crash gives the same `by`, and so finishes its calls."""
    caller = by or new_token()[:8]
    while _Call.GONE in in_parallel(
        partial(_call, store, limits, read, caller), _next_in_queue(store, limits, read, caller)
    ):
        read = read_queue(store, limits, read.queue)


def grant_one_slot(store: Store, limits: Limits, read: QueueRead, by: str) -> bool:
    """Fill one free slot, for whoever has just left the line or joined it. Returns whether it went to `by` itself.

    Many that do so at once see the same free slots. Each tries another ticket first, or most of their writes would
    fail.
    """
    while chosen := _next_in_queue(store, limits, read, by):
        ticket = next((each for each in chosen if each.order == by), chosen[int(by[-8:], 16) % len(chosen)])
        only_finishes_a_call = ticket.order in read.holders and ticket.order != by
        if _call(store, limits, read, by, ticket) == _Call.MADE and not only_finishes_a_call:
            return ticket.order == by
        read = read_queue(store, limits, read.queue)
    return by in read.holders


class _Call(Enum):
    MADE = auto()
    ANOTHERS = auto()
    """Someone else has just made it."""
    GONE = auto()
    """The ticket's owner has gone, so that the slot is free again."""


def _keep_watch(store: Store, read: QueueRead) -> None:
    """A line is audited while anyone waits in it, and once more when it is empty, which removes it."""
    if read.header is None:
        if read.holders or read.has_backlog:
            read.header = store.wait_queues.open(read.queue)
    elif not read.header.is_watched and (read.has_backlog or not (read.holders or read.header.has_starts_ahead)):
        store.commit_if(store.wait_queues.watch(read.header, closely=True))


def _next_in_queue(store: Store, limits: Limits, read: QueueRead, by: str) -> list[Ticket]:
    _keep_watch(store, read)
    if not read.has_backlog:
        return []
    chosen, free = [], limits.capacity(store, read.queue, read.header) - len(read.holders)
    for ticket in read.waiting():
        if holder := read.holders.get(ticket.order):
            call_was_cut_short = holder.called_by == by[-8:] or holder.called_at < now_millis() - _A_CALL_TAKES
            chosen += [ticket] if call_was_cut_short else []
        elif (free := free - 1) < 0:
            return chosen + _own_calls_cut_short(store, read, by, behind=ticket)
        else:
            chosen.append(ticket)
    return chosen


def _own_calls_cut_short(store: Store, read: QueueRead, by: str, behind: Ticket) -> list[Ticket]:
    """Older tickets may have joined the line since, so that the one which was being called is no longer in front."""
    called = (each for each in read.holders.values() if each.called_by == by[-8:] and each.order > behind.order)
    return list(filter(store.wait_queues.is_waiting, called))


def _call(store: Store, limits: Limits, read: QueueRead, by: str, ticket: Ticket) -> _Call:
    """The ticket stays in the queue until its run is woken, so the next caller finishes a call that is cut short."""
    is_mine_to_call = ticket.order in read.holders or store.wait_queues.grant(
        ticket._replace(called_by=by[-8:], called_at=now_millis())
    )
    if not is_mine_to_call:
        return _Call.ANOTHERS
    is_live = ticket.order == by or _wake(store, limits, read, ticket)
    was_waiting = store.commit_if(store.wait_queues.dequeue(ticket))
    if (is_live and was_waiting) or place_of(store, ticket):
        return _Call.MADE
    store.commit_if(store.wait_queues.free(ticket))
    return _Call.GONE


def _wake(store: Store, limits: Limits, read: QueueRead, ticket: Ticket) -> bool:
    """Under a slow rate its run is given a timer, which it would otherwise have to wake up to set."""
    rate = limits.rate_of(read.queue)
    at = rate.earliest_start(read.header) - LONGEST_PAUSE if rate else 0
    if at > now_millis() and store.commit_if(store.runs.wake_later(ticket.run, ticket.position, at)):
        return True
    return store.commit_if(store.runs.wake(ticket.run, [ticket.position]))


class Owner(NamedTuple):
    """The run or step that wants a ticket."""

    run: RunRecord
    record: RunRecord | StepRecord
    place: Place


def owner_of(store: Store, ticket: Ticket) -> Owner | None:
    """Read the ticket's run or step. None if that no longer wants it."""
    run = store.runs.get(ticket.run)
    if run is None or not run.live:
        return None
    record = next(store.steps.get_many(run.id, [ticket.position]), None) if ticket.position else run
    if record is None:
        return None
    return next(
        (Owner(run, record, each) for each in QueueState.places_in(record.queue_state) if each.order == ticket.order),
        None,
    )


def place_of(store: Store, ticket: Ticket) -> Place | None:
    """Read the ticket's place as its owner knows it. None if its owner no longer wants it."""
    owner = owner_of(store, ticket)
    return owner.place if owner else None


def is_deadlocked(store: Store, read: QueueRead) -> bool:
    """Whether every holder has a descendant that waits in this line."""

    def has_one_waiting(prefix: str) -> bool:
        first = next(store.wait_queues.waiting(read.queue, after=prefix, page=1), None)
        return first is not None and first.order.startswith(prefix)

    return bool(read.holders) and all(map(has_one_waiting, map(descendants_of, read.holders)))


def leave_queues_of_steps(store: Store, limits: Limits, records: Iterable[StepRecord]) -> None:
    """For steps that will make no attempt. All leave before any is called up, or they would call one another."""
    places = [(place, record) for record in records for place in QueueState.places_in(record.queue_state)]
    tickets = [place.ticket(record.run, record.position) for place, record in places]
    in_parallel(lambda ticket: store.commit_if(store.wait_queues.dequeue(ticket)), tickets)
    in_parallel(lambda ticket: store.commit_if(store.wait_queues.free(ticket)), tickets)
    for queue, order in {place.queue: place.order for place, _ in places}.items():
        grant_free_slots(store, limits, read_queue(store, limits, queue), by=order)

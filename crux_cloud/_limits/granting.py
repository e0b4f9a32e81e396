"""Granting a wait queue's free slots to its oldest tickets, as whoever leaves a queue must.

Anyone may grant a slot at any time, since each holder checks for itself that it isn't one too many. A grant is three
writes: put the holder's ticket, wake its run, and delete the waiting ticket. So a ticket that both holds and waits
shows a grant that is under way or was cut short.

`by` names whoever grants: it is the order key of that one's own ticket, or else any token.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import partial

from crux_cloud._store import Override, QueueRead, StepRecord, Store, Ticket, WaitQueue, Write
from crux_cloud._util import SECOND, in_parallel, new_token, now_millis

from .limits import Limits
from .ordering import descendants_prefix, token_of
from .pacing import LONGEST_PAUSE
from .queue_state import Place, QueueState, place_of

_TICKETS_READ_BEYOND_HOLDERS = 8
_LONGEST_GRANT = 10 * SECOND


class _Grant(Enum):
    MADE = auto()
    MADE_BY_ANOTHER = auto()
    OWNER_GONE = auto()
    """The ticket is no longer wanted, so the slot is free again."""


def read_queue(
    store: Store, limits: Limits, queue: WaitQueue, overrides: Sequence[Override] | None = None
) -> QueueRead:
    """Read all of the queue's holders in one page. A caller that has read its `overrides` can pass them."""
    if overrides is None and store.overrides.are_likely(queue):
        (overrides,) = store.overrides.of_queues([queue])
    page = limits.usual_capacity(queue, overrides or ()) + _TICKETS_READ_BEYOND_HOLDERS
    return store.wait_queues.read(queue, page, overrides)


def leave(
    store: Store, limits: Limits, place: Place, ticket: Ticket, *guards: Write, may_be_waiting: bool = True
) -> None:
    """Give up a place if the `guards` hold, and grant its slot to the next ticket. It is safe to repeat."""
    if may_be_waiting:  # First, so that a granter who has just read the ticket finds out that it has gone.
        store.commit_if(store.wait_queues.dequeue(ticket), *guards)
    store.commit_if(store.wait_queues.free(ticket), *guards)
    grant_one_slot(store, limits, read_queue(store, limits, place.queue), by=place.order)


def leave_queues_of_steps(store: Store, limits: Limits, records: Iterable[StepRecord]) -> None:
    """Give up the places of steps that will make no attempt.

    All of them leave before any slot is granted, or they would grant slots to one another.
    """
    tickets: list[Ticket] = []
    last_to_leave: dict[WaitQueue, str] = {}
    for record in records:
        for place in QueueState.places_in(record.queue_state):
            tickets.append(place.ticket(record.run, record.position))
            last_to_leave[place.queue] = place.order
    in_parallel(lambda ticket: store.commit_if(store.wait_queues.dequeue(ticket)), tickets)
    in_parallel(lambda ticket: store.commit_if(store.wait_queues.free(ticket)), tickets)
    for queue, order in last_to_leave.items():
        grant_free_slots(store, limits, read_queue(store, limits, queue), by=order)


def grant_free_slots(store: Store, limits: Limits, read: QueueRead, by: str = "") -> list[Ticket]:
    """Fill every free slot, and return the tickets that someone else was quicker to grant one.

    A caller that repeats this after a crash gives the same `by`, to finish its own grants.
    """
    by = by or new_token()[:8]
    granted_by_others: list[Ticket] = []
    while True:
        tickets = _tickets_to_grant(store, limits, read, by)
        grants = in_parallel(partial(_grant, store, limits, read, by), tickets)
        granted_by_others += (
            ticket for ticket, grant in zip(tickets, grants, strict=True) if grant == _Grant.MADE_BY_ANOTHER
        )
        if _Grant.OWNER_GONE not in grants:
            return granted_by_others
        read = read_queue(store, limits, read.queue)


def grant_one_slot(store: Store, limits: Limits, read: QueueRead, by: str) -> bool:
    """Fill one free slot, for whoever has just left the queue or joined it. Return whether it went to `by` itself."""
    while tickets := _tickets_to_grant(store, limits, read, by):
        ticket = _choose(tickets, by)
        is_own_ticket = ticket.order == by
        only_finishes_a_grant = ticket.order in read.holders and not is_own_ticket
        grant = _grant(store, limits, read, by, ticket)
        if grant == _Grant.MADE and not only_finishes_a_grant:
            return is_own_ticket
        read = read_queue(store, limits, read.queue)
    return by in read.holders


def is_deadlocked(store: Store, read: QueueRead) -> bool:
    """Return whether every holder has a descendant that waits in this queue."""

    def has_waiting_descendant(holder_key: str) -> bool:
        prefix = descendants_prefix(holder_key)
        first = next(store.wait_queues.waiting(read.queue, after=prefix, page=1), None)
        return first is not None and first.order.startswith(prefix)

    return bool(read.holders) and all(map(has_waiting_descendant, read.holders))


def _choose(tickets: list[Ticket], by: str) -> Ticket:
    """Choose the granter's own ticket, or else one by its token.

    Many that grant at once see the same free slots. Each tries another ticket first, or most writes would fail.
    """
    for ticket in tickets:
        if ticket.order == by:
            return ticket
    return tickets[int(token_of(by), 16) % len(tickets)]


def _tickets_to_grant(store: Store, limits: Limits, read: QueueRead, by: str) -> list[Ticket]:
    """Return the oldest waiting tickets for which slots are free, and those whose grants were cut short."""
    _schedule_audit(store, read)
    if not read.has_backlog:
        return []
    tickets = []
    free_slots = limits.capacity(store, read) - len(read.holders)
    for ticket in read.waiting():
        if holder := read.holders.get(ticket.order):
            if _was_granted_by(holder, by) or holder.granted_at < now_millis() - _LONGEST_GRANT:
                tickets.append(ticket)
        elif free_slots > 0:
            tickets.append(ticket)
            free_slots -= 1
        else:
            return tickets + _own_unfinished_grants(store, read, by, behind=ticket)
    return tickets


def _own_unfinished_grants(store: Store, read: QueueRead, by: str, behind: Ticket) -> list[Ticket]:
    """Return the tickets further back in the queue whose grants `by` began and didn't finish.

    They were in front at the time, but older tickets may have joined the queue since.
    """
    return [
        holder
        for holder in read.holders.values()
        if _was_granted_by(holder, by) and holder.order > behind.order and store.wait_queues.is_waiting(holder)
    ]


def _was_granted_by(holder: Ticket, by: str) -> bool:
    return holder.granted_by == token_of(by)


def _schedule_audit(store: Store, read: QueueRead) -> None:
    """See that a queue is audited while anyone waits in it, and once more when it is empty, which removes it."""
    if read.header is None:
        if read.holders or read.has_backlog:
            read.header = store.wait_queues.open(read.queue)
        return
    is_in_use = read.holders or read.header.has_starts_ahead
    needs_audit = read.has_backlog or not is_in_use
    if needs_audit and not read.header.is_watched:
        store.commit_if(store.wait_queues.watch(read.header, closely=True))


def _grant(store: Store, limits: Limits, read: QueueRead, by: str, ticket: Ticket) -> _Grant:
    """Give a ticket a slot, and wake its run.

    The ticket keeps waiting until its run is woken, so the next granter finishes a grant that is cut short.
    """
    if ticket.order not in read.holders:
        holder = ticket._replace(granted_by=token_of(by), granted_at=now_millis())
        if not store.wait_queues.grant(holder):
            return _Grant.MADE_BY_ANOTHER
    is_live = ticket.order == by or _wake(store, limits, read, ticket)
    was_waiting = store.commit_if(store.wait_queues.dequeue(ticket))
    is_surely_wanted = is_live and was_waiting
    if is_surely_wanted or place_of(store, ticket):
        return _Grant.MADE
    store.commit_if(store.wait_queues.free(ticket))
    return _Grant.OWNER_GONE


def _wake(store: Store, limits: Limits, read: QueueRead, ticket: Ticket) -> bool:
    """Wake the ticket's run, and return whether that is live.

    Under a slow rate the run is given a timer instead, which it would otherwise have to wake up to set.
    """
    if rate := limits.rate_of(read):
        wake_at = rate.earliest_start(read.header) - LONGEST_PAUSE
        if wake_at > now_millis() and store.commit_if(store.runs.wake_later(ticket.run, ticket.position, wake_at)):
            return True
    return store.commit_if(store.runs.wake(ticket.run, [ticket.position]))

"""Calling up a line's oldest tickets for its free slots. Anyone may, at any time: a holder checks its own right."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from crux_cloud._store import Line, Look, RunRecord, StepRecord, Store, Ticket
from crux_cloud._util import SECOND, in_parallel, new_token, now_millis

from .limits import Limits
from .pacing import LONGEST_PAUSE
from .queue_state import Place, Turn, descendants_of

_SPARE = 8  # Tickets to read beyond the holders.
_A_CALL_TAKES = 10 * SECOND


def look_at(store: Store, limits: Limits, line: Line) -> Look:
    return store.lines.look(line, limits.usual_capacity(line) + _SPARE)


def leave(store: Store, limits: Limits, place: Place, ticket: Ticket, *, may_be_waiting: bool = True) -> None:
    """Give up a place, and hand on its slot. It is safe to repeat."""
    if may_be_waiting:  # First, so that a caller who has just read the ticket finds out that it has gone.
        store.table.commit_if(store.lines.unqueue(ticket))
    store.table.commit_if(store.lines.free(ticket))
    call_one(store, limits, look_at(store, limits, place.line), by=place.order)


def call_up(store: Store, limits: Limits, look: Look, by: str = "") -> None:
    """Fill every free slot. A caller that repeats this after a crash gives the same `by`, and so finishes its calls."""
    caller = by or new_token()[:8]
    while _Call.GONE in in_parallel(
        partial(_call, store, limits, look, caller), _next_in_line(store, limits, look, caller)
    ):
        look = look_at(store, limits, look.line)


def call_one(store: Store, limits: Limits, look: Look, by: str) -> bool:
    """Fill one free slot, for whoever has just left the line or joined it. Returns whether it went to `by` itself.

    Many that do so at once see the same free slots. Each tries another ticket first, or most of their writes would
    fail.
    """
    while chosen := _next_in_line(store, limits, look, by):
        ticket = next((each for each in chosen if each.order == by), chosen[int(by[-8:], 16) % len(chosen)])
        only_finishes_a_call = ticket.order in look.holders and ticket.order != by
        if _call(store, limits, look, by, ticket) == _Call.MADE and not only_finishes_a_call:
            return ticket.order == by
        look = look_at(store, limits, look.line)
    return by in look.holders


class _Call(Enum):
    MADE = auto()
    ANOTHERS = auto()
    """Someone else has just made it."""
    GONE = auto()
    """The ticket's owner has gone, so that the slot is free again."""


def _keep_watch(store: Store, look: Look) -> None:
    """A line is audited while anyone waits in it, and once more when it is empty, which removes it."""
    if look.header is None:
        if look.holders or look.has_backlog:
            look.header = store.lines.open(look.line)
    elif not look.header.is_watched and (look.has_backlog or not (look.holders or look.header.has_starts_ahead)):
        store.table.commit_if(store.lines.watch(look.header, closely=True))


def _next_in_line(store: Store, limits: Limits, look: Look, by: str) -> list[Ticket]:
    _keep_watch(store, look)
    if not look.has_backlog:
        return []
    chosen, free = [], limits.capacity(store, look.line, look.header) - len(look.holders)
    for ticket in look.waiting():
        if holder := look.holders.get(ticket.order):
            call_was_cut_short = holder.called_by == by[-8:] or holder.called_at < now_millis() - _A_CALL_TAKES
            chosen += [ticket] if call_was_cut_short else []
        elif (free := free - 1) < 0:
            return chosen + _own_calls_cut_short(store, look, by, behind=ticket)
        else:
            chosen.append(ticket)
    return chosen


def _own_calls_cut_short(store: Store, look: Look, by: str, behind: Ticket) -> list[Ticket]:
    """Older tickets may have joined the line since, so that the one which was being called is no longer in front."""
    called = (each for each in look.holders.values() if each.called_by == by[-8:] and each.order > behind.order)
    return list(filter(store.lines.is_waiting, called))


def _call(store: Store, limits: Limits, look: Look, by: str, ticket: Ticket) -> _Call:
    """The ticket stays in the queue until its run is woken, so the next caller finishes a call that is cut short."""
    is_mine_to_call = ticket.order in look.holders or store.lines.grant(
        ticket._replace(called_by=by[-8:], called_at=now_millis())
    )
    if not is_mine_to_call:
        return _Call.ANOTHERS
    is_live = ticket.order == by or _wake(store, limits, look, ticket)
    was_waiting = store.table.commit_if(store.lines.unqueue(ticket))
    if (is_live and was_waiting) or place_of(store, ticket):
        return _Call.MADE
    store.table.commit_if(store.lines.free(ticket))
    return _Call.GONE


def _wake(store: Store, limits: Limits, look: Look, ticket: Ticket) -> bool:
    """Under a slow rate its run is given a timer, which it would otherwise have to wake up to set."""
    rate = limits.rate_of(look.line)
    at = rate.earliest_start(look.header) - LONGEST_PAUSE if rate else 0
    if at > now_millis() and store.table.commit_if(store.runs.wake_later(ticket.run, ticket.position, at)):
        return True
    return store.table.commit_if(store.runs.wake(ticket.run, [ticket.position]))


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
    return next((Owner(run, record, each) for each in Turn.places_in(record.turn) if each.order == ticket.order), None)


def place_of(store: Store, ticket: Ticket) -> Place | None:
    """Read the ticket's place as its owner knows it. None if its owner no longer wants it."""
    owner = owner_of(store, ticket)
    return owner.place if owner else None


def is_deadlocked(store: Store, look: Look) -> bool:
    """Whether every holder has a descendant that waits in this line."""

    def has_one_waiting(prefix: str) -> bool:
        first = next(store.lines.waiting(look.line, after=prefix, page=1), None)
        return first is not None and first.order.startswith(prefix)

    return bool(look.holders) and all(map(has_one_waiting, map(descendants_of, look.holders)))


def leave_lines_of_steps(store: Store, limits: Limits, records: Iterable[StepRecord]) -> None:
    """For steps that will make no attempt. All leave before any is called up, or they would call one another."""
    places = [(place, record) for record in records for place in Turn.places_in(record.turn)]
    tickets = [place.ticket(record.run, record.position) for place, record in places]
    in_parallel(lambda ticket: store.table.commit_if(store.lines.unqueue(ticket)), tickets)
    in_parallel(lambda ticket: store.table.commit_if(store.lines.free(ticket)), tickets)
    for line, order in {place.line: place.order for place, _ in places}.items():
        call_up(store, limits, look_at(store, limits, line), by=order)

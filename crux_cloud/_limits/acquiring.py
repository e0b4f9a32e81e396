"""Taking a turn: one run or one attempt gets a slot in each of its lines, and then starts at its rates' pace.

A slot is taken by putting a holder's ticket and then counting the holders. Of any too many, the one whose ticket came
last sees all the others, and goes back to waiting. So a limit holds whoever put the tickets, with no item to contend
for.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from crux_cloud._errors import ConfigError
from crux_cloud._store import Line, LineKind, Look, Store, Ticket
from crux_cloud._util import SECOND, SWITCHED_OFF, Safeguard, current_clock, new_token, now_millis

from .granting import call_one, is_deadlocked, leave, look_at
from .limits import Limits
from .pacing import LONGEST_PAUSE, Pacer
from .queue_state import Place, Turn

_MAY_BE_LATE = 50
"""Milliseconds after its reserved time within which a start still counts as on time."""
_TIME_TO_HAND_ON = 150
_TRIES_TO_BE_ON_TIME = 5
_TIMES_TO_TURN_BACK = 3
_LONGEST_ORDER = 900  # A sort key takes 1,024 bytes.
_HELD_TO_THE_END = (LineKind.SLOTS, LineKind.KEY)


class Held(NamedTuple):
    until: int | None = None
    """Otherwise until it is called up."""


class Deadlock(ConfigError):
    code = "deadlock"


class Taker:
    def __init__(
        self,
        store: Store,
        limits: Limits,
        turn: Turn,
        owner: tuple[str, str],
        note: Callable[[Turn], None],
        held_above: Callable[[], Sequence[Place]],
    ) -> None:
        """`owner` is a run's id and a step's position. `held_above` gives its ancestors' places, the nearest first."""
        self.turn = turn
        self._store = store
        self._limits = limits
        self._owner = owner
        self._note = note
        self._held_above = held_above
        self._noted = turn
        self._holding: set[Place] = set()
        self._lines: Sequence[Line] = ()
        self._pacers: list[Pacer] = []

    def enter(self, lines: Sequence[Line], leaving_alone: Collection[str] = ()) -> Held | None:
        """Get a slot in each line, and leave any other, except those of the kinds given."""
        self.give_up(
            each for each in self.turn.places if each.line.kind not in leaving_alone and each.line not in lines
        )
        self._lines = lines
        has_reservation = now_millis() <= self.turn.start_at + _MAY_BE_LATE
        if not has_reservation:
            self.turn = self.turn._replace(start_at=0)
        for line in lines:
            if line.kind == LineKind.RATE and has_reservation:
                continue
            if held := self._enter_one(line):
                return self._wait_at(line, held)
        return None

    def pace(self) -> Held | None:
        """After `enter`. If it returns None, the start must follow at once."""
        if not (self._pacers or self.turn.start_at):
            return None
        at, lead = self.turn.start_at, 0
        for _ in range(_TRIES_TO_BE_ON_TIME):
            if not at:
                if max(pacer.earliest for pacer in self._pacers) <= now_millis() + _TIME_TO_HAND_ON:
                    self._hand_on_rates()
                reserved = self._reserve(now_millis() + lead)
                if isinstance(reserved, Held):
                    return reserved
                at = reserved
            if self._pause_until(at - _TIME_TO_HAND_ON):
                self._hand_on_rates()
            if not self._pause_until(at):  # The clock of a local cloud stands still.
                self.turn = self.turn._replace(start_at=at)
                return self._hold(self._pacers[-1].line if self._pacers else self.turn.waits_at, Held(at))
            if now_millis() <= at + _MAY_BE_LATE or Safeguard.START_ON_TIME in SWITCHED_OFF:
                return None
            if not self._pacers:
                break
            at, lead = 0, min(2 * (now_millis() - at), LONGEST_PAUSE // 2)
        self.turn = self.turn._replace(start_at=0)
        return self._hold(self.turn.waits_at, Held(now_millis() + SECOND))

    def give_up(self, places: Iterable[Place]) -> None:
        for place in list(places):
            leave(self._store, self._limits, place, self._ticket(place), may_be_waiting=place not in self._holding)
            self.turn = self.turn._replace(places=tuple(each for each in self.turn.places if each != place))

    def save(self) -> None:
        if self.turn != self._noted:
            self._note(self.turn)
            self._noted = self.turn

    def _ticket(self, place: Place) -> Ticket:
        return place.ticket(*self._owner)

    def _look(self, line: Line) -> Look:
        return look_at(self._store, self._limits, line)

    def _enter_one(self, line: Line) -> Held | None:
        look = self._take_slot(line)
        if look is None:
            return Held()
        if line.kind == LineKind.PAUSE:  # It has been resumed, and only lets its backlog out in order.
            self.give_up(place for place in self.turn.places if place.line == line)
        if rate := self._limits.rate_of(line):
            self._pacers.append(pacer := Pacer(self._store, line, rate, look.header, new_token()[:8]))
            if pacer.earliest > now_millis() + LONGEST_PAUSE:
                if look.header and not look.header.is_watched:  # Its timer may be by a rate that is being replaced.
                    self._store.table.commit_if(self._store.lines.watch(look.header, closely=True))
                return Held(pacer.earliest - LONGEST_PAUSE)
        return None

    def _take_slot(self, line: Line) -> Look | None:
        """The look that found it holding one, or None if it must wait."""
        store = self._store
        place, look = self._earlier_place(line)
        if place is None:
            is_free = not look.has_backlog and len(look.holders) < self._capacity(look)
            place, look = self._join(line, as_holder=is_free), self._look(line)
        budget = store.table.budget()
        while True:
            if place.order not in look.holders:
                if not self._is_called(look, place):
                    self._refuse_deadlock(look, place)
                    return None
                look = self._look(line)
            if place.order in look.holders and not self._is_one_too_many(look):
                self._settle(look, place)
                return look
            earlier, place = place, self._join(line, as_holder=False)
            self.give_up([earlier])
            budget.wait("others kept taking the slot")
            look = self._look(line)

    def _earlier_place(self, line: Line) -> tuple[Place | None, Look]:
        """Its latest that has a ticket. It gives up any other: a worker may have died between two."""
        look, mine = self._look(line), [place for place in self.turn.places if place.line == line]
        found = None
        for place in reversed(mine):
            is_waiting = place.order not in look.holders and self._store.lines.is_waiting(self._ticket(place))
            if not (is_waiting or place.order in look.holders):
                look = self._look(line)  # It may have been called up between the two reads.
            if is_waiting or place.order in look.holders:
                found = place
                break
        if others := [place for place in mine if place != found]:
            self.give_up(others)  # A ticket is never put again, in case its removal comes late.
            look = self._look(line)
        return found, look

    def _capacity(self, look: Look) -> int:
        return self._limits.capacity(self._store, look.line, look.header)

    def _join(self, line: Line, *, as_holder: bool) -> Place:
        above = (place for place in self._held_above() if place.line == line and len(place.order) < _LONGEST_ORDER)
        place = Place.new(line, self.turn.age, next(above, None) if line.kind in _HELD_TO_THE_END else None)
        self.turn = self.turn._replace(places=(*self.turn.places, place), waits_at=line)
        self.save()
        lines = self._store.lines
        self._store.table.commit_if((lines.hold if as_holder else lines.queue)(self._ticket(place)))
        return place

    def _is_called(self, look: Look, place: Place) -> bool:
        if Safeguard.CALL_ON_QUEUING in SWITCHED_OFF:
            return False
        return call_one(self._store, self._limits, look, by=place.order)

    def _is_one_too_many(self, look: Look) -> bool:
        is_counted = look.line.kind != LineKind.RATE and Safeguard.COUNT_HOLDERS not in SWITCHED_OFF
        return is_counted and len(look.holders) > self._capacity(look)

    def _settle(self, look: Look, place: Place) -> None:
        """From here on it has only a holder's ticket, and the line has a header."""
        look.header = look.header or self._store.lines.open(look.line)
        if any(ticket.order == place.order for ticket in islice(look.waiting(), 4)):
            self._store.table.commit_if(self._store.lines.unqueue(self._ticket(place)))
        self._holding.add(place)

    def _refuse_deadlock(self, look: Look, place: Place) -> None:
        has_ancestor_here = "." in place.order
        if has_ancestor_here and is_deadlocked(self._store, look):
            self.give_up([place])
            line = look.line
            what = (
                f"the key of workflow {line.name!r}" if line.kind == LineKind.KEY else f"a slot of limit {line.name!r}"
            )
            raise Deadlock(
                f"It needs {what}, which only runs that wait for it or its like could free: its own run or an "
                "ancestor is one of them. Give it a limit or a key of its own."
            )

    def _wait_at(self, full: Line, held: Held) -> Held:
        """It gives back the slots that it can't use yet.

        If that keeps happening it keeps them, or it might never start.
        """
        number = self._lines.index(full)
        earlier, later = self._lines[:number], self._lines[number + 1 :]
        may_turn_back = self.turn.times_turned_back < _TIMES_TO_TURN_BACK
        spare = [line for line in earlier if may_turn_back and not _is_worth_keeping(line, full)]
        given_back = [place for place in self.turn.places if place.line in (*spare, *later)]
        self.turn = self.turn._replace(times_turned_back=self.turn.times_turned_back + bool(given_back))
        self.give_up(given_back)
        return self._hold(full, held)

    def _hold(self, line: Line | None, held: Held) -> Held:
        self.turn = self.turn._replace(waits_at=line)
        return held

    def _reserve(self, not_before: int) -> int | Held:
        """One time that suits every rate."""
        times: dict[Pacer, int] = {}
        for _ in range(_TRIES_TO_BE_ON_TIME):
            for pacer in self._pacers:
                if times.get(pacer, 0) < not_before:
                    reservation = pacer.reserve(not_before)
                    if not reservation.is_made:
                        return self._rejoin(pacer.line, until=reservation.at - LONGEST_PAUSE)
                    not_before = times[pacer] = reservation.at
            if len(set(times.values())) == 1:
                return not_before
        return self._hold(self._pacers[-1].line, Held(not_before))

    def _rejoin(self, line: Line, until: int) -> Held:
        """Another has taken the start. It may have handed on its ticket, by which a change of the rate finds it."""
        return self._wait_at(line, self._enter_one(line) or Held(until))

    def _hand_on_rates(self) -> None:
        """A rate's slot isn't kept for the length of the work, and can't be handed on during it."""
        if places := [place for place in self.turn.places if place.line.kind == LineKind.RATE]:
            self.give_up(places)
            is_a_run = not self._owner[1]
            if is_a_run:  # A step's turn ends with its attempt.
                self.save()

    @staticmethod
    def _pause_until(when: int) -> bool:
        if when > now_millis():
            current_clock().pause((when - now_millis() + 0.5) / 1000)
        return when <= now_millis()


def _is_worth_keeping(line: Line, full: Line) -> bool:
    """Whoever else wants that slot would be held back too, or would crowd other keys out of a shared line."""
    return line.name == full.name or bool(line.key and not full.key)

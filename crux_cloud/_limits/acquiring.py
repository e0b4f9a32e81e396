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
from crux_cloud._store import QueueKind, QueueRead, Store, Ticket, WaitQueue
from crux_cloud._util import SECOND, SWITCHED_OFF, Safeguard, current_clock, new_token, now_millis

from .granting import grant_one_slot, is_deadlocked, leave, read_queue
from .limits import Limits
from .pacing import LONGEST_PAUSE, Pacer
from .queue_state import Place, QueueState

_MAY_BE_LATE = 50
"""Milliseconds after its reserved time within which a start still counts as on time."""
_TIME_TO_HAND_ON = 150
_TRIES_TO_BE_ON_TIME = 5
_TIMES_TO_TURN_BACK = 3
_LONGEST_ORDER = 900  # A sort key takes 1,024 bytes.
_HELD_TO_THE_END = (QueueKind.SLOTS, QueueKind.KEY)


class Blocked(NamedTuple):
    until: int | None = None
    """Otherwise until it is called up."""


class Deadlock(ConfigError):
    code = "deadlock"


class SlotAcquirer:
    def __init__(
        self,
        store: Store,
        limits: Limits,
        queue_state: QueueState,
        owner: tuple[str, str],
        note: Callable[[QueueState], None],
        places_above: Callable[[], Sequence[Place]],
    ) -> None:
        """`owner` is a run's id and a step's position. `places_above` gives its ancestors' places, nearest first."""
        self.queue_state = queue_state
        self._store = store
        self._limits = limits
        self._owner = owner
        self._note = note
        self._places_above = places_above
        self._noted = queue_state
        self._holding: set[Place] = set()
        self._queues: Sequence[WaitQueue] = ()
        self._pacers: list[Pacer] = []

    def enter(self, queues: Sequence[WaitQueue], leaving_alone: Collection[str] = ()) -> Blocked | None:
        """Get a slot in each line, and leave any other, except those of the kinds given."""
        self.give_up(
            each
            for each in self.queue_state.places
            if each.queue.kind not in leaving_alone and each.queue not in queues
        )
        self._queues = queues
        has_reservation = now_millis() <= self.queue_state.start_at + _MAY_BE_LATE
        if not has_reservation:
            self.queue_state = self.queue_state._replace(start_at=0)
        for queue in queues:
            if queue.kind == QueueKind.RATE and has_reservation:
                continue
            if blocked := self._enter_one(queue):
                return self._wait_at(queue, blocked)
        return None

    def pace(self) -> Blocked | None:
        """After `enter`. If it returns None, the start must follow at once."""
        if not (self._pacers or self.queue_state.start_at):
            return None
        at, lead = self.queue_state.start_at, 0
        for _ in range(_TRIES_TO_BE_ON_TIME):
            if not at:
                if max(pacer.earliest for pacer in self._pacers) <= now_millis() + _TIME_TO_HAND_ON:
                    self._hand_on_rates()
                reserved = self._reserve(now_millis() + lead)
                if isinstance(reserved, Blocked):
                    return reserved
                at = reserved
            if self._pause_until(at - _TIME_TO_HAND_ON):
                self._hand_on_rates()
            if not self._pause_until(at):  # The clock of a local cloud stands still.
                self.queue_state = self.queue_state._replace(start_at=at)
                return self._block_at(
                    self._pacers[-1].queue if self._pacers else self.queue_state.waits_at, Blocked(at)
                )
            if now_millis() <= at + _MAY_BE_LATE or Safeguard.START_ON_TIME in SWITCHED_OFF:
                return None
            if not self._pacers:
                break
            at, lead = 0, min(2 * (now_millis() - at), LONGEST_PAUSE // 2)
        self.queue_state = self.queue_state._replace(start_at=0)
        return self._block_at(self.queue_state.waits_at, Blocked(now_millis() + SECOND))

    def give_up(self, places: Iterable[Place]) -> None:
        for place in list(places):
            leave(self._store, self._limits, place, self._ticket(place), may_be_waiting=place not in self._holding)
            self.queue_state = self.queue_state._replace(
                places=tuple(each for each in self.queue_state.places if each != place)
            )

    def save(self) -> None:
        if self.queue_state != self._noted:
            self._note(self.queue_state)
            self._noted = self.queue_state

    def _ticket(self, place: Place) -> Ticket:
        return place.ticket(*self._owner)

    def _read_queue(self, queue: WaitQueue) -> QueueRead:
        return read_queue(self._store, self._limits, queue)

    def _enter_one(self, queue: WaitQueue) -> Blocked | None:
        read = self._take_slot(queue)
        if read is None:
            return Blocked()
        if queue.kind == QueueKind.PAUSE:  # It has been resumed, and only lets its backlog out in order.
            self.give_up(place for place in self.queue_state.places if place.queue == queue)
        if rate := self._limits.rate_of(queue):
            self._pacers.append(pacer := Pacer(self._store, queue, rate, read.header, new_token()[:8]))
            if pacer.earliest > now_millis() + LONGEST_PAUSE:
                if read.header and not read.header.is_watched:  # Its timer may be by a rate that is being replaced.
                    self._store.commit_if(self._store.wait_queues.watch(read.header, closely=True))
                return Blocked(pacer.earliest - LONGEST_PAUSE)
        return None

    def _take_slot(self, queue: WaitQueue) -> QueueRead | None:
        """The look that found it holding one, or None if it must wait."""
        store = self._store
        place, read = self._earlier_place(queue)
        if place is None:
            is_free = not read.has_backlog and len(read.holders) < self._capacity(read)
            place, read = self._join(queue, as_holder=is_free), self._read_queue(queue)
        budget = store.budget()
        while True:
            if place.order not in read.holders:
                if not self._is_called(read, place):
                    self._refuse_deadlock(read, place)
                    return None
                read = self._read_queue(queue)
            if place.order in read.holders and not self._is_one_too_many(read):
                self._settle(read, place)
                return read
            earlier, place = place, self._join(queue, as_holder=False)
            self.give_up([earlier])
            budget.wait("others kept taking the slot")
            read = self._read_queue(queue)

    def _earlier_place(self, queue: WaitQueue) -> tuple[Place | None, QueueRead]:
        """Its latest that has a ticket. It gives up any other: a worker may have died between two."""
        read, mine = self._read_queue(queue), [place for place in self.queue_state.places if place.queue == queue]
        found = None
        for place in reversed(mine):
            is_waiting = place.order not in read.holders and self._store.wait_queues.is_waiting(self._ticket(place))
            if not (is_waiting or place.order in read.holders):
                read = self._read_queue(queue)  # It may have been called up between the two reads.
            if is_waiting or place.order in read.holders:
                found = place
                break
        if others := [place for place in mine if place != found]:
            self.give_up(others)  # A ticket is never put again, in case its removal comes late.
            read = self._read_queue(queue)
        return found, read

    def _capacity(self, read: QueueRead) -> int:
        return self._limits.capacity(self._store, read.queue, read.header)

    def _join(self, queue: WaitQueue, *, as_holder: bool) -> Place:
        above = (place for place in self._places_above() if place.queue == queue and len(place.order) < _LONGEST_ORDER)
        place = Place.new(queue, self.queue_state.age, next(above, None) if queue.kind in _HELD_TO_THE_END else None)
        self.queue_state = self.queue_state._replace(places=(*self.queue_state.places, place), waits_at=queue)
        self.save()
        queues = self._store.wait_queues
        self._store.commit_if((queues.add_holder if as_holder else queues.enqueue)(self._ticket(place)))
        return place

    def _is_called(self, read: QueueRead, place: Place) -> bool:
        if Safeguard.CALL_ON_QUEUING in SWITCHED_OFF:
            return False
        return grant_one_slot(self._store, self._limits, read, by=place.order)

    def _is_one_too_many(self, read: QueueRead) -> bool:
        is_counted = read.queue.kind != QueueKind.RATE and Safeguard.COUNT_HOLDERS not in SWITCHED_OFF
        return is_counted and len(read.holders) > self._capacity(read)

    def _settle(self, read: QueueRead, place: Place) -> None:
        """From here on it has only a holder's ticket, and the line has a header."""
        read.header = read.header or self._store.wait_queues.open(read.queue)
        if any(ticket.order == place.order for ticket in islice(read.waiting(), 4)):
            self._store.commit_if(self._store.wait_queues.dequeue(self._ticket(place)))
        self._holding.add(place)

    def _refuse_deadlock(self, read: QueueRead, place: Place) -> None:
        has_ancestor_here = "." in place.order
        if has_ancestor_here and is_deadlocked(self._store, read):
            self.give_up([place])
            queue = read.queue
            what = (
                f"the key of workflow {queue.name!r}"
                if queue.kind == QueueKind.KEY
                else f"a slot of limit {queue.name!r}"
            )
            raise Deadlock(
                f"It needs {what}, which only runs that wait for it or its like could free: its own run or an "
                "ancestor is one of them. Give it a limit or a key of its own."
            )

    def _wait_at(self, full: WaitQueue, blocked: Blocked) -> Blocked:
        """It gives back the slots that it can't use yet.

        If that keeps happening it keeps them, or it might never start.
        """
        number = self._queues.index(full)
        earlier, later = self._queues[:number], self._queues[number + 1 :]
        may_turn_back = self.queue_state.times_turned_back < _TIMES_TO_TURN_BACK
        spare = [queue for queue in earlier if may_turn_back and not _is_worth_keeping(queue, full)]
        given_back = [place for place in self.queue_state.places if place.queue in (*spare, *later)]
        self.queue_state = self.queue_state._replace(
            times_turned_back=self.queue_state.times_turned_back + bool(given_back)
        )
        self.give_up(given_back)
        return self._block_at(full, blocked)

    def _block_at(self, queue: WaitQueue | None, blocked: Blocked) -> Blocked:
        self.queue_state = self.queue_state._replace(waits_at=queue)
        return blocked

    def _reserve(self, not_before: int) -> int | Blocked:
        """One time that suits every rate."""
        times: dict[Pacer, int] = {}
        for _ in range(_TRIES_TO_BE_ON_TIME):
            for pacer in self._pacers:
                if times.get(pacer, 0) < not_before:
                    reservation = pacer.reserve(not_before)
                    if not reservation.is_made:
                        return self._rejoin(pacer.queue, until=reservation.at - LONGEST_PAUSE)
                    not_before = times[pacer] = reservation.at
            if len(set(times.values())) == 1:
                return not_before
        return self._block_at(self._pacers[-1].queue, Blocked(not_before))

    def _rejoin(self, queue: WaitQueue, until: int) -> Blocked:
        """Another has taken the start. It may have handed on its ticket, by which a change of the rate finds it."""
        return self._wait_at(queue, self._enter_one(queue) or Blocked(until))

    def _hand_on_rates(self) -> None:
        """A rate's slot isn't kept for the length of the work, and can't be handed on during it."""
        if places := [place for place in self.queue_state.places if place.queue.kind == QueueKind.RATE]:
            self.give_up(places)
            is_a_run = not self._owner[1]
            if is_a_run:  # A step's turn ends with its attempt.
                self.save()

    @staticmethod
    def _pause_until(when: int) -> bool:
        if when > now_millis():
            current_clock().pause((when - now_millis() + 0.5) / 1000)
        return when <= now_millis()


def _is_worth_keeping(queue: WaitQueue, full: WaitQueue) -> bool:
    """Whoever else wants that slot would be held back too, or would crowd other keys out of a shared line."""
    return queue.name == full.name or bool(queue.key and not full.key)

"""Acquiring slots: one run or one attempt gets a slot in each of its wait queues, and then starts at its rates' pace.

A slot is taken by putting a holder's ticket and then counting the holders. Of any too many, the one whose ticket came
last sees all the others, and goes back to waiting. So a limit is kept whoever put the tickets, with no item to contend
for.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from crux_cloud._errors import ConfigError
from crux_cloud._store import QueueKind, QueueRead, Store, Ticket, WaitQueue, Write
from crux_cloud._util import SECOND, SWITCHED_OFF, Safeguard, current_clock, new_token, now_millis

from .demands import Demand
from .granting import grant_one_slot, is_deadlocked, leave, read_queue
from .limits import Limits
from .ordering import LONGEST_ANCESTOR_KEY, has_ancestor, order_key
from .pacing import LONGEST_PAUSE, Pacer, Rate
from .queue_state import Place, QueueState

_MAY_BE_LATE = 50
"""Milliseconds after its reserved time within which a start still counts as on time."""
_TIME_TO_LEAVE_RATES = 150
"""Milliseconds before a start at which its rates' slots go to the next tickets."""
_TRIES_TO_BE_ON_TIME = 5
_TIMES_TO_TURN_BACK = 3
_KEPT_TO_THE_END = (QueueKind.SLOTS, QueueKind.KEY)


class Blocked(NamedTuple):
    """A run or a step may not start yet."""

    until: int | None = None
    """When to ask again. With None, it waits to be granted a slot."""


class Deadlock(ConfigError):
    code = "deadlock"


class SlotAcquirer:
    """Gets the slots of one run or step, its *owner*. Call `meet`, and then `pace` unless that was blocked."""

    def __init__(
        self,
        store: Store,
        limits: Limits,
        queue_state: QueueState,
        owner: tuple[str, str],
        priority: int,
        note: Callable[[QueueState], None],
        places_above: Callable[[], Sequence[Place]],
        check_lease: Callable[[], None],
        lease_guard: Write,
        *,
        may_repeat_an_attempt: bool = False,
    ) -> None:
        """`owner` is a run's id and a step's position, which is empty for the run itself. `priority` is the run's.

        `note` stores the owner's queue state. `places_above` gives its ancestors' places, the nearest first.
        `check_lease` raises if another worker has taken over, and `lease_guard` then has a transaction refused.
        `may_repeat_an_attempt` says that an earlier worker may be frozen in an attempt of the owner's.
        """
        self.queue_state = queue_state
        self._store = store
        self._limits = limits
        self._run_id, self._position = owner
        self._priority = priority
        self._note = note
        self._places_above = places_above
        self._check_lease = check_lease
        self._lease_guard = lease_guard
        self._may_repeat_an_attempt = may_repeat_an_attempt
        self._stored_state = queue_state
        self._slots_held: set[Place] = set()
        self._queues: Sequence[WaitQueue] = ()
        self._demand = Demand(store, limits, keys=())
        self._pacers: list[Pacer] = []

    def meet(
        self, demand: Demand, first: Sequence[WaitQueue] = (), leaving_alone: Collection[str] = ()
    ) -> Blocked | None:
        """Get a slot in each of the queues in `first`, and then in each of the demand's."""
        self._demand = demand
        if self.queue_state.reserved_under != demand.rates_digest:
            self.queue_state = self.queue_state._replace(start_at=0, reserved_under="")
        blocked = self.enter([*first, *demand.queues], leaving_alone)
        return self._unless_changed(blocked) if blocked else None

    def enter(self, queues: Sequence[WaitQueue], leaving_alone: Collection[str] = ()) -> Blocked | None:
        """Get a slot in each of these queues. Leave any other queue, unless its kind is in `leaving_alone`."""
        self.give_up(
            place
            for place in self.queue_state.places
            if place.queue.kind not in leaving_alone and place.queue not in queues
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
        """Reserve a start under the owner's rates, and pause until then. Unless blocked, start at once."""
        if not (self._pacers or self.queue_state.start_at):
            return None if self._demand.allows_a_start() else self._ask_again()
        blocked = self._keep_pace()
        return self._unless_changed(blocked) if blocked else None

    def _keep_pace(self) -> Blocked | None:
        start_at = self.queue_state.start_at
        margin = 0  # How far ahead to reserve, for a worker that has been too slow before.
        for _ in range(_TRIES_TO_BE_ON_TIME):
            if not start_at:
                earliest = max(pacer.earliest for pacer in self._pacers)
                if earliest <= now_millis() + _TIME_TO_LEAVE_RATES:
                    self._leave_rate_queues()
                reserved = self._reserve(not_before=now_millis() + margin)
                if isinstance(reserved, Blocked):
                    return reserved
                start_at = reserved

            if _pause_until(start_at - _TIME_TO_LEAVE_RATES):
                self._leave_rate_queues()
                if not self._demand.allows_a_start(within=_TIME_TO_LEAVE_RATES + _MAY_BE_LATE):
                    return self._ask_again()
            if not _pause_until(start_at):
                return self._block_with_reservation(start_at)

            lateness = now_millis() - start_at
            if lateness <= _MAY_BE_LATE or Safeguard.START_ON_TIME in SWITCHED_OFF:
                return None
            if not self._pacers:  # An earlier replay reserved this start. To reserve another, `enter` must run again.
                break
            start_at = 0
            margin = min(2 * lateness, LONGEST_PAUSE // 2)
        self.queue_state = self.queue_state._replace(start_at=0)
        return Blocked(now_millis() + SECOND)

    def _unless_changed(self, blocked: Blocked) -> Blocked:
        """Wait only if the overrides are as they were read. A change may have woken the queue before the owner came."""
        return self._ask_again() if self._demand.has_changed() else blocked

    def _ask_again(self) -> Blocked:
        self.queue_state = self.queue_state._replace(start_at=0)
        return Blocked(now_millis())

    def give_up(self, places: Iterable[Place]) -> None:
        """Leave these places unused. After a freeze, a later worker may have started the owner on one of them."""
        for place in list(places):
            if place.queue.kind in _KEPT_TO_THE_END:
                self._leave(place, self._lease_guard)
                self._check_lease()
            else:
                self._leave(place)

    def release(self) -> None:
        """Leave all the owner's places, once its attempt is over."""
        for place in reversed(self.queue_state.places):
            self._leave(place)

    def _leave(self, place: Place, *guards: Write) -> None:
        may_be_waiting = place not in self._slots_held
        leave(self._store, self._limits, place, self._ticket(place), *guards, may_be_waiting=may_be_waiting)
        remaining = tuple(each for each in self.queue_state.places if each != place)
        self.queue_state = self.queue_state._replace(places=remaining)

    def save(self) -> None:
        """Store the queue state, if it has changed."""
        if self.queue_state != self._stored_state:
            self._note(self.queue_state)
            self._stored_state = self.queue_state

    def _ticket(self, place: Place) -> Ticket:
        return place.ticket(self._run_id, self._position)

    def _places_in(self, queue: WaitQueue) -> list[Place]:
        return [place for place in self.queue_state.places if place.queue == queue]

    def _read_queue(self, queue: WaitQueue) -> QueueRead:
        return read_queue(self._store, self._limits, queue, self._demand.overrides.get(queue))

    def _capacity(self, read: QueueRead) -> int:
        return self._limits.capacity(self._store, read)

    # Getting a slot in one queue.

    def _enter_one(self, queue: WaitQueue) -> Blocked | None:
        read = self._take_slot(queue)
        if read is None:
            return Blocked()
        # After a freeze, this may be the ticket with which a later worker has left the owner waiting. To use it would
        # be to remove it. If it stays, the queue's audit wakes the owner.
        self._check_lease()
        if queue.kind == QueueKind.PAUSE:  # The workflow was resumed. The queue only lets its backlog out in order.
            self.give_up(self._places_in(queue))
        if rate := self._limits.rate_of(read):
            return self._add_pacer(rate, read)
        return None

    def _take_slot(self, queue: WaitQueue) -> QueueRead | None:
        """Take a slot, and return the read that showed the owner as a holder. Return None if it must wait."""
        place, read = self._earlier_place(queue)
        if place is None:
            has_free_slot = not read.has_backlog and len(read.holders) < self._capacity(read)
            place = self._join(queue, as_holder=has_free_slot)
            read = self._read_queue(queue)
        elif self._may_repeat_an_attempt and place.order in read.holders and queue.kind in _KEPT_TO_THE_END:
            # That worker frees this ticket's slot as it thaws, so the slot moves to a ticket that it doesn't know.
            known_place, place = place, self._join(queue, as_holder=True)
            self.give_up([known_place])
            read = self._read_queue(queue)
        budget = self._store.budget()
        while True:
            if place.order not in read.holders:
                if not self._grant_own_slot(read, place):
                    self._refuse_deadlock(read, place)
                    return None
                read = self._read_queue(queue)
            if place.order in read.holders and not self._has_too_many_holders(read):
                self._keep_slot(read, place)
                return read
            lost_place = place
            place = self._join(queue, as_holder=False)
            self.give_up([lost_place])
            if self._demand.has_changed():
                return None
            budget.wait("others kept taking the slot")
            read = self._read_queue(queue)

    def _earlier_place(self, queue: WaitQueue) -> tuple[Place | None, QueueRead]:
        """Return the owner's latest place in the queue that has a ticket, with a read of the queue.

        Any other place there is given up: a worker may have died between two.
        """
        read = self._read_queue(queue)
        places = self._places_in(queue)
        found = None
        for place in reversed(places):
            has_ticket = place.order in read.holders or self._store.wait_queues.is_waiting(self._ticket(place))
            if not has_ticket:  # It may have been granted a slot between the two reads.
                read = self._read_queue(queue)
                has_ticket = place.order in read.holders
            if has_ticket:
                found = place
                break
        if others := [place for place in places if place != found]:
            self.give_up(others)  # A ticket is never put again, in case its removal comes late.
            read = self._read_queue(queue)
        return found, read

    def _join(self, queue: WaitQueue, *, as_holder: bool) -> Place:
        """Store a new place in the queue state, and then put its ticket."""
        priority = 0 if queue.kind == QueueKind.KEY else self._priority  # One key's runs go in the order of arrival.
        place = Place(queue, order_key(self.queue_state.age, priority, self._ancestor_key(queue)))
        self.queue_state = self.queue_state._replace(places=(*self.queue_state.places, place), waits_at=queue)
        self.save()
        queues = self._store.wait_queues
        ticket = self._ticket(place)._replace(priority=priority)
        self._store.commit_if(queues.add_holder(ticket) if as_holder else queues.enqueue(ticket))
        return place

    def _ancestor_key(self, queue: WaitQueue) -> str | None:
        """Return the order key of the nearest ancestor that keeps a slot of this queue while the owner waits."""
        places_above = self._places_above()
        if queue.kind in _KEPT_TO_THE_END:
            for place in places_above:
                if place.queue == queue and len(place.order) < LONGEST_ANCESTOR_KEY:
                    return place.order
        return None

    def _grant_own_slot(self, read: QueueRead, place: Place) -> bool:
        """Grant a slot that has come free meanwhile, and return whether it went to this place."""
        if Safeguard.CALL_ON_QUEUING in SWITCHED_OFF:
            return False
        return grant_one_slot(self._store, self._limits, read, by=place.order)

    def _has_too_many_holders(self, read: QueueRead) -> bool:
        is_counted = read.queue.kind != QueueKind.RATE and Safeguard.COUNT_HOLDERS not in SWITCHED_OFF
        return is_counted and len(read.holders) > self._capacity(read)

    def _keep_slot(self, read: QueueRead, place: Place) -> None:
        """See that the place has only a holder's ticket, and that the queue has a header."""
        read.header = read.header or self._store.wait_queues.open(read.queue)
        is_also_waiting = any(ticket.order == place.order for ticket in islice(read.waiting(), 4))
        if is_also_waiting:
            self._store.commit_if(self._store.wait_queues.dequeue(self._ticket(place)))
        self._slots_held.add(place)

    def _refuse_deadlock(self, read: QueueRead, place: Place) -> None:
        if not (has_ancestor(place.order) and is_deadlocked(self._store, read)):
            return
        self.give_up([place])
        if read.queue.kind == QueueKind.KEY:
            what = f"the key of workflow {read.queue.name!r}"
        else:
            what = f"a slot of limit {read.queue.name!r}"
        raise Deadlock(
            f"It needs {what}, which only runs that wait for it or its like could free: its own run or an "
            "ancestor is one of them. Give it a limit or a key of its own."
        )

    def _wait_at(self, full: WaitQueue, blocked: Blocked) -> Blocked:
        """Wait in a full queue, and give up the slots that the owner can't use meanwhile.

        An owner that keeps having to do so keeps the slots of its earlier queues, or it might never start.
        """
        index = self._queues.index(full)
        queues_to_leave = list(self._queues[index + 1 :])
        times_turned_back = self.queue_state.times_turned_back
        if times_turned_back < _TIMES_TO_TURN_BACK:
            queues_to_leave += [queue for queue in self._queues[:index] if not _is_worth_keeping(queue, full)]
        if places := [place for place in self.queue_state.places if place.queue in queues_to_leave]:
            self.queue_state = self.queue_state._replace(times_turned_back=times_turned_back + 1)
            self.give_up(places)
        self.queue_state = self.queue_state._replace(waits_at=full)
        return blocked

    # Starting at the pace of the rates.

    def _add_pacer(self, rate: Rate, read: QueueRead) -> Blocked | None:
        """Get ready to reserve a start under this rate. The owner is blocked while that start is too far off."""
        pacer = Pacer(self._store, read.queue, rate, read.header, token=new_token()[:8])
        self._pacers.append(pacer)
        if pacer.earliest <= now_millis() + LONGEST_PAUSE:
            return None
        if read.header and not read.header.is_watched:  # The owner's timer may be by a rate that is being replaced.
            self._store.commit_if(self._store.wait_queues.watch(read.header, closely=True))
        return Blocked(pacer.earliest - LONGEST_PAUSE)

    def _reserve(self, not_before: int) -> int | Blocked:
        """Reserve one time that suits every rate, and return it."""
        reserved: dict[Pacer, int] = {}
        for _ in range(_TRIES_TO_BE_ON_TIME):
            for pacer in self._pacers:
                if reserved.get(pacer, 0) < not_before:
                    reservation = pacer.reserve(not_before)
                    if not reservation.is_made:
                        return self._rejoin(pacer.queue, until=reservation.at - LONGEST_PAUSE)
                    reserved[pacer] = reservation.at
                    not_before = reservation.at
            all_rates_agree = len(set(reserved.values())) == 1
            if all_rates_agree:
                return not_before
        self.queue_state = self.queue_state._replace(waits_at=self._pacers[-1].queue)
        return Blocked(not_before)

    def _rejoin(self, queue: WaitQueue, until: int) -> Blocked:
        """Wait in a rate's queue again, because another has taken the start.

        The owner may have given up its ticket already, and it needs one for a change of the rate to find it.
        """
        blocked = self._enter_one(queue) or Blocked(until)
        return self._wait_at(queue, blocked)

    def _block_with_reservation(self, start_at: int) -> Blocked:
        """Keep a reserved start for the next replay, because the clock stands still, as a local cloud's does."""
        waits_at = self._pacers[-1].queue if self._pacers else self.queue_state.waits_at
        self.queue_state = self.queue_state._replace(
            start_at=start_at, waits_at=waits_at, reserved_under=self._demand.rates_digest
        )
        return Blocked(start_at)

    def _leave_rate_queues(self) -> None:
        """Give up the rates' slots, which aren't kept for the length of the work and can't be given up during it."""
        if places := [place for place in self.queue_state.places if place.queue.kind == QueueKind.RATE]:
            self.give_up(places)
            is_a_run = not self._position
            if is_a_run:  # A step's queue state ends with its attempt.
                self.save()


def _pause_until(when: int) -> bool:
    """Pause until this time, and return whether the clock has reached it."""
    if when > now_millis():
        current_clock().pause((when - now_millis() + 0.5) / 1000)
    return when <= now_millis()


def _is_worth_keeping(queue: WaitQueue, full: WaitQueue) -> bool:
    """Return whether to keep a slot of `queue` while waiting in the `full` one."""
    would_block_others_too = queue.name == full.name
    # Another of the same key would get the slot, and crowd other keys out of the queue that they all share.
    protects_other_keys = bool(queue.key) and not full.key
    return would_block_others_too or protects_other_keys

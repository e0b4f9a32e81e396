"""`Machine`: creating instances, moving them and reading them."""

from __future__ import annotations

import builtins
import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

from crux_cloud._codec import compact_json, digest, schema_for
from crux_cloud._errors import ConfigError, SignalError, StoreError, TransitionError, quote, unconfirmed
from crux_cloud._events import (
    Bus,
    Draft,
    JointWrites,
    Origin,
    Writes,
    check_own_writes,
    current_origin,
    first_answer,
    hash_idempotency_key,
    origin_for,
    refuse_in_body,
)
from crux_cloud._store import (
    INLINE_BYTES,
    MachineRecord,
    RefusedError,
    TransitionRecord,
    Write,
    check_user_writes,
    copy_with,
)
from crux_cloud._types import Instance, Receipt, Run, Transition
from crux_cloud._util import check_label, check_name, new_id, new_token, observe_id, time_of, to_datetime

from .states import States, Timer, read_states

_LONGEST_HISTORY = 2**31 - 1  # The largest page that DynamoDB can be asked for.

Along = Callable[[Transition], Sequence[Write]]
"""Builds the engine's own writes that commit along with a transition."""


class MachineJobs(Protocol):
    """What a machine needs of the library's own workflows."""

    def start_timer(self, record: MachineRecord, timer: Timer, since: int) -> list[Write]:
        """Return the writes that have the timer fire, unless the instance has moved on from `record` by then."""

    def erase_instance(self, machine: str, id: str, *, cancel: bool, dry_run: bool) -> Run: ...


class Sending(NamedTuple):
    """The arguments of a send, before they are checked."""

    id: str
    event: str
    data: Any = None
    expect: str | None = None


class _Move(NamedTuple):
    """A send that has passed every check that needs no request."""

    event: str
    origin: Origin
    data: str | None = None
    """The JSON that replaces the instance's data."""
    idempotency_hash: str | None = None
    digests: frozenset[str] = frozenset()
    """A repeat of the key is a duplicate if it shares one of these."""
    writes: Sequence[Write] = ()
    along: Along = lambda _transition: ()
    timer: Timer | None = None
    """The timer that sends the event, if one does."""


class Machine:
    """A state machine, made by `app.machine`. It has many instances, which are told apart by their ids."""

    def __init__(self, bus: Bus, jobs: MachineJobs, name: str, initial: str, states: States, data: Any = None) -> None:
        self.name = check_name(name, "Machine name")
        """The name that it was declared with, which begins the names of its events."""
        self.initial = initial
        """The state in which an instance begins."""
        self._states = read_states(name, initial, states)
        self.transitions = {state: each.targets for state, each in self._states.items()}
        """For each state, the events that it takes and the state to which each leads."""
        self._schema = None if data is None else schema_for(data)
        self._bus = bus
        self._jobs = jobs
        bus.reserve(name, [f"{name}.{state}" for state in self.transitions])

    def __repr__(self) -> str:
        return f"<Machine {self.name!r}>"

    def create(self, id: str, *, data: Any = None, writes: Writes = ()) -> bool:
        """Put `id` in the initial state, with no event. Return False, having written nothing, if it exists."""
        refuse_in_body("Creating a machine", "step.run(name, machine.create, id)")
        store = self._bus.store
        text, _ = self._accept(data)
        own_writes = check_user_writes(writes)
        origin = current_origin()
        data_from = origin.cause if text else None
        record = MachineRecord(self.name, _check_id(id), self.initial, new_token(), 0, data=text, data_from=data_from)
        try:
            store.calibrate()  # The instance's timers count from this host's clock.
            link = origin.link_to(store, record.full_id) if text else []
            record = copy_with(record, born=new_id(), linked_from=data_from if link else None)
            create = store.machines.create(record)
            store.commit(create, *self._start_next_timer(record), *link, *own_writes)
        except RefusedError as refusal:
            existing = refusal.found(create, MachineRecord) or store.machines.get(self.name, id)
            if existing:
                return existing.created == record.created  # An unanswered try of this call may have created it.
            check_own_writes(refusal, own_writes)
            raise
        except StoreError as error:
            what = f"The creation of {self.name} {id!r}"
            raise unconfirmed(what, error, maybe_written=error.maybe_written) from error
        return True

    def send(
        self,
        id: str,
        event: str,
        *,
        data: Any = None,
        expect: str | None = None,
        idempotency_key: str | None = None,
        writes: Writes = (),
    ) -> Transition:
        """Make the transition that `event` calls for, and store any `data` in place of the instance's.

        Raises `TransitionError` if the state has no such transition, or isn't the one that you `expect`.
        """
        refuse_in_body("Sending to a machine", "step.send(name, machine, id, event)")
        idempotency_hash = hash_idempotency_key(idempotency_key, "machine", self.name, _check_id(id))
        origin = origin_for("Sending to a machine")
        return self._send(Sending(id, event, data, expect), origin, idempotency_hash, writes)

    def state(self, id: str) -> str | None:
        """Return the instance's state, or None if there is no such instance."""
        record = self._bus.store.machines.get(self.name, _check_id(id))
        return record.state if record else None

    def get(self, id: str) -> Instance | None:
        """Return the instance with its data, or None."""
        record = self._bus.store.machines.get(self.name, _check_id(id))
        return self._instance(record) if record else None

    def history(self, id: str, *, limit: int | None = None) -> builtins.list[Transition]:
        """Return the instance's transitions, newest first."""
        _check_id(id)
        if limit is not None and not (isinstance(limit, int) and 0 <= limit <= _LONGEST_HISTORY):
            raise ConfigError(f"limit must be a whole number from 0 to {_LONGEST_HISTORY:,}, or None for all.")
        records = self._bus.store.machines.history(self.name, id, limit)
        return [_transition(record) for record in islice(records, limit)]

    def list(self, state: str | None = None) -> Iterator[Instance]:
        """Return the instances in that state, or all, in the order of their ids. Pages are read as you iterate."""
        machines = self._bus.store.machines
        # A state that only earlier code declared may still have instances.
        if state is not None and not self._declares(state) and (self.name, state) not in machines.states():
            raise self._unknown(state)
        return map(self._instance, machines.listed(self.name, state))

    def erase(self, id: str, *, cancel: bool = False, dry_run: bool = False) -> Run:
        """Remove the instance and its history, and erase its events as `app.erase` does."""
        return self._jobs.erase_instance(self.name, _check_id(id), cancel=cancel, dry_run=dry_run)

    def _declares(self, state: object) -> bool:
        return state in list(self._states)  # In a list, since a caller's value may not be hashable.

    def _unknown(self, state: object) -> TransitionError:
        message = f"{self.name} has no state {quote(state)}. Its states are {', '.join(self._states)}."
        return TransitionError(message, code="unknown_state")

    def _instance(self, record: MachineRecord) -> Instance:
        data = json.loads(record.data or "null")
        since = self._bus.store.machines.since(record)
        if self._schema and record.data:
            with contextlib.suppress(SignalError):  # Data stays readable after an erasure, or a change of type.
                data = self._schema.load(data, "Its data")
        return Instance(record.id, record.state, data, None if since is None else to_datetime(since))

    def _accept(self, data: Any) -> tuple[str | None, frozenset[str]]:
        """Validate the data. Return the text to store, and the digests by which a repeat of it is known."""
        if data is None:
            return None, frozenset()
        if self._schema is None:
            raise SignalError(f"Machine {self.name!r} holds no data. Declare its type with app.machine(data=...).")
        value, digests = self._schema.accept(data, f"The data of {self.name!r}")
        text = compact_json(value)
        if len(text.encode()) > INLINE_BYTES:
            message = f"A machine's data can have {INLINE_BYTES:,} bytes of JSON at most. Keep more in your own table."
            raise SignalError(message, code="too_large")
        return text, digests

    def _send(
        self,
        sending: Sending,
        origin: Origin,
        idempotency_hash: str | None = None,
        writes: Writes = (),
        along: Along = lambda _transition: (),
    ) -> Transition:
        """Check the send, and try its transition until no other sender gets in between."""
        id = _check_id(sending.id)
        event = check_label(sending.event, "A machine's event", TransitionError)
        if sending.expect is not None and not self._declares(sending.expect):
            raise self._unknown(sending.expect)
        text, data_digests = self._accept(sending.data)
        if data_digests:
            digests = frozenset(digest([event, each]) for each in data_digests)
        else:
            digests = frozenset([digest(event)])
        move = _Move(event, origin, text, idempotency_hash, digests, check_user_writes(writes), along)
        store = self._bus.store
        budget = store.budget()
        try:
            while True:
                record = store.machines.get(self.name, id)
                if record is None or not self._takes(record.state, event, sending.expect):
                    return self._repeat_or_refuse(sending, record, move)
                if transition := self._move(record, move):
                    return transition
                budget.wait("other senders kept winning")
        except StoreError as error:
            raise unconfirmed(f"The send to {self.name} {id!r}", error, maybe_written=False) from error

    def _takes(self, state: str, event: str, expect: str | None) -> bool:
        return event in self.transitions.get(state, ()) and expect in (None, state)

    def _send_on_time(
        self, id: str, born: str | None, version: int, timer: Timer, origin: Origin
    ) -> tuple[int, str, int] | None:
        """Send a timer's event, unless the instance has moved on. Its version decides a race with a send.

        If a deploy has taken the timer away, return the state's next timer as `(after, event, when it is due)`. That
        is a plain tuple because it is stored as a step's result.
        """
        record = self._bus.store.machines.get(self.name, id)
        if record is None or record.born != born or record.version != version:
            return None
        state = self._states.get(record.state)
        if state is None:
            return None
        if any(declared.event == timer.event for declared in state.timers):
            self._move(record, _Move(timer.event, origin, timer=timer))
            return None
        following = state.timer_after(timer.after)
        if following is None:
            return None
        return following.after, following.event, (record.since or 0) + following.after

    def _move(self, record: MachineRecord, move: _Move) -> Transition | None:
        """Commit the transition with its event. Return None if another sender moved the instance first."""
        machines = self._bus.store.machines
        # An instance's events are in the order of its transitions, even if this host's clock is behind.
        observe_id(machines.last_event(record) or record.born)
        target = self.transitions[record.state][move.event]
        version = record.version + 1
        draft = self._draft(record, move, target)
        elapsed = self._time_kept(record, move, target)

        def history_entry(event_id: str) -> TransitionRecord:
            return TransitionRecord(self.name, record.id, version, record.state, target, move.event, event_id)

        def writes(receipt: Receipt) -> Sequence[Write]:
            stayed = f"{version} {record.since}" if elapsed else None
            moved = copy_with(record, state=target, version=version, last_event=receipt.id, stayed=stayed)
            if move.data:
                moved = copy_with(moved, data=move.data, data_from=receipt.id)
            timer = self._start_next_timer(moved, elapsed)
            entry = history_entry(receipt.id)
            return [*machines.move(moved, entry), *timer, *move.along(_transition(entry))]

        try:
            receipt = self._bus.commit(draft, move.origin, JointWrites(writes))
        except RefusedError as refusal:
            if any(write.item_key != record.item_key for write in refusal.failed):
                raise
            return None
        if receipt.duplicate:
            return self._first_transition(receipt.id)
        return _transition(history_entry(receipt.id))

    def _draft(self, record: MachineRecord, move: _Move, target: str) -> Draft:
        """Build the event that announces the transition."""
        payload = {"machine": self.name, "id": record.id, "from": record.state, "event": move.event, "to": target}
        carries = None
        if self._schema:
            payload["data"] = json.loads(move.data or record.data or "null")
            if not move.data:
                carries = record.data_from
        name = f"{self.name}.{target}"
        text = compact_json(payload)
        return Draft(name, payload, text, move.idempotency_hash, move.digests, move.writes, carries=carries)

    def _time_kept(self, record: MachineRecord, move: _Move, target: str) -> int:
        """Return the milliseconds in the state that still count after the move, or 0 if its timers start afresh.

        A timer that leads back to its own state, such as a reminder, doesn't put off the timers that come after it.
        """
        if move.timer and target == record.state and self._states[target].timer_after(move.timer.after):
            return move.timer.after
        return 0

    def _start_next_timer(self, record: MachineRecord, elapsed: int = 0) -> Sequence[Write]:
        """Return the writes that start the state's first timer after `elapsed` milliseconds, if it has one."""
        timer = self._states[record.state].timer_after(elapsed)
        return self._jobs.start_timer(record, timer, record.since or 0) if timer else []

    def _repeat_or_refuse(self, sending: Sending, record: MachineRecord | None, move: _Move) -> Transition:
        """Answer a send that the instance can't take: with the first transition of its key, or else by raising."""
        events = self._bus.store.events
        which = f"{self.name} {quote(sending.id)}"
        first_use = events.get_idempotency(move.idempotency_hash) if move.idempotency_hash else None
        if first_use:
            receipt = events.read_receipt(first_answer(first_use, move.digests, which))
            return self._first_transition(receipt.id)
        if record is None:
            raise TransitionError(f"There is no {which}. Create it first.", code="not_found")
        allowed = [*self.transitions.get(record.state, ())]
        if sending.expect not in (None, record.state):
            reason = f"and not {sending.expect!r} as expected"
        else:
            reason = f"which doesn't take {quote(sending.event)}"
        raise TransitionError(
            f"{which} is {record.state!r}, {reason}. It takes: {', '.join(allowed) or 'nothing'}.",
            state=record.state,
            allowed=allowed,
        )

    def _first_transition(self, event_id: str) -> Transition:
        """Return the transition that an idempotency key made when it was first used, from that transition's event."""
        events = self._bus.store.events
        record = events.require(event_id, reader=object())
        if record.is_erased:
            raise TransitionError("This key's transition was made before, and has been erased.", code="erased")
        event = events.open(record)
        payload = event.payload
        return Transition(payload["from"], payload["to"], payload["event"], event.emitted_at, event.id)


def send_along(machine: Machine, sending: Sending, origin: Origin, along: Along) -> Transition:
    """Make a transition, in one transaction with the engine's own writes."""
    return machine._send(sending, origin, along=along)  # noqa: SLF001


send_on_time = Machine._send_on_time  # noqa: SLF001


def _check_id(id: str) -> str:
    return check_label(id, "Machine id", TransitionError)


def _transition(record: TransitionRecord) -> Transition:
    at = to_datetime(time_of(record.event))
    return Transition(record.from_state, record.to_state, record.sent, at, record.event)

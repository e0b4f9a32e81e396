"""`Machine`: creating instances, moving them and reading them."""

from __future__ import annotations

import builtins
import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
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
    refuse_in_body,
)
from crux_cloud._store import INLINE_BYTES, MachineRecord, RefusedError, TransitionRecord, Write, check_user_writes
from crux_cloud._types import Instance, Receipt, Run, Transition
from crux_cloud._util import check_label, check_name, new_id, new_token, observe_id, time_of, to_datetime

from .states import States, Timer, read_states

_LONGEST_HISTORY = 2**31 - 1  # The largest page that DynamoDB can be asked for.

Along = Callable[[Transition], Sequence[Write]]


class MachineJobs(Protocol):
    """What a machine needs of the library's own workflows."""

    def start_timer(self, record: MachineRecord, timer: Timer, since: int) -> list[Write]:
        """The writes that have the timer fire, unless the instance has moved on from `record` by then."""

    def erase_instance(self, machine: str, id: str, *, cancel: bool, dry_run: bool) -> Run: ...


class Sending(NamedTuple):
    id: str
    event: str
    data: Any = None
    expect: str | None = None


class _Move(NamedTuple):
    """A sending that has passed every check that needs no request."""

    event: str
    data: str | None
    draft: Draft
    origin: Origin
    along: Along = lambda _transition: ()
    timer: Timer | None = None
    """The one that makes it."""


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
        """Put `id` in the initial state, with no event. False, and nothing written, if it exists."""
        refuse_in_body("Creating a machine", "step.run(name, machine.create, id)")
        store, text, own = self._bus.store, self._accept(data)[0], check_user_writes(writes)
        data_from = text and current_origin().cause
        record = MachineRecord(self.name, _check_id(id), self.initial, new_token(), 0, data=text, data_from=data_from)
        try:
            store.calibrate()  # Its timers count from this host's clock.
            link = current_origin().link_to(store, record.full_id) if text else []
            record = replace(record, born=new_id(), linked_from=data_from if link else None)
            create = store.machines.create(record)
            store.commit(create, *self._next_timer(record), *link, *own)
        except RefusedError as refusal:
            if existing := refusal.found(create, MachineRecord) or store.machines.get(self.name, id):
                return existing.created == record.created
            check_own_writes(refusal, own)
            raise
        except StoreError as error:
            raise unconfirmed(
                f"The creation of {self.name} {id!r}", error, maybe_written=error.maybe_written
            ) from error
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
        return self._send(Sending(id, event, data, expect), current_origin(), idempotency_hash, writes)

    def state(self, id: str) -> str | None:
        """The instance's state, or None if there is no such instance."""
        record = self._bus.store.machines.get(self.name, _check_id(id))
        return record.state if record else None

    def get(self, id: str) -> Instance | None:
        """The instance with its data, or None."""
        record = self._bus.store.machines.get(self.name, _check_id(id))
        return self._instance(record) if record else None

    def history(self, id: str, *, limit: int | None = None) -> builtins.list[Transition]:
        """The instance's transitions, newest first."""
        _check_id(id)
        if limit is not None and not (isinstance(limit, int) and 0 <= limit <= _LONGEST_HISTORY):
            raise ConfigError(f"limit must be a whole number from 0 to {_LONGEST_HISTORY:,}, or None for all.")
        return [*map(_transition, islice(self._bus.store.machines.history(self.name, id, limit), limit))]

    def list(self, state: str | None = None) -> Iterator[Instance]:
        """The instances in that state, or all, in the order of their ids and read a page at a time as you iterate."""
        machines = self._bus.store.machines
        if state is not None and state not in [*self._states] and (self.name, state) not in machines.states():
            raise self._unknown(state)
        return map(self._instance, machines.listed(self.name, state))

    def erase(self, id: str, *, cancel: bool = False, dry_run: bool = False) -> Run:
        """Remove the instance and its history, and erase its events as `app.erase` does."""
        return self._jobs.erase_instance(self.name, _check_id(id), cancel=cancel, dry_run=dry_run)

    def _unknown(self, state: object) -> TransitionError:
        message = f"{self.name} has no state {quote(state)}. Its states are {', '.join(self._states)}."
        return TransitionError(message, code="unknown_state")

    def _instance(self, record: MachineRecord) -> Instance:
        data, since = json.loads(record.data or "null"), self._bus.store.machines.since(record)
        if self._schema and record.data:
            with contextlib.suppress(SignalError):  # It stays readable after an erasure, or a change of its type.
                data = self._schema.load(data, "Its data")
        return Instance(record.id, record.state, data, None if since is None else to_datetime(since))

    def _accept(self, data: Any) -> tuple[str | None, frozenset[str]]:
        """The text to store, and the digests by which a repeat of it is known."""
        if data is None:
            return None, frozenset()
        if self._schema is None:
            raise SignalError(f"Machine {self.name!r} holds no data. Declare its type with app.machine(data=...).")
        value, digests = self._schema.accept(data, f"The data of {self.name!r}")
        if len((text := compact_json(value)).encode()) > INLINE_BYTES:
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
        id, event = _check_id(sending.id), check_label(sending.event, "A machine's event", TransitionError)
        if sending.expect is not None and sending.expect not in [*self._states]:
            raise self._unknown(sending.expect)
        text, of_data = self._accept(sending.data)
        digests = frozenset([digest([event, each]) for each in of_data] or [digest(event)])
        move = _Move(
            event, text, Draft("", None, "", idempotency_hash, digests, check_user_writes(writes)), origin, along
        )
        store = self._bus.store
        budget = store.budget()
        try:
            while True:
                record = store.machines.get(self.name, id)
                takes_it = record is not None and event in self.transitions.get(record.state, ())
                if not (record and takes_it and sending.expect in (None, record.state)):
                    return self._replay_or_refuse(sending, record, move.draft)
                if transition := self._move(record, move):
                    return transition
                budget.wait("other senders kept winning")
        except StoreError as error:
            raise unconfirmed(f"The send to {self.name} {id!r}", error, maybe_written=False) from error

    def _send_on_time(
        self, id: str, born: str | None, version: int, timer: Timer, origin: Origin
    ) -> tuple[int, str, int] | None:
        """The version decides a race with a send.

        If a deploy has taken the timer away, it returns the state's next one and when that is due.
        """
        record = self._bus.store.machines.get(self.name, id)
        if not (record and (record.born, record.version) == (born, version) and record.state in self._states):
            return None
        timers = self._states[record.state].timers
        if any(each.event == timer.event for each in timers):
            self._move(record, _Move(timer.event, None, Draft("", None, ""), origin, timer=timer))
            return None
        return next(((*each, (record.since or 0) + each.after) for each in timers if each.after > timer.after), None)

    def _move(self, record: MachineRecord, move: _Move) -> Transition | None:
        """None if another sender moved the machine first."""
        machines = self._bus.store.machines
        # An instance's events are in the order of its transitions, even if this host's clock is behind.
        observe_id(machines.last_event(record) or record.born)
        target, data = self.transitions[record.state][move.event], move.data or record.data
        payload = {"machine": self.name, "id": record.id, "from": record.state, "event": move.event, "to": target}
        payload |= {"data": json.loads(data or "null")} if self._schema else {}
        carries = None if move.data or not self._schema else record.data_from
        draft = move.draft._replace(
            name=f"{self.name}.{target}", payload=payload, text=compact_json(payload), carries=carries
        )
        entry = partial(TransitionRecord, self.name, record.id, record.version + 1, record.state, target, move.event)
        # A reminder that leads back to its state doesn't put off the timers that come after it.
        passed = move.timer.after if move.timer and target == record.state else 0
        stays = bool(passed) and any(timer.after > passed for timer in self._states[target].timers)

        def writes(receipt: Receipt) -> Sequence[Write]:
            moved = replace(record, state=target, version=record.version + 1, last_event=receipt.id, stayed=None)
            moved = replace(moved, data=data, data_from=receipt.id) if move.data else moved
            moved = replace(moved, stayed=f"{moved.version} {record.since}") if stays else moved
            timer = self._next_timer(moved, passed if stays else 0)
            return [*machines.move(moved, entry(receipt.id)), *timer, *move.along(_transition(entry(receipt.id)))]

        try:
            receipt = self._bus.commit(draft, move.origin, JointWrites(writes))
        except RefusedError as refusal:
            if any(write.item_key != record.item_key for write in refusal.failed):
                raise
            return None
        return self._first_transition(receipt.id) if receipt.duplicate else _transition(entry(receipt.id))

    def _next_timer(self, record: MachineRecord, passed: int = 0) -> Sequence[Write]:
        timer = next((timer for timer in self._states[record.state].timers if timer.after > passed), None)
        return self._jobs.start_timer(record, timer, record.since or 0) if timer else []

    def _replay_or_refuse(self, sending: Sending, record: MachineRecord | None, draft: Draft) -> Transition:
        events, which = self._bus.store.events, f"{self.name} {quote(sending.id)}"
        if key := draft.idempotency_hash and events.get_idempotency(draft.idempotency_hash):
            return self._first_transition(events.read_receipt(first_answer(key, draft.digests, which)).id)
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
        events = self._bus.store.events
        record = events.require(event_id, reader=object())
        if record.is_erased:
            raise TransitionError("This key's transition was made before, and has been erased.", code="erased")
        event = events.open(record)
        return Transition(
            event.payload["from"], event.payload["to"], event.payload["event"], event.emitted_at, event.id
        )


def send_along(machine: Machine, sending: Sending, origin: Origin, along: Along) -> Transition:
    """Make a transition, in one transaction with the engine's own writes."""
    return machine._send(sending, origin, along=along)  # noqa: SLF001


send_on_time = Machine._send_on_time  # noqa: SLF001


def _check_id(id: str) -> str:
    return check_label(id, "Machine id", TransitionError)


def _transition(record: TransitionRecord) -> Transition:
    at = to_datetime(time_of(record.event))
    return Transition(record.from_state, record.to_state, record.sent, at, record.event)

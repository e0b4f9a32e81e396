"""State machines. Each transition is an event, and commits as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice

from crux_cloud._codec import compact_json, digest
from crux_cloud._errors import ConfigError, StoreError, TransitionError, quote, unconfirmed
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
from crux_cloud._store import MachineRecord, RefusedError, TransitionRecord, Write, check_user_writes
from crux_cloud._types import Receipt, Transition
from crux_cloud._util import check_label, check_name, new_token, observe_id, time_of, to_datetime

States = Mapping[str, Mapping[str, Mapping[str, str]]]


def transitions_of(machine: str, initial: str, states: States) -> dict[str, dict[str, str]]:
    """Each state's events, with their targets."""

    def refuse(reason: str) -> ConfigError:
        return ConfigError(f"Machine {machine!r} is refused: {reason}.", code="invalid_machine")

    if not isinstance(states, Mapping) or not states:
        raise refuse("states must be a dict of each state's name and definition")
    table = {}
    for state, definition in states.items():
        check_name(f"{machine}.{check_label(state, 'State')}", "The event name for a state,")
        if "." in state:
            raise refuse(f"the state {state!r} has a dot, and must be one segment of its event's name")
        on = definition.get("on", {}) if isinstance(definition, Mapping) and set(definition) <= {"on"} else None
        if not isinstance(on, Mapping):
            raise refuse(f"the state {state!r} must be {{}} or {{'on': {{event: target}}}}")
        table[state] = {check_label(event, "A machine's event"): target for event, target in on.items()}
    known = f"the states are {', '.join(table)}"
    if initial not in list(table):
        raise refuse(f"the initial state {quote(initial)} is unknown; {known}")
    for state, on in table.items():
        for event, target in on.items():
            if target not in list(table):
                raise refuse(f"{event!r} in {state!r} leads to the unknown state {quote(target)}; {known}")
    return table


Along = Callable[[Transition], Sequence[Write]]


class Machine:
    def __init__(self, bus: Bus, name: str, initial: str, states: States) -> None:
        self.name = check_name(name, "Machine name")
        self.initial = initial
        self.transitions = transitions_of(name, initial, states)
        self._bus = bus
        bus.reserve(name, [f"{name}.{state}" for state in self.transitions])

    def __repr__(self) -> str:
        return f"<Machine {self.name!r}>"

    def create(self, id: str, *, writes: Writes = ()) -> bool:
        """Put `id` in the initial state, with no event. False, and nothing written, if it exists."""
        refuse_in_body("Creating a machine", "step.run(name, machine.create, id)")
        record = MachineRecord(self.name, _check_id(id), self.initial, new_token(), 0)
        store = self._bus.store
        create, own = store.machines.create(record), check_user_writes(writes)
        try:
            store.table.commit(create, *own)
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

    def send(self, id: str, event: str, *, idempotency_key: str | None = None, writes: Writes = ()) -> Transition:
        """Make the transition that `event` calls for. Raises `TransitionError` if the state has none."""
        refuse_in_body("Sending to a machine", "step.send(name, machine, id, event)")
        idempotency_hash = hash_idempotency_key(idempotency_key, "machine", self.name, _check_id(id))
        return self._send(id, event, current_origin(), idempotency_hash=idempotency_hash, writes=writes)

    def state(self, id: str) -> str | None:
        _check_id(id)
        record = self._bus.store.machines.get(self.name, id)
        return record.state if record else None

    def history(self, id: str, *, limit: int | None = None) -> list[Transition]:
        """Newest first."""
        _check_id(id)
        return list(map(_transition, islice(self._bus.store.machines.history(self.name, id, limit), limit)))

    def _send(
        self,
        id: str,
        event: str,
        origin: Origin,
        *,
        idempotency_hash: str | None = None,
        writes: Writes = (),
        along: Along = lambda _transition: (),
    ) -> Transition:
        _check_id(id)
        check_label(event, "A machine's event", TransitionError)
        store = self._bus.store
        budget = store.table.budget()
        base = Draft("", None, "", idempotency_hash, frozenset([digest(event)]), check_user_writes(writes))
        try:
            while True:
                record = store.machines.get(self.name, id)
                if record is None or event not in self.transitions.get(record.state, ()):
                    return self._replay_or_refuse(id, event, record, base)
                if transition := self._move(record, event, base, origin, along):
                    return transition
                budget.wait("other senders kept winning")
        except StoreError as error:
            raise unconfirmed(f"The send to {self.name} {id!r}", error, maybe_written=False) from error

    def _move(self, record: MachineRecord, event: str, base: Draft, origin: Origin, along: Along) -> Transition | None:
        """None if another sender moved the machine first."""
        # An instance's events are in the order of its transitions, even if this host's clock is behind.
        observe_id(self._bus.store.machines.last_event(record))
        target = self.transitions[record.state][event]
        payload = {"machine": self.name, "id": record.id, "from": record.state, "event": event, "to": target}
        draft = base._replace(name=f"{self.name}.{target}", payload=payload, text=compact_json(payload))
        entry = partial(TransitionRecord, self.name, record.id, record.version + 1, record.state, target, event)

        def writes(receipt: Receipt) -> list[Write]:
            return [*self._bus.store.machines.move(record, entry(receipt.id)), *along(_transition(entry(receipt.id)))]

        try:
            receipt = self._bus.commit(draft, origin, JointWrites(writes))
        except RefusedError as refusal:
            if any(write.item_key != record.item_key for write in refusal.failed):
                raise
            return None
        return self._first_transition(receipt.id) if receipt.duplicate else _transition(entry(receipt.id))

    def _replay_or_refuse(self, id: str, event: str, record: MachineRecord | None, draft: Draft) -> Transition:
        events = self._bus.store.events
        if key := draft.idempotency_hash and events.get_idempotency(draft.idempotency_hash):
            return self._first_transition(
                events.read_receipt(first_answer(key, draft.digests, f"{self.name} {id!r}")).id
            )
        if record is None:
            raise TransitionError(f"There is no {self.name} {quote(id)}. Create it first.", code="not_found")
        allowed = list(self.transitions.get(record.state, ()))
        raise TransitionError(
            f"{self.name} {quote(id)} is {record.state!r}, which doesn't take {quote(event)}. "
            f"It takes: {', '.join(allowed) or 'nothing'}.",
            state=record.state,
            allowed=allowed,
        )

    def _first_transition(self, event_id: str) -> Transition:
        events = self._bus.store.events
        event = events.open(events.require(event_id))
        return Transition(
            event.payload["from"], event.payload["to"], event.payload["event"], event.emitted_at, event.id
        )


def send_along(machine: Machine, id: str, event: str, origin: Origin, along: Along) -> Transition:
    """Make a transition, in one transaction with the engine's own writes."""
    return machine._send(id, event, origin, along=along)  # noqa: SLF001


def _check_id(id: str) -> str:
    return check_label(id, "Machine id", TransitionError)


def _transition(record: TransitionRecord) -> Transition:
    at = to_datetime(time_of(record.event))
    return Transition(record.from_state, record.to_state, record.sent, at, record.event)

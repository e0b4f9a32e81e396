"""A state machine. Each transition is an event, and commits as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from crux_cloud.events import _origin
from crux_cloud.events._bus import Bus
from crux_cloud.events._emission import Companion, Draft, check_own_writes, rejection, replayed
from crux_cloud.events._signals import Writes
from crux_cloud.store import MachineRecord, RefusedError, TransitionRecord, Write, user_writes
from crux_cloud.values import _clock, _json
from crux_cloud.values._errors import StoreError, TransitionError, quote
from crux_cloud.values._names import check_label, check_name, hash_key
from crux_cloud.values._records import Receipt, Transition

from ._definition import States, transitions_of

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
        _origin.refuse_in_body("Creating a machine", "step.run(name, machine.create, id)")
        record = MachineRecord(self.name, _check_id(id), self.initial, _clock.token(), 0)
        store = self._bus.store
        create, own = store.machines.create(record), user_writes(writes)
        try:
            store.table.commit(create, *own)
        except RefusedError as refusal:
            if existing := refusal.found(create, MachineRecord) or store.machines.get(self.name, id):
                return existing.created == record.created
            check_own_writes(refusal, own)
            raise
        except StoreError as error:
            raise rejection(f"The creation of {self.name} {id!r}", error, maybe_written=error.maybe_written) from error
        return True

    def send(self, id: str, event: str, *, idempotency_key: str | None = None, writes: Writes = ()) -> Transition:
        """Make the transition that `event` calls for. Raises `TransitionError` if the state has none."""
        _origin.refuse_in_body("Sending to a machine", "step.send(name, machine, id, event)")
        key_hash = hash_key(idempotency_key, "machine", self.name, _check_id(id))
        return self._send(id, event, _origin.current(), key_hash=key_hash, writes=writes)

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
        origin: _origin.Origin,
        *,
        key_hash: str | None = None,
        writes: Writes = (),
        along: Along = lambda _transition: (),
    ) -> Transition:
        _check_id(id)
        check_label(event, "A machine's event", TransitionError)
        store = self._bus.store
        patience = store.table.patience()
        base = Draft("", None, "", key_hash, frozenset([_json.digest(event)]), user_writes(writes))
        try:
            while True:
                record = store.machines.get(self.name, id)
                if record is None or event not in self.transitions.get(record.state, ()):
                    return self._replay_or_refuse(id, event, record, base)
                if transition := self._move(record, event, base, origin, along):
                    return transition
                patience.wait("other senders kept winning")
        except StoreError as error:
            raise rejection(f"The send to {self.name} {id!r}", error, maybe_written=False) from error

    def _move(
        self, record: MachineRecord, event: str, base: Draft, origin: _origin.Origin, along: Along
    ) -> Transition | None:
        """None if another sender moved the machine first."""
        # An instance's events are in the order of its transitions, even if this host's clock is behind.
        _clock.observe(self._bus.store.machines.last_event(record))
        target = self.transitions[record.state][event]
        payload = {"machine": self.name, "id": record.id, "from": record.state, "event": event, "to": target}
        draft = replace(base, name=f"{self.name}.{target}", payload=payload, text=_json.dumps(payload))
        entry = partial(TransitionRecord, self.name, record.id, record.version + 1, record.state, target, event)

        def writes(receipt: Receipt) -> list[Write]:
            return [*self._bus.store.machines.move(record, entry(receipt.id)), *along(_transition(entry(receipt.id)))]

        try:
            receipt = self._bus.commit(draft, origin, Companion(writes))
        except RefusedError as refusal:
            if any(write.key != record.key for write in refusal.failed):
                raise
            return None
        return self._first_transition(receipt.id) if receipt.duplicate else _transition(entry(receipt.id))

    def _replay_or_refuse(self, id: str, event: str, record: MachineRecord | None, draft: Draft) -> Transition:
        events = self._bus.store.events
        if key := draft.key_hash and events.get_key(draft.key_hash):
            return self._first_transition(events.read_receipt(replayed(key, draft.digests, f"{self.name} {id!r}")).id)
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


def _check_id(id: str) -> str:
    return check_label(id, "Machine id", TransitionError)


def _transition(record: TransitionRecord) -> Transition:
    at = _clock.to_datetime(_clock.time_of(record.event))
    return Transition(record.from_state, record.to_state, record.sent, at, record.event)

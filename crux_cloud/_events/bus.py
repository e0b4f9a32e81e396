"""The way in for an event: the checks before it is emitted, and the callbacks after."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from crux_cloud._codec import checked_text, digest, normalize
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._observer import Emitting, during
from crux_cloud._store import IdempotencyRecord, Location, Store, check_user_writes, connect
from crux_cloud._types import Event, Receipt
from crux_cloud._user_code import Middleware
from crux_cloud._util import RESERVED, Cache, check_emitted_name, namespace_of, new_id, time_of, to_datetime

from .causes import Origin, acting_as, check_origin, current_origin, origin_for, refuse_in_body
from .consumers import Consumers
from .emit import Draft, Emission, JointWrites, first_answer, hash_idempotency_key

LOCAL_KEYS = 10_000

Writes = Sequence[Mapping[str, Any]]


class Bus:
    def __init__(self, location: Location, max_depth: int) -> None:
        self.location = location
        self.max_depth = max_depth
        self.consumers = Consumers()
        self.middleware: list[Middleware] = []
        self._machine_of: dict[str, str] = {}
        self._local_keys: Cache[tuple[IdempotencyRecord, Receipt]] = Cache(LOCAL_KEYS)
        """By idempotency hash, the first publish of a process-local signal with that key."""
        self._local_lock = threading.Lock()

    @property
    def store(self) -> Store:
        return connect(self.location)

    def reserve(self, machine: str, names: Iterable[str]) -> None:
        """Have only that machine's transitions emit these names."""
        if machine in self._machine_of.values():
            raise ConfigError(f"There is already a machine named {machine!r}.", code="duplicate_machine")
        self._machine_of.update(dict.fromkeys(names, machine))

    def draft(self, name: str, payload: object, key: str | None = None, writes: Writes = ()) -> Draft:
        """Run every check of an emit that needs no request to AWS, and return the checked event."""
        check_emitted_name(name)
        if name in self._machine_of:
            message = f"{name!r} is emitted only by a transition of machine {self._machine_of[name]!r}. Use its send()."
            raise SignalError(message, code="invalid_name")
        if writes:
            self.consumers.require_durable(name)
        idempotency_hash = hash_idempotency_key(key, "event", name, *namespace_of(current_origin().confinement))
        what = f"The payload of {name!r}"
        signal = self.consumers.signals.get(name)
        if signal and signal.schema:
            value, digests = signal.schema.accept(payload, what)
        else:
            value = normalize(payload, what)
            digests = frozenset([digest(value)] if idempotency_hash else ())
        text = checked_text(value, what)
        checked_writes = () if writes == () else check_user_writes(writes)
        return Draft(name, value, text, idempotency_hash, digests, checked_writes)

    def emit(self, name: str, payload: object, key: str | None, writes: Writes = ()) -> Receipt:
        refuse_in_body("Emitting", "step.emit(name, event, payload)")
        draft = self.draft(name, payload, key, writes)
        if name in self.consumers.process_local:
            return self._publish_locally(draft)
        return self.commit(draft, origin_for("Emitting"))

    def commit(self, draft: Draft, origin: Origin, joint: JointWrites | None = None) -> Receipt:
        """Store the event with all its consequences, and then call this process's callbacks."""
        self.consumers.require_durable(draft.name)
        store = self.store
        if not draft.name.startswith(RESERVED):  # A run's end is announced at any depth.
            check_origin(store, origin, self.max_depth, draft.name)
        with during(Emitting(draft.name)):
            receipt = Emission(store, self.consumers, draft, origin, joint or JointWrites()).commit()
        if not receipt.duplicate:
            with acting_as(origin._replace(in_body=False)):
                self._call_back(draft, receipt)
        return receipt

    def _publish_locally(self, draft: Draft) -> Receipt:
        event_id = new_id()
        emitted_at = to_datetime(time_of(event_id))
        receipt = Receipt(event_id, draft.name, emitted_at, guarantee="process-local")
        if draft.idempotency_hash:
            with self._local_lock:
                if earlier := self._local_keys.get(draft.idempotency_hash):
                    first_use, first_receipt = earlier
                    first_answer(first_use, draft.digests, repr(draft.name))  # It raises if the payloads differ.
                    return replace(first_receipt, duplicate=True)
                first_use = IdempotencyRecord(draft.idempotency_hash, event_id, draft.digests)
                self._local_keys.put(draft.idempotency_hash, (first_use, receipt), 1)
        self._call_back(draft, receipt)
        return receipt

    def _call_back(self, draft: Draft, receipt: Receipt) -> None:
        def copy_of_event() -> Event[Any]:
            return Event(receipt.id, draft.name, json.loads(draft.text), receipt.emitted_at)

        self.consumers.call_back(draft.name, copy_of_event)

"""Events that other systems deliver, and may deliver again."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from crux_cloud._codec import digest
from crux_cloud._errors import ConfigError
from crux_cloud._types import Event, InboundEvent, Receipt
from crux_cloud._util import namespace_of, now_millis, to_datetime

from .bus import Bus
from .causes import Origin, current_origin
from .consumers import Listener
from .emit import hash_idempotency_key

_Changes = Mapping[str, Any] | Event[Any] | None
Rewrite = Callable[[InboundEvent[Any]], _Changes | Awaitable[_Changes]]


class Provenance(NamedTuple):
    """Where a delivery comes from, in the fields of `InboundEvent`."""

    resources: list[str]
    account: str | None
    region: str | None
    time: datetime | None
    envelope: Mapping[str, Any]


class Delivery(NamedTuple):
    """An event from a webhook or an AWS service, before it is stored."""

    name: str
    payload: Any
    identity: tuple[str, ...] = ()
    """The sender, then its own id for this delivery."""
    provenance: Provenance | None = None
    idempotency_key: str | None = None
    """A key as `app.emit` takes it. It outranks `identity`."""


class Inbound:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.rewrites: list[Listener] = []

    def rewritten(self, delivery: Delivery) -> Delivery | None:
        """Return the delivery as the first matching `app.source` leaves it, or None if that drops it."""
        rewrite = next((each for each in self.rewrites if each.listens_to(delivery.name)), None)
        if rewrite is None:
            return delivery
        sender_id = delivery.identity[-1] if delivery.identity else ""
        now = to_datetime(now_millis())
        provenance = delivery.provenance._asdict() if delivery.provenance else {}
        event = InboundEvent(sender_id, delivery.name, delivery.payload, now, **provenance)
        changes = rewrite(event)
        if changes is None:
            return None
        if isinstance(changes, Event):
            # The declared type may lack fields of the payload, which must not go unless it was changed.
            typed = rewrite.typed(event)
            is_unchanged = typed is not event and changes.payload == typed.payload
            changes = {"name": changes.name, "payload": event.payload if is_unchanged else changes.payload}
        if not isinstance(changes, Mapping) or not changes.keys() <= {"name", "payload", "idempotency_key"}:
            raise ConfigError(
                f"The source for {delivery.name!r} must return None, or a dict of name, payload and idempotency_key.",
                code="invalid_source",
            )
        return delivery._replace(**changes)

    def store(self, delivery: Delivery) -> Receipt:
        """Emit the delivery's event, unless the same delivery has been stored before."""
        draft = self._bus.draft(delivery.name, delivery.payload, delivery.idempotency_key)
        confinement = current_origin().confinement
        if delivery.identity and not draft.idempotency_hash:
            hashed = hash_idempotency_key(digest(delivery.identity), "delivery", *namespace_of(confinement))
            draft = draft._replace(idempotency_hash=hashed)
        return self._bus.commit(draft._replace(redelivery=True), Origin(confinement=confinement))

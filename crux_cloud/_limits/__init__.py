"""Limits, and the wait queues in which runs and steps get their slots."""

from .acquiring import Blocked, Deadlock, SlotAcquirer
from .auditing import audit
from .demands import Demand
from .granting import grant_free_slots, leave, leave_queues_of_steps, read_queue
from .limits import Limit, LimitKey, Limits, check_limits, checked_key, checked_override, key_functions, override_of
from .ordering import order_key, queue_age, waiting_since
from .overriding import remove_override, store_override
from .queue_state import Place, QueueState, place_of, queue_from_json

__all__ = [
    "Blocked",
    "Deadlock",
    "Demand",
    "Limit",
    "LimitKey",
    "Limits",
    "Place",
    "QueueState",
    "SlotAcquirer",
    "audit",
    "check_limits",
    "checked_key",
    "checked_override",
    "grant_free_slots",
    "key_functions",
    "leave",
    "leave_queues_of_steps",
    "order_key",
    "override_of",
    "place_of",
    "queue_age",
    "queue_from_json",
    "read_queue",
    "remove_override",
    "store_override",
    "waiting_since",
]

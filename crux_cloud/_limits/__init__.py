"""Limits, and the wait queues in which runs and steps get their slots."""

from .acquiring import Blocked, Deadlock, SlotAcquirer
from .auditing import audit
from .granting import grant_free_slots, leave, leave_queues_of_steps, read_queue
from .limits import Limit, LimitKey, Limits, check_limits, checked_key, key_functions
from .ordering import order_key, queue_age, waiting_since
from .queue_state import Place, QueueState, place_of, queue_from_json

__all__ = [
    "Blocked",
    "Deadlock",
    "Limit",
    "LimitKey",
    "Limits",
    "Place",
    "QueueState",
    "SlotAcquirer",
    "audit",
    "check_limits",
    "checked_key",
    "grant_free_slots",
    "key_functions",
    "leave",
    "leave_queues_of_steps",
    "order_key",
    "place_of",
    "queue_age",
    "queue_from_json",
    "read_queue",
    "waiting_since",
]

"""Limits, and the wait queues in which runs and steps get their slots."""

from .acquiring import Deadlock, Held, Taker
from .auditing import audit
from .granting import call_up, leave, leave_lines_of_steps, look_at, place_of
from .limits import Limit, Limits, check_limits, checked_key, key_functions, lines_of
from .queue_state import Place, Turn

__all__ = [
    "Deadlock",
    "Held",
    "Limit",
    "Limits",
    "Place",
    "Taker",
    "Turn",
    "audit",
    "call_up",
    "check_limits",
    "checked_key",
    "key_functions",
    "leave",
    "leave_lines_of_steps",
    "lines_of",
    "look_at",
    "place_of",
]

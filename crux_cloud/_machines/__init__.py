"""State machines. Each transition is an event, and commits as one."""

from .machine import Machine, Sending, send_along, send_on_time
from .states import States, Timer

__all__ = ["Machine", "Sending", "States", "Timer", "send_along", "send_on_time"]

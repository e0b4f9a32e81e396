"""State machines. Each transition is an event, and commits as one."""

from .machine import Machine, MachineJobs, Sending, send_along, send_on_time
from .states import States, Timer

__all__ = ["Machine", "MachineJobs", "Sending", "States", "Timer", "send_along", "send_on_time"]

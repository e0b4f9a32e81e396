"""Stands in for Lambda: the functions, and the stream, queues and schedule that invoke them."""

from .functions import Function, variables
from .queue import Queue
from .schedule import Timers
from .stream import Stream

__all__ = ["Function", "Queue", "Stream", "Timers", "variables"]

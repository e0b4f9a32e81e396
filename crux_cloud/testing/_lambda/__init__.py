"""Stands in for Lambda: the functions, and the stream, queues and schedule that invoke them."""

from .build import APP_MODULE, Build, Instance
from .functions import Function, variables
from .queue import Queue
from .schedule import Timers
from .stream import Stream
from .versions import Builds

__all__ = ["APP_MODULE", "Build", "Builds", "Function", "Instance", "Queue", "Stream", "Timers", "variables"]

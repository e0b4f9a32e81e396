"""The library's own workflows: machines' timers, replays, erasures and migration."""

from .calls import StoredEvents, StoredRuns
from .jobs import Jobs

__all__ = ["Jobs", "StoredEvents", "StoredRuns"]

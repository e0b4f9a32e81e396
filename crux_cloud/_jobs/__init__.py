"""The library's own workflows: machines' timers, replays, erasures and migration."""

from .calls import StoredEvents, StoredRuns
from .jobs import Jobs
from .names import REPLAY

__all__ = ["REPLAY", "Jobs", "StoredEvents", "StoredRuns"]

"""The library's own workflows. Each has a name that begins with `crux.`."""

from .fan_out import add_fan_out
from .jobs import Jobs
from .limit_changes import OverrideChanges, add_limit_change, start_limit_changes
from .maps import add_maps
from .names import REPLAY, TIMER
from .probe import PROBE_BYTES, PROBE_SECONDS, PROBE_STAGES, probe_event

__all__ = [
    "PROBE_BYTES",
    "PROBE_SECONDS",
    "PROBE_STAGES",
    "REPLAY",
    "TIMER",
    "Jobs",
    "OverrideChanges",
    "add_fan_out",
    "add_limit_change",
    "add_maps",
    "probe_event",
    "start_limit_changes",
]

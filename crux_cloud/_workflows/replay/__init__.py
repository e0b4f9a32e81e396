"""The state of one replay, and the driver that carries out a step's commands."""

from .branch import Branch
from .commands import Begin, Call, Defer, Follow, Keep, Need, Pause, Plan, Raised, Returned, Save, StoreWork
from .driver import drive, meet_needs, result_of, save_now
from .replay import Replay
from .standings import Gate, Race, Standing

__all__ = [
    "Begin",
    "Branch",
    "Call",
    "Defer",
    "Follow",
    "Gate",
    "Keep",
    "Need",
    "Pause",
    "Plan",
    "Race",
    "Raised",
    "Replay",
    "Returned",
    "Save",
    "Standing",
    "StoreWork",
    "drive",
    "meet_needs",
    "result_of",
    "save_now",
]

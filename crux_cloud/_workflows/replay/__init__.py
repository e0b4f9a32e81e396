"""The state of one replay, and the driver that carries out a step's commands."""

from .branch import Branch
from .commands import Begin, Call, Command, Defer, Follow, Pause, Plan, Raised, Returned, Save, StoreValue, StoreWork
from .driver import drive, result_of, run_commands, save_now
from .replay import Replay
from .standings import Gate, Race, Standing

__all__ = [
    "Begin",
    "Branch",
    "Call",
    "Command",
    "Defer",
    "Follow",
    "Gate",
    "Pause",
    "Plan",
    "Race",
    "Raised",
    "Replay",
    "Returned",
    "Save",
    "Standing",
    "StoreValue",
    "StoreWork",
    "drive",
    "result_of",
    "run_commands",
    "save_now",
]

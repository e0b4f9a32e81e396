"""The state of one replay, and the driver that carries out a step's commands."""

from .branch import Branch, Ending
from .commands import Begin, Call, Command, Defer, Follow, Pause, Plan, Raised, Returned, Save, StoreValue, StoreWork
from .driver import drive, run_commands, save_now, unwrap
from .fit import (
    check_digests,
    check_passed_over,
    check_that_it_can_wake,
    must_replay_stopped,
    precedent_of,
    reach,
    with_its_key,
)
from .look_ahead import LookAhead
from .mode import Mode
from .moments import moment_at
from .replay import Replay
from .standings import Gate, Race, Standing

__all__ = [
    "Begin",
    "Branch",
    "Call",
    "Command",
    "Defer",
    "Ending",
    "Follow",
    "Gate",
    "LookAhead",
    "Mode",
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
    "check_digests",
    "check_passed_over",
    "check_that_it_can_wake",
    "drive",
    "moment_at",
    "must_replay_stopped",
    "precedent_of",
    "reach",
    "run_commands",
    "save_now",
    "unwrap",
    "with_its_key",
]

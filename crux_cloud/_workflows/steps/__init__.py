"""One file for each primitive of `Step`. Each decides what its step needs next, as `needs.py` describes."""

from .all import BRANCH, MAX_BRANCHES, check_group, plan_all
from .emit import plan_emit, plan_send, read_transition
from .invoke import plan_invoke
from .now import moment_of, plan_now
from .run import plan_run
from .sleep import plan_sleep
from .wait import EventWait, window_start

__all__ = [
    "BRANCH",
    "MAX_BRANCHES",
    "EventWait",
    "check_group",
    "moment_of",
    "plan_all",
    "plan_emit",
    "plan_invoke",
    "plan_now",
    "plan_run",
    "plan_send",
    "plan_sleep",
    "read_transition",
    "window_start",
]

"""What nobody asks for, but keeps runs moving: the relay, the sweeper and retention."""

from .due_checks import LOOK_AHEAD, OVERDUE
from .relay import Relay
from .sweeper import Sweeper, has_swept_lately

__all__ = ["LOOK_AHEAD", "OVERDUE", "Relay", "Sweeper", "has_swept_lately"]

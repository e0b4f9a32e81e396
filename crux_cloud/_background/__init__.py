"""What nobody asks for, but keeps runs moving: the relay, the sweeper and retention."""

from .bookmark import has_swept_lately
from .due_runs import LOOK_AHEAD, OVERDUE
from .relay import Relay
from .sweeper import Sweeper

__all__ = ["LOOK_AHEAD", "OVERDUE", "Relay", "Sweeper", "has_swept_lately"]

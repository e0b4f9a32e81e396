"""What nobody asks for, but keeps runs moving: the relay, the sweeper and retention."""

from .relay import Relay
from .sweeper import Sweeper, has_swept_lately
from .visits import LOOK_AHEAD, OVERDUE

__all__ = ["LOOK_AHEAD", "OVERDUE", "Relay", "Sweeper", "has_swept_lately"]

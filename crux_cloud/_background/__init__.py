"""What nobody asks for, but keeps runs moving: the relay, the sweeper and retention."""

from .relay import Relay
from .sweeper import OVERDUE, sweep

__all__ = ["OVERDUE", "Relay", "sweep"]

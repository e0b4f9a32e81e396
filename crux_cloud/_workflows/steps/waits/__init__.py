"""`step.wait_for_event`, and the wait of a `cancel_on=`."""

from .sources import WaitSources
from .wait import plan_wait

__all__ = ["WaitSources", "plan_wait"]

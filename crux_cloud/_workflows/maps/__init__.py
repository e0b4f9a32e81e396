"""`step.map`: one child for each item, by way of built-in runs that each have a bounded share of the work.

The step's child is a *root*, whose children are *pages*, whose children are the items'. So every link is an ordinary
step with a child, and cancels, erasure and retention follow it as they do any other.
"""

from .arguments import check_map
from .page import plan_page
from .root import plan_root
from .step import plan_map

__all__ = ["check_map", "plan_map", "plan_page", "plan_root"]

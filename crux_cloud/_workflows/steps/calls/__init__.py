"""The primitives that call a function of the user's, in attempts: `step.run` and undos."""

from .run import plan_run
from .undo import follow_undo, plan_undo_all, result_to_undo

__all__ = ["follow_undo", "plan_run", "plan_undo_all", "result_to_undo"]

"""Ending, cancelling and retrying a run. None of it calls the workflow's body."""

from .cancelling import cancel_child, cancel_children_of, cancel_run, finish_closing, what_a_child_left
from .cleanup import clean_up
from .ending import end_run
from .failed_steps import failed_steps_to_retry, groups_around, later_step
from .marking import mark_children, mark_for_cancel, marked_until
from .reopening import has_halted_stopping
from .retry import retry_run, was_undone_by_a_stop
from .status import reason_of, status_of

__all__ = [
    "cancel_child",
    "cancel_children_of",
    "cancel_run",
    "clean_up",
    "end_run",
    "failed_steps_to_retry",
    "finish_closing",
    "groups_around",
    "has_halted_stopping",
    "later_step",
    "mark_children",
    "mark_for_cancel",
    "marked_until",
    "reason_of",
    "retry_run",
    "status_of",
    "was_undone_by_a_stop",
    "what_a_child_left",
]

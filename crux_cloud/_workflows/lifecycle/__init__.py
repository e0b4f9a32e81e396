"""Ending, cancelling and retrying a run. None of it calls the workflow's body."""

from .ancestry import ancestors_that_allow_a_retry, check_may_be_repeated, guards_of, has_invoked
from .cancelling import (
    cancel_child,
    cancel_children_of,
    cancel_on_request,
    cancel_run,
    finish_closing,
    what_a_child_left,
)
from .cleanup import clean_up
from .ending import end_run
from .failed_steps import failed_steps_to_retry, groups_around, later_step
from .loose_runs import children_of_a_cancel, children_of_ended, note_loose_run_below, with_children_to_end
from .marking import mark_children, mark_for_cancel, marked_until
from .reopening import has_halted_stopping
from .retry import retry_awaited_child, retry_run, was_undone_by_a_stop
from .status import reason_of, status_of

__all__ = [
    "ancestors_that_allow_a_retry",
    "cancel_child",
    "cancel_children_of",
    "cancel_on_request",
    "cancel_run",
    "check_may_be_repeated",
    "children_of_a_cancel",
    "children_of_ended",
    "clean_up",
    "end_run",
    "failed_steps_to_retry",
    "finish_closing",
    "groups_around",
    "guards_of",
    "has_halted_stopping",
    "has_invoked",
    "later_step",
    "mark_children",
    "mark_for_cancel",
    "marked_until",
    "note_loose_run_below",
    "reason_of",
    "retry_awaited_child",
    "retry_run",
    "status_of",
    "was_undone_by_a_stop",
    "what_a_child_left",
    "with_children_to_end",
]

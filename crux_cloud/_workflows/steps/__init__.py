"""One file for each primitive of `Step`. Each is a generator of the commands in `replay/commands.py`."""

from .calls import follow_undo, plan_run, plan_undo_all, result_to_undo
from .cancel import after_cancelling_left_open, plan_cancel, plan_cancel_left_open, plan_mark_children
from .continue_as_new import plan_continue
from .emit import plan_emit, plan_send, read_transition
from .groups import MAX_BRANCHES, MAX_NESTING, Group, check_group, plan_all, plan_race
from .invoke import child_to_repeat, go_on_after_child, plan_invoke, read_child, start_child, with_outcome
from .job import Advance, Page, plan_job
from .now import moment_of, plan_now
from .progress import plan_progress, refuse_progress
from .question import Question, plan_answer, plan_question, write_token
from .results import with_its_call
from .sleep import plan_sleep
from .waits import WaitSources, plan_wait

__all__ = [
    "MAX_BRANCHES",
    "MAX_NESTING",
    "Advance",
    "Group",
    "Page",
    "Question",
    "WaitSources",
    "after_cancelling_left_open",
    "check_group",
    "child_to_repeat",
    "follow_undo",
    "go_on_after_child",
    "moment_of",
    "plan_all",
    "plan_answer",
    "plan_cancel",
    "plan_cancel_left_open",
    "plan_continue",
    "plan_emit",
    "plan_invoke",
    "plan_job",
    "plan_mark_children",
    "plan_now",
    "plan_progress",
    "plan_question",
    "plan_race",
    "plan_run",
    "plan_send",
    "plan_sleep",
    "plan_undo_all",
    "plan_wait",
    "read_child",
    "read_transition",
    "refuse_progress",
    "result_to_undo",
    "start_child",
    "with_its_call",
    "with_outcome",
    "write_token",
]

"""The rules for runs: how one is admitted, executed and ended."""

from typing import TYPE_CHECKING

from .admission import has_started
from .answers import answer_question, send_heartbeat
from .async_step import AsyncStep
from .bundle_options import Batch, Debounce
from .bundling import tend, visit_bundle
from .creation import new_run
from .decorators import DeclaresBatchedWorkflow, DeclaresTriggeredWorkflow, DeclaresWorkflow, WorkflowOptions
from .definition import Definition
from .execution import Hint, Later, Worker
from .exported import replay_export
from .failures import no_output, read_failure
from .forms import how_it_starts
from .journal import UNDO_ALL, branch_of
from .keys import lock_of
from .listing import RunFilter, all_runs, page_of_runs
from .marking import mark_run, marked_until
from .options import Retry
from .polling import BETWEEN_POLLS, await_end
from .registry import Workflows
from .reopening import has_halted_stopping
from .report import report_run, report_without_steps, status_of
from .retry import retry_run, was_undone_by_a_stop
from .runs import Runs, require_run
from .schedule import Schedule
from .step import RunOptions, Step
from .step_functions import declare_step
from .steps import Question
from .undoing import children_to_cancel, owes_undos, undo_summary, undos_failed_by_bugs
from .workflow import Workflow, start_run

if TYPE_CHECKING:
    from .async_signatures import TypedAsyncStep
from .bundling import entry_for, join_bundle, line_of_bundle
from .cancelling import cancel_run, finish_closing
from .failures import CANCELLED_BY_ERASURE, describe_failure, write_failure
from .given import GIVEN, Given
from .inheritance import Inheritance
from .journal import Journal, certainly_before
from .loop_stand_ins import stand_ins
from .options import check_retries, step_options
from .report import what_holds_back
from .step import current_step
from .steps import Advance, Page, read_transition, write_token
from .unwinding import LeaseLost

__all__ = [
    "BETWEEN_POLLS",
    "CANCELLED_BY_ERASURE",
    "GIVEN",
    "UNDO_ALL",
    "Advance",
    "AsyncStep",
    "Batch",
    "Debounce",
    "DeclaresBatchedWorkflow",
    "DeclaresTriggeredWorkflow",
    "DeclaresWorkflow",
    "Definition",
    "Given",
    "Hint",
    "Inheritance",
    "Journal",
    "Later",
    "LeaseLost",
    "Page",
    "Question",
    "Retry",
    "RunFilter",
    "RunOptions",
    "Runs",
    "Schedule",
    "Step",
    "TypedAsyncStep",
    "Worker",
    "Workflow",
    "WorkflowOptions",
    "Workflows",
    "all_runs",
    "answer_question",
    "await_end",
    "branch_of",
    "cancel_run",
    "certainly_before",
    "check_retries",
    "children_to_cancel",
    "current_step",
    "declare_step",
    "describe_failure",
    "entry_for",
    "finish_closing",
    "has_halted_stopping",
    "has_started",
    "how_it_starts",
    "join_bundle",
    "line_of_bundle",
    "lock_of",
    "mark_run",
    "marked_until",
    "new_run",
    "no_output",
    "owes_undos",
    "page_of_runs",
    "read_failure",
    "read_transition",
    "replay_export",
    "report_run",
    "report_without_steps",
    "require_run",
    "retry_run",
    "send_heartbeat",
    "stand_ins",
    "start_run",
    "status_of",
    "step_options",
    "tend",
    "undo_summary",
    "undos_failed_by_bugs",
    "visit_bundle",
    "was_undone_by_a_stop",
    "what_holds_back",
    "write_failure",
    "write_token",
]

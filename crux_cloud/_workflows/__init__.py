"""The rules for runs: how one is admitted, executed and ended."""

from .admission import lock_of, new_run
from .definition import Definition
from .execution import Worker
from .exported import replay_export
from .failures import no_output, read_failure
from .journal import branch_of
from .listing import page_of_runs
from .polling import await_end
from .registry import Workflows
from .report import report_run, status_of
from .retry import retry_run
from .runs import Runs, require_run
from .schedule import Schedule
from .step import Step
from .workflow import Workflow, start_run

__all__ = [
    "Definition",
    "Runs",
    "Schedule",
    "Step",
    "Worker",
    "Workflow",
    "Workflows",
    "await_end",
    "branch_of",
    "lock_of",
    "new_run",
    "no_output",
    "page_of_runs",
    "read_failure",
    "replay_export",
    "report_run",
    "require_run",
    "retry_run",
    "start_run",
    "status_of",
]

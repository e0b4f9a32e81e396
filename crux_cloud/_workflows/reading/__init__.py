"""Finding stored runs, and showing them as users see them."""

from .finding import find_run, require_run
from .listing import RunFilter, all_runs, page_of_runs
from .polling import BETWEEN_POLLS, await_end
from .report import output_of, report_run, report_without_steps, what_blocks

__all__ = [
    "BETWEEN_POLLS",
    "RunFilter",
    "all_runs",
    "await_end",
    "find_run",
    "output_of",
    "page_of_runs",
    "report_run",
    "report_without_steps",
    "require_run",
    "what_blocks",
]

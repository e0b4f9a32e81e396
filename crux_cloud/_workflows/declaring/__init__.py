"""What users declare: a workflow's definition, and the options of workflows and steps."""

from .bundle_options import Batch, Bundle, Debounce
from .definition import Definition
from .forms import described, how_it_starts
from .schedule import Schedule
from .step_options import DECLARED, Exceptions, Retry, StepOptions, check_retries, check_step_options, declared_options

__all__ = [
    "DECLARED",
    "Batch",
    "Bundle",
    "Debounce",
    "Definition",
    "Exceptions",
    "Retry",
    "Schedule",
    "StepOptions",
    "check_retries",
    "check_step_options",
    "declared_options",
    "described",
    "how_it_starts",
]

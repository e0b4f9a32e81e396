"""What users declare: a workflow's definition, and the options of workflows and steps."""

from .bundle_options import Batch, Bundle, Debounce, KeyOfEvent, check_bundling
from .cron import Cron
from .definition import Definition, OnConflict
from .forms import how_it_starts, schema_as_text
from .option_checks import (
    check_flag,
    check_limit_option,
    check_optional_text,
    check_priority_option,
    checked_priority,
    explains_wrong_arguments,
    may_take_one_argument,
)
from .step_options import DECLARED, Exceptions, Retry, StepOptions, check_retries, check_step_options, declared_options

__all__ = [
    "DECLARED",
    "Batch",
    "Bundle",
    "Cron",
    "Debounce",
    "Definition",
    "Exceptions",
    "KeyOfEvent",
    "OnConflict",
    "Retry",
    "StepOptions",
    "check_bundling",
    "check_flag",
    "check_limit_option",
    "check_optional_text",
    "check_priority_option",
    "check_retries",
    "check_step_options",
    "checked_priority",
    "declared_options",
    "explains_wrong_arguments",
    "how_it_starts",
    "may_take_one_argument",
    "schema_as_text",
]

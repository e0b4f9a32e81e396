"""What the commands that operate a stack share, and the parts of them that are more than options."""

from ._bulk import Account, Bulk
from ._connection import Call, Json, connected
from ._jobs import carry_out, job_options, resume_job
from ._many_runs import cancel_runs, retry_runs
from ._output import (
    COUNT,
    brief,
    cause,
    facts,
    heading,
    json_option,
    limit_option,
    moment,
    print_json,
    remark,
    run_table,
    say,
    table,
)
from ._pages import gather
from ._payloads import WaitQueue, key_in, read_lines, read_payload, text_of
from ._selection import bound, json_value, match_option, span_options, tag_option
from ._tail import follow
from ._timeline import show_run
from ._undoing import left_behind, what_a_cancel_does

__all__ = [
    "COUNT",
    "Account",
    "Bulk",
    "Call",
    "Json",
    "WaitQueue",
    "bound",
    "brief",
    "cancel_runs",
    "carry_out",
    "cause",
    "connected",
    "facts",
    "follow",
    "gather",
    "heading",
    "job_options",
    "json_option",
    "json_value",
    "key_in",
    "left_behind",
    "limit_option",
    "match_option",
    "moment",
    "print_json",
    "read_lines",
    "read_payload",
    "remark",
    "resume_job",
    "retry_runs",
    "run_table",
    "say",
    "show_run",
    "span_options",
    "table",
    "tag_option",
    "text_of",
    "what_a_cancel_does",
]

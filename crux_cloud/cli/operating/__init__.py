"""What the commands that operate a stack share, and the parts of them that are more than options."""

from ._bulk import Account, Bulk
from ._connection import Call, Json, connected
from ._output import (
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
from ._payloads import Line, key_in, read_lines, read_payload, text_of
from ._tail import follow
from ._timeline import show_run

__all__ = [
    "Account",
    "Bulk",
    "Call",
    "Json",
    "Line",
    "brief",
    "cause",
    "connected",
    "facts",
    "follow",
    "gather",
    "heading",
    "json_option",
    "key_in",
    "limit_option",
    "moment",
    "print_json",
    "read_lines",
    "read_payload",
    "remark",
    "run_table",
    "say",
    "show_run",
    "table",
    "text_of",
]

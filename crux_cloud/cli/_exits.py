"""Exit codes. docs/cli.md lists them for scripts."""

from enum import IntEnum

from crux_cloud._errors import CruxError, StoreError


class Exit(IntEnum):
    OK = 0
    REFUSED = 1
    USAGE = 2
    NOT_FOUND = 3
    UNAVAILABLE = 4
    UNHEALTHY = 5
    # What a shell reports for SIGINT and SIGPIPE.
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def exit_for(error: CruxError) -> Exit:
    if isinstance(error, StoreError) or error.transient or error.code == "internal":
        return Exit.UNAVAILABLE
    return Exit.NOT_FOUND if error.code == "not_found" else Exit.REFUSED

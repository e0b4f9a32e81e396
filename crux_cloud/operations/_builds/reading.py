"""Reading many runs quickly."""

from __future__ import annotations

from collections.abc import Iterable

from crux_cloud._errors import StoreError
from crux_cloud._services import batches
from crux_cloud._store import RunRecord, Store
from crux_cloud._util import in_parallel

_RUNS_A_REQUEST = 100


def read_runs(store: Store, run_ids: Iterable[str]) -> list[RunRecord]:
    """Read the runs side by side. One that can't be read is an error, since it may need any build."""
    found = in_parallel(store.runs.get_readable, list(batches(dict.fromkeys(run_ids), _RUNS_A_REQUEST)))
    for _, unreadable in found:
        if unreadable:
            message = f"Run {unreadable[0]} is of a newer format, or damaged. Use the stack's version of crux-cloud."
            raise StoreError(message, code="newer_format", transient=False)
    return [run for runs, _ in found for run in runs]

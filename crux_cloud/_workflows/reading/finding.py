"""Finding a run by an id that a user has given."""

from __future__ import annotations

from collections.abc import Mapping

from crux_cloud._errors import RunError, quote
from crux_cloud._events import Bus
from crux_cloud._store import RunRecord
from crux_cloud._util import check_label, is_id, observe_id


def require_run(bus: Bus, run_id: str, tags: Mapping[str, str] | None = None) -> RunRecord:
    """Return the run. One that lacks the `tags` is refused just as one that doesn't exist."""
    run = find_run(bus, run_id)
    if run is None or (tags and not run.has_tags(tags)):
        raise RunError(f"There is no run {quote(run_id)}.", code="not_found", run_id=run_id)
    return run


def find_run(bus: Bus, run_id: str) -> RunRecord | None:
    """Return the run, or None if there is none or retention is removing it."""
    check_label(run_id, "Run id", RunError)
    runs = bus.store.runs
    run = runs.get(run_id) if is_id(run_id) else None
    if run is None or run.expiring:
        return None
    observe_id(run.ended)  # The next run that this process starts then comes after it, and finds its key free.
    return run

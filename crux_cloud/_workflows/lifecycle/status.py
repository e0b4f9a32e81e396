"""A run's status as users see it, and the reason for it."""

from __future__ import annotations

from crux_cloud._store import RunRecord
from crux_cloud._types import Failure, RunStatus
from crux_cloud._util import now_millis
from crux_cloud._workflows.journal import Cancelled, read_failure, read_stop


def status_of(run: RunRecord) -> RunStatus:
    """Return the status that users see, which isn't always the stored one."""
    if run.stopping and reason_of(run):
        return "cancelled"
    if run.live and run.leased(now_millis()):  # A wake-up stores it as queued even while a worker has it.
        return "running"
    has_lost_its_worker = run.status == "running"
    is_delayed = run.status == "waiting" and run.not_before is not None and run.wake_at == run.not_before
    return "queued" if has_lost_its_worker or is_delayed else run.status


def reason_of(run: RunRecord) -> Failure | None:
    """Return why the run has ended without an output, or why it has been cancelled if it is yet to end."""
    if run.stopping:
        stop = read_stop(run.stopping)
        if isinstance(stop, Cancelled):
            return stop.reason
    return read_failure(run.error) if run.error else None

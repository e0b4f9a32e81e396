"""Putting off a run that can't make progress, and when to give up on it."""

from __future__ import annotations

from crux_cloud._store import RunRecord, copy_with
from crux_cloud._types import Failure
from crux_cloud._util import HOUR, MINUTE, RESERVED, SECOND, Backoff
from crux_cloud._workflows.journal import Cancelled, Failed, Journal, children_to_cancel, read_stop

BETWEEN_STALLS = Backoff(first=SECOND, longest=30 * MINUTE, factor=4)
BETWEEN_FAULTS = Backoff(first=SECOND, longest=20 * SECOND, factor=4, jitter=0.2)
# A run that gets nowhere fails only after both, so that a bad deploy can be rolled back first.
_MAX_STALLS = 8
_MAX_STALLED = 6 * HOUR


def with_one_more_stall(run: RunRecord, journal: Journal, reason: str, now: int, *, will_pass: bool) -> RunRecord:
    """Count a stall. The count starts again if the run has made progress since the last."""
    progress = journal.progress
    if not run.stalls or progress > run.progress_at_stall:
        run = copy_with(run, stalls=0, temporary_faults=0, stalled_since=now, progress_at_stall=progress)
    if will_pass:
        run = copy_with(run, temporary_faults=run.temporary_faults + 1)
    return copy_with(run, stalls=run.stalls + 1, stall_reason=reason[:300])


def is_hopeless(run: RunRecord, now: int) -> bool:
    if run.workflow.startswith(RESERVED):  # Other runs depend on it.
        return False
    tries = run.stalls - run.temporary_faults  # An outage says nothing about the run.
    return tries >= _MAX_STALLS and now - (run.stalled_since or now) >= _MAX_STALLED


def outcome_of_hopeless(run: RunRecord, journal: Journal, reason: str) -> Failed | Cancelled:
    has_only_to_end = not (journal.to_undo() or children_to_cancel(journal))
    if run.stopping and has_only_to_end:
        return read_stop(run.stopping)
    message = f"The run made no progress in {run.stalls} tries. {reason} Mend that, then retry the run."
    return Failed(Failure("stalled", message, is_bug=True))

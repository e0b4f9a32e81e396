"""Making a run that has ended live again, for a retry or for its undos."""

from __future__ import annotations

from collections.abc import Sequence

from crux_cloud._errors import RunError
from crux_cloud._store import MAX_WRITES, RefusedError, RunRecord, StepRecord, Store, Write
from crux_cloud._workflows.journal import Journal, owes_undos, read_failure, request_of, save_step, undos_failed_by_bugs
from crux_cloud._workflows.keys import retake_key

_STEPS_AT_ONCE = MAX_WRITES - 2


def reopen(store: Store, run: RunRecord, steps: Sequence[StepRecord], writes: Sequence[Write]) -> bool:
    """Store the reopened steps, and with the last of them the `writes` that reopen the run.

    Return False if the run has changed since it was read.
    """
    # If this is cut short, the next try still finds the outer steps, and through them the rest.
    innermost_first = sorted(steps, key=lambda record: -len(record.position))
    saves = [save_step(store, record) for record in innermost_first]
    while len(saves) + len(writes) > MAX_WRITES:
        store.commit_if(store.runs.still_ended(run), *saves[:_STEPS_AT_ONCE])
        del saves[:_STEPS_AT_ONCE]
    try:
        store.commit(*writes, *saves)
    except RefusedError:
        return False
    return True


def has_halted_stopping(run: RunRecord) -> bool:
    """Return whether the run was being stopped, and failed because a bug kept its undos from running."""
    return run.left_by_bug and run.last_stop is not None and read_failure(run.error or "{}").is_bug


def reopen_to_stop(store: Store, run: RunRecord, stopping: str) -> bool:
    """Have a run that a bug has left with undos or children go through stopping.

    Return whether it is such a run. It is then to be read again, since another caller may have been quicker.
    """
    has_failed_this_request = run.left_by_bug and run.last_stop and request_of(run.last_stop) == request_of(stopping)
    if has_failed_this_request or run.erased_by or run.expiring:
        return False
    if not (run.left_by_bug or owes_undos(store, run)):
        return False
    try:
        key_writes = retake_key(store, run)
    except RunError:  # A newer run has had its key, which is no reason to keep a customer's money.
        key_writes = []
    undos = [record.to_be_tried_again() for record in undos_failed_by_bugs(Journal.read(store, run))]
    reopen(store, run, undos, [store.runs.reopen(run, stopping, keeps_key=bool(key_writes)), *key_writes])
    return True

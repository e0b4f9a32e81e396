"""Ending a run, with everything that must happen because it ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from crux_cloud._codec import compact_json
from crux_cloud._events import Bus, Draft, JointWrites, Origin, chain_of_causes
from crux_cloud._observer import RunEnded, tell
from crux_cloud._store import MAX_WRITES, RefusedError, RunRecord, Write
from crux_cloud._types import Failure
from crux_cloud._util import RESERVED, in_parallel, new_id

from .admission import wake_dependants
from .failures import write_failure
from .journal import Journal
from .outcomes import STATUS_OF, Cancelled, Completed, Ended, Failed

_WAITERS_IN_THE_END = 25
# A handler of failures that fails, with its children, sets off more handlers than itself. The causal limit is far
# too long for what doubles at each link.
_HANDLER_GENERATIONS = 3


def end_run(bus: Bus, run: RunRecord, outcome: Ended, journal: Journal) -> None:
    """End a run as its worker, unless it has been taken away."""
    waiters = journal.waiters()
    has_children_to_cancel = isinstance(outcome, Cancelled) and bool(journal.children())
    closing = len(waiters) > _WAITERS_IN_THE_END or has_children_to_cancel
    disarm = [] if closing else list(map(bus.store.channels.disarm, waiters))
    ended = _commit_end(bus, run, outcome, disarm, closing=closing, by_worker=True)
    if ended and closing:
        close_run(bus, ended)


def cancel_run(bus: Bus, run: RunRecord, reason: Failure) -> int:
    """Cancel a run whoever has it, and return how many runs that cancelled."""
    if not run.live:
        return 0
    # Its worker may be arming a wait or starting a child right now, so those are read once it no longer can.
    ended = _commit_end(bus, run, Cancelled(reason), [], closing=True, by_worker=False)
    return 1 + close_run(bus, ended) if ended else 0


def close_run(bus: Bus, run: RunRecord) -> int:
    """Clear away a run's waiters and, if it was cancelled, its descendants, whose count this returns.

    The run stays due until this has finished, so a worker does it again if need be.
    """
    store, journal = bus.store, Journal(run.id)
    journal.read_tail(store)
    waiters = journal.waiters()
    for start in range(0, len(waiters), MAX_WRITES - 1):
        disarm = map(store.channels.disarm, waiters[start : start + MAX_WRITES - 1])
        if not store.table.commit_if(store.runs.still_ended(run), *disarm):
            return 0  # It has been retried, and the waiters are its own again.
    reason = Failure("cancelled", f"Its parent, run {run.id}, was cancelled.")

    def cancel_child(child_id: str) -> int:
        if count := cancel_run(bus, store.runs.require(child_id), reason):
            return count
        child = store.runs.require(child_id)  # A worker that is closing this same run may have been quicker.
        return 1 + close_run(bus, child) if child.error == write_failure(reason) else 0

    count = sum(in_parallel(cancel_child, journal.children() if run.status == "cancelled" else []))
    store.table.commit_if(store.runs.close(run))
    return count


def _commit_end(
    bus: Bus, live: RunRecord, outcome: Ended, along: Sequence[Write], *, closing: bool, by_worker: bool
) -> RunRecord | None:
    """The run as it ended, or None if it is no longer the caller's to end."""
    store = bus.store
    reason = None if isinstance(outcome, Completed) else outcome.reason
    run = replace(
        live,
        status=STATUS_OF[type(outcome)],
        output=store.values.keep(outcome.output) if isinstance(outcome, Completed) else None,
        error=write_failure(reason) if reason else None,
        failed_at=outcome.position if isinstance(outcome, Failed) else None,
        ended=new_id(after=live.id),
        closing="yes" if closing else None,
    )
    end, wakeups = store.runs.end(run, by_worker=by_worker), wake_dependants(store, run)
    while True:
        try:
            if isinstance(outcome, Failed | Cancelled):
                _commit_with_event(bus, run, outcome.reason, [end, *along, *wakeups])
            else:
                store.table.commit(end, *along, *wakeups)
        except RefusedError as refusal:
            if end not in refusal.failed:  # What waited for this run has ended itself.
                wakeups = []
                continue
            found = refusal.found(end, RunRecord)
            by_an_unanswered_try = found is not None and found.ended == run.ended
            if not by_an_unanswered_try:
                return None
        tell(RunEnded(run, reason))
        return run


def _commit_with_event(bus: Bus, run: RunRecord, reason: Failure, writes: list[Write]) -> None:
    error = {"code": reason.code, "message": reason.message, "step": reason.step}
    payload = {"run_id": run.id, "workflow": run.workflow, "parent_id": run.parent, "error": error}
    earlier_ends = sum(cause.startswith(RESERVED) for cause in chain_of_causes(bus.store, run.cause))
    draft = Draft(f"crux.run.{run.status}", payload, compact_json(payload), inert=earlier_ends >= _HANDLER_GENERATIONS)
    written_runs = {run.id, run.parent or run.id}
    bus.commit(draft, Origin(run.id, run.depth + 1), JointWrites(lambda _receipt: writes, written_runs))

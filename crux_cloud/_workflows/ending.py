"""Ending a run, with everything that must happen because it ended."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._codec import compact_json
from crux_cloud._errors import StoreError
from crux_cloud._events import Bus, Draft, JointWrites, Origin, chain_of_causes
from crux_cloud._observer import RunEnded, tell
from crux_cloud._store import MAX_WRITES, RefusedError, RunRecord, Store, Write
from crux_cloud._types import Failure
from crux_cloud._util import RESERVED, in_parallel, new_id, now_millis

from .admission import successor_of, wake_dependants
from .failures import read_failure, write_failure
from .journal import Journal, is_undo
from .outcomes import STATUS_OF, Cancelled, Completed, Continued, Ended, Failed, read_stop, write_stop

_WAITERS_IN_THE_END = 25
_NAMES_TOLD = 100
# A handler of failures that fails, with its children, sets off more handlers than itself. The causal limit is far
# too long for what doubles at each link.
_HANDLER_GENERATIONS = 3


class Cancellation(NamedTuple):
    runs: int
    """How many were told to stop, descendants included."""
    has_ended: bool


def end_run(bus: Bus, run: RunRecord, outcome: Ended, journal: Journal, *, by_worker: bool = True) -> RunRecord | None:
    """Returns the run as it then stands. That is still live if it has been told to stop meanwhile, or taken away."""
    waiters = journal.waiters()
    closing = len(waiters) > _WAITERS_IN_THE_END
    disarm = [] if closing else list(map(bus.store.channels.disarm, waiters))
    found = _commit_end(bus, run, outcome, journal, disarm, closing=closing, by_worker=by_worker)
    if found and found.closing:
        close_run(bus, found)
    return found


def cancel_run(bus: Bus, run: RunRecord, reason: Failure, replaced_by: str | None = None) -> Cancellation:
    """Tell a run, or its last successor, and its descendants to stop.

    One with nothing left to wait for or to undo is ended at once. Any other is ended by a worker.
    """
    store, stopping = bus.store, write_stop(Cancelled(reason))
    before = _tell_to_stop(store, run, stopping, replaced_by)
    if before is None:
        return Cancellation(runs=0, has_ended=True)
    if before.stopping not in (None, stopping):  # The second is from an unanswered try of this very call.
        return Cancellation(runs=0, has_ended=False)
    journal = Journal(before.id)
    journal.read_tail(store)
    count, live_children = cancel_children(bus, journal)
    can_end = not (before.leased(now_millis()) or live_children or journal.undoable())
    if can_end:
        end_run(bus, replace(before, stopping=stopping), Cancelled(reason), journal, by_worker=False)
    return Cancellation(1 + count, has_ended=can_end)


def _tell_to_stop(store: Store, run: RunRecord, stopping: str, replaced_by: str | None) -> RunRecord | None:
    """The run that was told, as it stood before. None if the chain has ended."""
    while (run := store.runs.latest(run)).live:
        before = store.runs.stop(run.id, stopping, replaced_by)
        if before is None or before.live:
            return before
        run = before  # It has just ended, and may have continued.
    return None


def cancel_children(bus: Bus, journal: Journal) -> tuple[int, list[str]]:
    """Returns how many runs that cancelled, and the positions of the children that haven't ended yet."""
    children = journal.children()
    reason = Failure("cancelled", f"Its parent, run {journal.run_id}, was cancelled.")
    cancelled = in_parallel(partial(cancel_child, bus, reason), list(children.values()))
    live = [position for position, each in zip(children, cancelled, strict=True) if not each.has_ended]
    return sum(each.runs for each in cancelled), live


def cancel_child(bus: Bus, reason: Failure, child_id: str) -> Cancellation:
    runs = bus.store.runs
    if (cancellation := cancel_run(bus, runs.require(child_id), reason)).runs:
        return cancellation
    # A worker that is stopping the same parent may have been quicker. The child counts all the same.
    child = runs.latest(runs.require(child_id))
    if reason_of(child) != reason:
        return cancellation
    journal = Journal(child.id)
    journal.read_tail(bus.store)
    return Cancellation(1 + cancel_children(bus, journal)[0], has_ended=not child.live)


def reason_of(run: RunRecord) -> Failure | None:
    """Why it has ended without an output, or has been cancelled and is yet to end."""
    if run.stopping and isinstance(stop := read_stop(run.stopping), Cancelled):
        return stop.reason
    return read_failure(run.error) if run.error else None


def close_run(bus: Bus, run: RunRecord) -> None:
    """Clear away what didn't fit in a run's end. It stays due until then, so a worker does this again if need be."""
    store, journal = bus.store, Journal(run.id)
    journal.read_tail(store)
    waiters = journal.waiters()
    for start in range(0, len(waiters), MAX_WRITES - 1):
        disarm = map(store.channels.disarm, waiters[start : start + MAX_WRITES - 1])
        if not store.table.commit_if(store.runs.still_ended(run), *disarm):
            return  # It has been retried, and the waiters are its own again.
    if run.status == "cancelled":  # Release 0.1 ended a run before its children.
        cancel_children(bus, journal)
    store.table.commit_if(store.runs.close(run))


def _commit_end(
    bus: Bus, live: RunRecord, outcome: Ended, journal: Journal, along: list[Write], *, closing: bool, by_worker: bool
) -> RunRecord | None:
    store = bus.store
    reason = None if isinstance(outcome, Completed | Continued) else outcome.reason
    successor = successor_of(store, live, outcome) if isinstance(outcome, Continued) else None
    run = replace(
        live,
        status=STATUS_OF[type(outcome)],
        output=store.values.keep(outcome.output) if isinstance(outcome, Completed) else None,
        error=write_failure(reason) if reason else None,
        failed_at=outcome.position if isinstance(outcome, Failed) else None,
        continued_as=successor.record.id if successor else None,
        ended=new_id(after=live.id),
        closing="yes" if closing else None,
    )
    end, wakeups = store.runs.end(run, by_worker=by_worker), wake_dependants(store, run)
    run, along = replace(run, stopping=None), [*along, *(successor.writes if successor else ())]
    while True:
        try:
            if isinstance(outcome, Failed | Cancelled):
                _commit_with_event(bus, run, outcome.reason, journal, [end, *along, *wakeups])
            else:
                store.table.commit(end, *along, *wakeups)
        except RefusedError as refusal:
            if end not in refusal.failed:
                if refusal.failed.keys().isdisjoint(wakeups):
                    raise StoreError("The run's key changed hands as it continued.") from None
                wakeups = [write for write in wakeups if write not in refusal.failed]  # Those runs have ended.
                continue
            found = refusal.found(end, RunRecord)
            by_an_unanswered_try = found is not None and found.ended == run.ended
            if not by_an_unanswered_try:
                return found
        tell(RunEnded(run, reason))
        return run


def _commit_with_event(bus: Bus, run: RunRecord, reason: Failure, journal: Journal, writes: list[Write]) -> None:
    error = {"code": reason.code, "message": reason.message, "step": reason.step}
    payload: dict[str, Any] = {"run_id": run.id, "workflow": run.workflow, "parent_id": run.parent, "error": error}
    records = sorted(journal.records.values(), key=lambda record: record.position)
    if any(record.can_undo for record in records):
        payload["undo"] = {
            "failed": [each.name for each in records if is_undo(each.position) and each.status == "failed"][
                :_NAMES_TOLD
            ],
            "uncertain": [each.name for each in records if each.is_uncertain][:_NAMES_TOLD],
        }
    earlier_ends = sum(cause.startswith(RESERVED) for cause in chain_of_causes(bus.store, run.cause))
    draft = Draft(f"crux.run.{run.status}", payload, compact_json(payload), inert=earlier_ends >= _HANDLER_GENERATIONS)
    written_runs = {run.id, *filter(None, [run.parent, run.replaced_by])}
    bus.commit(draft, Origin(run.id, run.depth + 1), JointWrites(lambda _receipt: writes, written_runs))

"""Ending a run, with everything that must happen because it ended."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._errors import StoreError
from crux_cloud._events import Bus, Draft, JointWrites, Origin, chain_of_causes
from crux_cloud._observer import RunEnded, tell
from crux_cloud._store import MAX_WRITES, Closing, RefusedError, RunRecord, Store, Waiter, Write
from crux_cloud._types import Failure
from crux_cloud._util import RESERVED, VERIFY, new_id, well_formed
from crux_cloud._workflows.journal import (
    STATUS_OF,
    Cancelled,
    Completed,
    Continued,
    Ended,
    Failed,
    Journal,
    children_to_cancel,
    kept_children,
    undo_summary,
    undos_failed_by_bugs,
    write_failure,
)
from crux_cloud._workflows.keys import withdraw_arrival
from crux_cloud._workflows.starting import successor_of

from .cleanup import has_things_to_give_back, wake_dependants

_WAITERS_IN_THE_END = 25
_NAMES_TOLD = 100
# A handler of failures that fails, with its children, sets off more handlers than itself. The causal limit is far
# too long for what doubles at each link.
_HANDLER_GENERATIONS = 3

GiveBack = Callable[[RunRecord, Journal], None]


def end_run(bus: Bus, run: RunRecord, outcome: Ended, journal: Journal, give_back: GiveBack | None) -> RunRecord | None:
    """Returns the run as it then stands. That is still live if it has been told to stop meanwhile, or taken away.

    Only its worker can `give_back` its places in lines, since that takes the app's code.
    """
    waiters, closing, by_worker = journal.waiters(), None, give_back is not None
    has_many_waiters, must_give_back = len(waiters) > _WAITERS_IN_THE_END, has_things_to_give_back(run, journal)
    if has_many_waiters or must_give_back or run.parent:
        closing = Closing.BY_ITS_WORKER if by_worker else Closing.BY_ANY_WORKER
    along = [*([] if has_many_waiters else map(bus.store.channels.disarm, waiters)), *withdraw_arrival(bus.store, run)]
    found = _commit_end(bus, run, outcome, journal, along, closing=closing, by_worker=by_worker)
    if closing and found and not found.live and (by_worker or not must_give_back):
        if give_back:
            give_back(found, journal)
        close_run(bus.store, found, waiters if has_many_waiters else [])
    return found


def close_run(store: Store, run: RunRecord, waiters: list[Waiter]) -> None:
    """Do what is no part of a run's end. It stays due until then, so a worker does this again if need be."""
    if run.parent:  # In a transaction, children that end together would conflict on their parent's item.
        store.commit_if(store.runs.wake(run.parent, [run.parent_position]))
    for start in range(0, len(waiters), MAX_WRITES - 1):
        disarm = map(store.channels.disarm, waiters[start : start + MAX_WRITES - 1])
        if not store.commit_if(store.runs.still_ended(run), *disarm):
            return  # It has been retried, and the waiters are its own again.
    store.commit_if(store.runs.close(run))


def _commit_end(
    bus: Bus,
    live: RunRecord,
    outcome: Ended,
    journal: Journal,
    along: list[Write],
    *,
    closing: str | None,
    by_worker: bool,
) -> RunRecord | None:
    store = bus.store
    reason = None if isinstance(outcome, Completed | Continued) else outcome.reason
    if reason is None and live.parent and (journal.undoable() or kept_children(journal)):
        live = replace(live, had_undos=True)
    successor = successor_of(store, live, outcome) if isinstance(outcome, Continued) else None
    run = replace(
        live,
        status=STATUS_OF[type(outcome)],
        output=store.values.keep(outcome.output, live.id) if isinstance(outcome, Completed) else None,
        error=write_failure(reason) if reason else None,
        failed_at=outcome.position if isinstance(outcome, Failed) else None,
        continued_as=successor.record.id if successor else None,
        ended=new_id(after=live.id),
        closing=closing,
    )
    is_left = reason is not None and _is_left_by_a_bug(live, reason, journal)
    run = replace(run, left_at=run.ended if is_left else None, last_stop=live.stopping if is_left else None)
    end, wakeups = store.runs.end(run, by_worker=by_worker), wake_dependants(store, run)
    run, along = replace(run, stopping=None), [*along, *(successor.writes if successor else ())]
    while True:
        try:
            if isinstance(outcome, Failed | Cancelled) and not run.workflow.startswith(VERIFY):
                _commit_with_event(bus, run, outcome.reason, journal, [end, *along, *wakeups])
            else:
                store.commit(end, *along, *wakeups)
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


def _is_left_by_a_bug(run: RunRecord, reason: Failure, journal: Journal) -> bool:
    was_not_stopped = reason.is_bug and (run.stopping or journal.undoable() or children_to_cancel(journal))
    return bool(was_not_stopped or undos_failed_by_bugs(journal))


def _commit_with_event(bus: Bus, run: RunRecord, reason: Failure, journal: Journal, writes: list[Write]) -> None:
    error = {"code": reason.code, "message": reason.message, "step": reason.step}
    payload: dict[str, Any] = {"run_id": run.id, "workflow": run.workflow, "parent_id": run.parent, "error": error}
    payload["undo"] = {kind: names[:_NAMES_TOLD] for kind, names in undo_summary(journal, run).items()}
    earlier_ends = sum(cause.startswith(RESERVED) for cause in chain_of_causes(bus.store, run.cause))
    text = well_formed(compact_json(payload))  # A user's error may have any text as its code.
    draft = Draft(f"crux.run.{run.status}", payload, text, inert=earlier_ends >= _HANDLER_GENERATIONS)
    written_runs = {run.id, *filter(None, [run.replaced_by])}
    origin = Origin(run.id, run.depth + 1, is_linked=run.is_linked)
    bus.commit(draft, origin, JointWrites(lambda _receipt: writes, written_runs))

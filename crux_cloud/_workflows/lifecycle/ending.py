"""Ending a run, with everything that must happen because it ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from crux_cloud._codec import compact_json
from crux_cloud._errors import StoreError
from crux_cloud._events import Bus, Draft, JointWrites, Origin, chain_of_causes
from crux_cloud._observer import RunEnded, tell
from crux_cloud._services import batches
from crux_cloud._store import MAX_WRITES, Closing, RefusedError, RunRecord, Store, Waiter, Write, copy_with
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
from crux_cloud._workflows.keys import ancestors, withdraw_arrival
from crux_cloud._workflows.starting import successor_of

from .cleanup import needs_cleanup
from .loose_runs import note_loose_run_below, wake_whoever_waits

_MAX_WAITERS_IN_THE_END = 25  # Any more are removed after the transaction that ends the run.
_MAX_UNDO_NAMES_IN_EVENT = 100
# A handler of failures that fails, with its children, sets off more handlers than itself. The causal limit is far
# too long for what doubles at each link.
_HANDLER_GENERATIONS = 3

CleanUp = Callable[[RunRecord, Journal], None]


def end_run(bus: Bus, run: RunRecord, outcome: Ended, journal: Journal, clean_up: CleanUp | None) -> RunRecord | None:
    """Store the run's outcome, close the run if this caller can, and return the run as it then stands.

    It is still live if it has been told to stop meanwhile, or another worker has taken it. Only the run's worker passes
    `clean_up`, since giving up places in wait queues takes the app's code.
    """
    store = bus.store
    by_worker = clean_up is not None
    must_clean_up = needs_cleanup(run, journal)
    waiters = journal.waiters()
    if len(waiters) > _MAX_WAITERS_IN_THE_END:
        writes = []
        waiters_left = waiters
    else:
        writes = [store.channels.disarm(waiter) for waiter in waiters]
        waiters_left = []
    writes += withdraw_arrival(store, run)

    if run.parent:
        _note_what_it_leaves_loose(store, run, outcome, journal)

    closing = None
    if waiters_left or must_clean_up or run.parent:
        closing = Closing.BY_ITS_WORKER if by_worker else Closing.BY_ANY_WORKER
    ended, successor_writes = _as_ended(store, run, outcome, journal, closing)
    found = _commit_end(bus, ended, outcome, journal, [*writes, *successor_writes], by_worker=by_worker)

    can_close = by_worker or not must_clean_up
    if closing and can_close and found and not found.live:
        if clean_up:
            clean_up(found, journal)
        close_run(store, found, waiters_left)
    return found


def close_run(store: Store, run: RunRecord, waiters: list[Waiter]) -> None:
    """Wake an ended run's parent, and remove its waiters. It stays due until then, so a worker can do this again."""
    if run.parent:
        wake_whoever_waits(store, run)
    for batch in batches(waiters, MAX_WRITES - 1):
        if not store.commit_if(store.runs.still_ended(run), *map(store.channels.disarm, batch)):
            return  # It has been retried, and the waiters are its own again.
    store.commit_if(store.runs.close(run))


def _reason_in(outcome: Ended) -> Failure | None:
    return None if isinstance(outcome, Completed | Continued) else outcome.reason


def _note_what_it_leaves_loose(store: Store, child: RunRecord, outcome: Ended, journal: Journal) -> None:
    """Its parent's step will show that there is more to cancel only if the child has failed by a bug."""
    reason = _reason_in(outcome)
    if reason is None and children_to_cancel(journal):
        note_loose_run_below(store, [child, *ancestors(store, child)])
    elif reason and not reason.is_bug and undos_failed_by_bugs(journal):
        note_loose_run_below(store, list(ancestors(store, child)))


def _as_ended(
    store: Store, live: RunRecord, outcome: Ended, journal: Journal, closing: str | None
) -> tuple[RunRecord, Sequence[Write]]:
    """Return the run's record with this outcome, and the writes that create its successor, if it has one."""
    reason = _reason_in(outcome)
    if (reason is None or live.map_terms) and live.parent and (journal.undoable() or kept_children(journal)):
        live = copy_with(live, had_undos=True)
    successor = successor_of(store, live, outcome) if isinstance(outcome, Continued) else None
    output = store.values.keep(outcome.output, live.id) if isinstance(outcome, Completed) else None
    ended_at = new_id(after=live.id)
    is_left_by_a_bug = reason is not None and _is_left_by_a_bug(live, reason, journal)
    ended = copy_with(
        live,
        status=STATUS_OF[type(outcome)],
        output=output,
        error=write_failure(reason) if reason else None,
        failed_at=outcome.position if isinstance(outcome, Failed) else None,
        continued_as=successor.record.id if successor else None,
        ended=ended_at,
        closing=closing,
        left_at=ended_at if is_left_by_a_bug else None,
        last_stop=live.stopping if is_left_by_a_bug else None,
    )
    return ended, successor.writes if successor else ()


def _is_left_by_a_bug(run: RunRecord, reason: Failure, journal: Journal) -> bool:
    """Return whether a bug ends the run with undos or children that a cancel would see to."""
    was_not_stopped = reason.is_bug and (run.stopping or journal.to_undo() or children_to_cancel(journal))
    return bool(was_not_stopped or undos_failed_by_bugs(journal))


def _commit_end(
    bus: Bus, ended: RunRecord, outcome: Ended, journal: Journal, other_writes: list[Write], *, by_worker: bool
) -> RunRecord | None:
    """Commit the run's end in one transaction with `other_writes`. Return the run as it then stands."""
    store = bus.store
    end = store.runs.end(ended, by_worker=by_worker)
    wake_next_holder = [store.runs.wake(ended.replaced_by, [""])] if ended.replaced_by else []
    run = copy_with(ended, stopping=None)
    # The run that took a map speaks for its root and pages, here and in logs and metrics.
    is_announced = not (run.workflow.startswith(VERIFY) or run.map_terms)
    while True:
        writes = [end, *other_writes, *wake_next_holder]
        try:
            if isinstance(outcome, Failed | Cancelled) and is_announced:
                _commit_with_event(bus, run, outcome.reason, journal, writes)
            else:
                store.commit(*writes)
        except RefusedError as refusal:
            if end in refusal.failed:
                found = refusal.found(end, RunRecord)
                was_ended_by_an_unanswered_try = found is not None and found.ended == run.ended
                if not was_ended_by_an_unanswered_try:
                    return found
            elif any(write in refusal.failed for write in wake_next_holder):
                wake_next_holder = []  # The run that waited for the key has ended.
                continue
            else:
                raise StoreError("The run's key changed hands as it continued.") from None
        if not run.map_terms:
            tell(RunEnded(run, _reason_in(outcome)))
        return run


def _commit_with_event(bus: Bus, run: RunRecord, reason: Failure, journal: Journal, writes: list[Write]) -> None:
    """Commit the writes together with the run's `crux.run.failed` or `crux.run.cancelled` event."""
    payload = {
        "run_id": run.id,
        "workflow": run.workflow,
        "parent_id": run.parent_shown,
        "error": {"code": reason.code, "message": reason.message, "step": reason.step},
        "undo": {kind: names[:_MAX_UNDO_NAMES_IN_EVENT] for kind, names in undo_summary(journal, run).items()},
    }
    earlier_ends = sum(cause.startswith(RESERVED) for cause in chain_of_causes(bus.store, run.cause))
    text = well_formed(compact_json(payload))  # A user's error may have any text as its code.
    draft = Draft(f"crux.run.{run.status}", payload, text, inert=earlier_ends >= _HANDLER_GENERATIONS)
    written_runs = {run.id, run.replaced_by} if run.replaced_by else {run.id}
    origin = Origin(run.id, run.depth + 1, is_linked=run.is_linked, confinement=run.confinement)
    bus.commit(draft, origin, JointWrites(lambda _receipt: writes, written_runs))

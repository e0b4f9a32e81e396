"""What a run that has ended gives back: its key, its slots, its bundle and its worklist."""

from __future__ import annotations

from crux_cloud._limits import Limits, QueueState, leave, leave_queues_of_steps
from crux_cloud._store import RunRecord, Store, Write
from crux_cloud._workflows.admission import has_started, let_next_run_collect
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import MAIN, Journal
from crux_cloud._workflows.keys import hand_over


def has_things_to_give_back(run: RunRecord, journal: Journal) -> bool:
    is_queued = QueueState.places_in(run.queue_state) or journal.in_wait_queues()
    return bool(_may_have_awaited(run, journal) or run.bundle or run.has_worklist or is_queued)


def _may_have_awaited(run: RunRecord, journal: Journal) -> bool:
    """A descendant can note its channels after the run was read."""
    return bool(run.awaited or (run.key_lock and any(record.lends_key for record in journal.under(MAIN))))


def give_back(store: Store, limits: Limits, definition: Definition | None, run: RunRecord, journal: Journal) -> None:
    """What a run that has ended still has: its key, slots and places, bundle and worklist. Safe to repeat."""
    if definition and not run.continued_as and _may_have_awaited(run, journal):
        hand_over(store, definition, run)
    leave_queues_of_steps(store, limits, journal.in_wait_queues())
    may_be_waiting = not has_started(run, journal.has_steps_of_the_body) and run.status != "completed"
    for place in () if run.continued_as else reversed(QueueState.places_in(run.queue_state)):
        leave(store, limits, place, place.ticket(run.id), may_be_waiting=may_be_waiting)
    if run.bundle:
        let_next_run_collect(store, definition, run)
    if run.has_worklist:
        store.worklists.remove(run.id)


def wake_dependants(store: Store, run: RunRecord) -> list[Write]:
    """The writes that wake whatever waits for the run's key."""
    return [store.runs.wake(run.replaced_by, [""])] if run.replaced_by else []

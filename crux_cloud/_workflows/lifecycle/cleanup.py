"""Cleaning up after a run that has ended: its key, its places in wait queues, its bundle and its worklist."""

from __future__ import annotations

from crux_cloud._limits import Limits, QueueState, leave, leave_queues_of_steps
from crux_cloud._store import RunRecord, Store
from crux_cloud._workflows.admission import has_started, let_next_run_collect
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import MAIN, Journal
from crux_cloud._workflows.keys import hand_over


def needs_cleanup(run: RunRecord, journal: Journal) -> bool:
    is_in_wait_queues = QueueState.places_in(run.queue_state) or journal.in_wait_queues()
    return bool(_may_have_awaited(run, journal) or run.bundle or run.has_worklist or is_in_wait_queues)


def clean_up(store: Store, limits: Limits, definition: Definition | None, run: RunRecord, journal: Journal) -> None:
    """Give up all that an ended run still has. It is safe to repeat."""
    has_successor = bool(run.continued_as)  # The successor has the run's key and slots.
    if definition and not has_successor and _may_have_awaited(run, journal):
        hand_over(store, definition, run)
    leave_queues_of_steps(store, limits, journal.in_wait_queues())
    if not has_successor:
        may_be_waiting = not has_started(run, journal.has_steps_of_the_body) and run.status != "completed"
        for place in reversed(QueueState.places_in(run.queue_state)):
            leave(store, limits, place, place.ticket(run.id), may_be_waiting=may_be_waiting)
    if run.bundle:
        let_next_run_collect(store, definition, run)
    if run.has_worklist:
        store.worklists.remove(run.id)


def _may_have_awaited(run: RunRecord, journal: Journal) -> bool:
    """Return whether the run or a descendant may have waited for events that trigger the run's workflow."""
    if run.awaited:
        return True
    # A descendant can note its channels after the run was read.
    return bool(run.key_lock) and any(record.lends_key for record in journal.under(MAIN))

"""Cancelling a run and its descendants, from any process."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from crux_cloud._events import Bus
from crux_cloud._store import RunRecord, Store
from crux_cloud._types import Failure
from crux_cloud._util import in_parallel, now_millis

from .ending import GiveBack, close_run, end_run
from .failures import read_failure
from .journal import Journal
from .outcomes import Cancelled, read_stop, write_stop


class Cancellation(NamedTuple):
    runs: int
    """How many were told to stop, descendants included."""
    has_ended: bool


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
    journal = Journal.read(store, before.id)
    count, live_children = cancel_children(bus, journal)
    can_end = not (before.leased(now_millis()) or live_children or journal.undoable())
    if can_end:
        end_run(bus, replace(before, stopping=stopping), Cancelled(reason), journal, give_back=None)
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
    journal = Journal.read(bus.store, child.id)
    return Cancellation(1 + cancel_children(bus, journal)[0], has_ended=not child.live)


def reason_of(run: RunRecord) -> Failure | None:
    """Why it has ended without an output, or has been cancelled and is yet to end."""
    if run.stopping and isinstance(stop := read_stop(run.stopping), Cancelled):
        return stop.reason
    return read_failure(run.error) if run.error else None


def finish_closing(bus: Bus, run: RunRecord, give_back: GiveBack) -> None:
    """For a run that has ended, and that is still due because its closing may have been cut short."""
    journal = Journal.read(bus.store, run.id)
    if run.status == "cancelled":  # Release 0.1 ended a run before its children.
        cancel_children(bus, journal)
    give_back(run, journal)
    close_run(bus.store, run, journal.waiters())

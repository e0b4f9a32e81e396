"""One worker's hold on one run, from the claim until it lets go."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime

from crux_cloud.events._origin import Origin
from crux_cloud.store import MAX_WRITES, RefusedError, RunRecord, StepRecord, Store, Write, slot_of
from crux_cloud.values import _clock

from ._control import LeaseLost, Suspend, Unwind
from ._journal import Journal


@dataclass
class Arming:
    """A wait's record and its waiters, to be stored together."""

    record: StepRecord
    save: Write
    waiters: list[Write]


@dataclass
class Pass:
    """What one replay of the body is left waiting for."""

    timers: list[int] = field(default_factory=list)
    watched: list[str] = field(default_factory=list)
    arming: list[Arming] = field(default_factory=list)
    unfinished: bool = False
    """Some branch stopped short, with work that it could have done."""
    halted: Unwind | None = None
    restarted: bool = False
    moving: dict[str, set[int]] = field(default_factory=dict)
    """For each `step.all`, by its position, the branches that were found to have work before the restart."""


class Turn:
    def __init__(self, store: Store, run: RunRecord, journal: Journal, time_left: Callable[[], int]) -> None:
        self.store = store
        self.run = run
        self.journal = journal
        self.current = Pass()
        self.touched: set[str] = set()
        """Steps that were woken, and that no pass has dealt with yet."""
        self.interrupting: set[int] = set()
        """The slots whose wake-up can't wait until the body suspends."""
        self.started_at = _clock.to_datetime(run.created_at)
        self.moments: dict[datetime, str] = {}
        """Each time that `step.now` has given, with that moment's place among ids."""
        self.origin = Origin(run.id, run.depth + 1)
        self._time_left = time_left
        self._reserve = time_left() // 2
        self._has_worked = False

    def take(self, before: RunRecord, lease: str) -> None:
        """Catch up with a claim that has succeeded. `before` is the run as that claim found it."""
        journal = self.journal
        # A claim empties `touched`. If the last one's worker died, or its answer was lost, anything may be.
        knows_wakeups = before.parked_by is not None or before.lease == self.run.lease != lease
        if knows_wakeups and (before.parked_by or before.lease) == journal.parked_by:
            woken = journal.in_slots(before.touched) & journal.open
            journal.add_all(self.store.steps.get_many(self.run.id, sorted(woken)))
        elif not before.is_fresh:
            journal.read_tail(self.store)
        self.touched |= journal.in_slots(before.touched) | (set() if knows_wakeups else journal.open)
        self.run = replace(before, lease=lease, status="running")
        journal.parked_by = lease

    def renew(self) -> None:
        lease = _clock.token()[:16]
        until = _clock.now() + self._time_left()
        claimed, before = self.store.runs.claim(self.run.id, lease, until, renewing=self.run.lease)
        if not claimed or before is None:
            raise LeaseLost
        self.take(before, lease)

    def short_of_time(self) -> bool:
        """Half the invocation is kept for the last step to finish in. Every turn gets something done."""
        return self._has_worked and self._time_left() < self._reserve

    def begin(self, *, acts: bool) -> None:
        """Raise unless a step may start. `acts` is for one with effects outside the journal."""
        if self.current.halted:
            raise self.current.halted
        if self.short_of_time() or (acts and self._is_interrupted()):
            self.current.unfinished = True
            raise Suspend
        self._has_worked = True

    def _is_interrupted(self) -> bool:
        run = self.store.runs.get(self.run.id)
        if run is None or run.lease != self.run.lease:
            raise LeaseLost
        return not self.interrupting.isdisjoint(run.touched)

    def interrupt_on(self, position: str) -> None:
        self.interrupting.add(slot_of(position))

    def park(self) -> bool:
        """Arm this pass's waits and let go of the run. Returns False if the body must be replayed first."""
        runs, current = self.store.runs, self.current
        wake_at = min(current.timers, default=None)
        busy = current.unfinished or (wake_at is not None and wake_at <= _clock.now())
        suspend = runs.suspend(self.run, wake_at, min(current.watched, default=None))
        if self.arm(None if busy else suspend):
            return True
        if self.short_of_time():
            if not self.store.table.commit_if(runs.requeue(self.run, self.touched)):
                raise LeaseLost
            return True
        self.renew()
        return False

    def arm(self, suspend: Write | None = None) -> bool:
        """Store the waits in as few transactions as they fit. The last one suspends the run, if all is well."""
        pending, self.current.arming = sorted(self.current.arming, key=lambda a: a.record.position), []
        while pending or suspend:
            batch = _first_transaction(pending)
            guard = suspend if suspend and len(batch) == len(pending) else self.store.runs.holds(self.run)
            try:
                self.store.table.commit(guard, *(write for a in batch for write in (a.save, *a.waiters)))
            except RefusedError as refusal:
                found = refusal.found(guard, RunRecord)
                if guard in refusal.failed and (found is None or found.lease != self.run.lease):
                    raise LeaseLost from None
                self.journal.add_all(filter(None, (refusal.found(a.save, StepRecord) for a in batch)))
                overtaken = {a.record.position for a in batch if a.save in refusal.failed}
                self.touched |= overtaken
                pending = [arming for arming in pending if arming.record.position not in overtaken]
                suspend = None
                continue
            self.journal.add_all(arming.record for arming in batch)
            if guard is suspend:
                return True
            del pending[: len(batch)]
        return False


def _first_transaction(pending: list[Arming]) -> list[Arming]:
    room = MAX_WRITES - 1
    for count, arming in enumerate(pending):
        room -= 1 + len(arming.waiters)
        if room < 0:
            return pending[:count]
    return pending[:]

"""One worker's hold on one run, from the claim until it lets go."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from crux_cloud._events import Origin
from crux_cloud._store import MAX_WRITES, RefusedError, RunRecord, StepRecord, Store, Write, slot_of
from crux_cloud._util import SECOND, new_token, now_millis

from .journal import Journal, save_step
from .outcomes import Cancelled, Failed, Suspended, write_stop
from .standings import Race
from .unwinding import LeaseLost

WORKER_DIED = "Its worker stopped without a word: a timeout, a crash or too little memory."
_TIME_TO_RECORD = 5 * SECOND


class _Arming(NamedTuple):
    """A wait's record and its waiters, to be stored together."""

    record: StepRecord
    save: Write
    waiters: list[Write]


class Lease:
    """It alone keeps track of wake-ups: the run item's `touched`, and those that no replay has handled yet."""

    def __init__(self, store: Store, run: RunRecord, journal: Journal, time_left: Callable[[], int]) -> None:
        self.store = store
        self.run = run
        self.journal = journal
        self.origin = Origin(run.id, run.depth + 1)
        self._woken: set[str] = set()
        self._urgent_slots: set[int] = set()
        self._arming: dict[str, _Arming] = {}
        self._time_left = time_left
        self._reserve = time_left() // 2
        self._has_worked = False
        self._needs_new_invocation = False
        self.races: dict[str, Race] = {}
        """What one replay has found out about each undecided race, for the next."""

    def refresh(self, before: RunRecord, token: str, *, renewing: str | None = None) -> None:
        """After a claim under `token` has succeeded. `before` is the run as that claim found it."""
        journal = self.journal
        previous = _token_that_touched_follows(before, renewing)
        if previous and previous == journal.complete_as_of:  # Only the steps that were woken can have changed.
            changed = journal.in_slots(before.touched) & journal.open
            journal.add_all(self.store.steps.get_many(self.run.id, sorted(changed)))
        elif not before.is_fresh:  # A fresh run has no steps to read.
            journal.read_tail(self.store)
        self._woken |= journal.in_slots(before.touched)
        if previous is None:  # Any open step may have been woken.
            self._woken |= journal.open
        self.run = replace(before, lease=token, status="running")
        journal.complete_as_of = token

    def is_woken(self, position: str) -> bool:
        return position in self._woken

    def woken_within(self, group: str) -> list[str]:
        return [position for position in self._woken.copy() if position.startswith(f"{group}.")]

    def mark_woken(self, position: str) -> None:
        """Have a replay, here or in the next worker, attend to this step."""
        self._woken.add(position)

    def handled(self, position: str) -> None:
        self._woken.discard(position)

    def interrupt_on(self, position: str) -> None:
        """A wake-up of this step can't wait until the body suspends."""
        self._urgent_slots.add(slot_of(position))

    def is_short_of_time(self) -> bool:
        """Half the invocation is kept for the last step to finish in. Every lease gets something done."""
        return self._needs_new_invocation or (self._has_worked and self._time_left() < self._reserve)

    def time_for_an_attempt(self) -> int:
        """What is left, less the time to record that the attempt didn't finish."""
        return max(self._time_left() - min(_TIME_TO_RECORD, self._reserve // 5), 1)

    def may_begin(self, *, has_effects: bool, may_take: int = 0) -> bool:
        """Whether more work may start. Before any effect outside the journal, the run is read again."""
        if may_take and self._has_worked and self.time_for_an_attempt() < may_take:
            self._needs_new_invocation = True
        if self.is_short_of_time():
            return False
        if has_effects:
            run = self.store.runs.get(self.run.id)
            if run is None or run.lease != self.run.lease:
                raise LeaseLost
            is_told_to_stop = run.stopping is not None or run.is_past_deadline(now_millis())
            is_interrupted = is_told_to_stop or not self._urgent_slots.isdisjoint(run.touched)
            if is_interrupted and not self.run.stopping:  # Once it is stopping, its only steps are undos.
                return False
        self._has_worked = True
        return True

    @property
    def step_count(self) -> int:
        return len(self.journal.records) + len(self._arming)

    def arm_later(self, record: StepRecord, waiters: list[Write]) -> None:
        self._arming[record.position] = _Arming(record, save_step(self.store, record), waiters)

    def forget(self, prefix: str) -> None:
        """The steps whose positions begin so are no longer wanted."""
        for position in [each for each in self._arming.copy() if each.startswith(prefix)]:
            del self._arming[position]

    def begin_to_stop(self, outcome: Failed | Cancelled) -> None:
        try:
            stored = self.store.runs.stop_held(self.run, write_stop(outcome))
        except RefusedError:
            raise LeaseLost from None
        self.run = replace(self.run, stopping=stored.stopping, replaced_by=stored.replaced_by)

    def let_go(self, suspended: Suspended) -> bool:
        """Arm the waits and release the run. Returns False if the lease was renewed, for another replay."""
        runs, wake_at = self.store.runs, suspended.wake_at
        timer_is_due = wake_at is not None and wake_at <= now_millis()
        can_suspend = not (suspended.has_work_left or timer_is_due)
        if self.arm(runs.suspend(self.run, wake_at, suspended.open_from) if can_suspend else None):
            return True
        if self.is_short_of_time():
            if not self.store.table.commit_if(runs.requeue(self.run, self._woken)):
                raise LeaseLost
            return True
        self._renew()
        return False

    def arm(self, suspend: Write | None = None) -> bool:
        """Store the waits in as few transactions as they fit. Returns whether the last one suspended the run too."""
        pending, self._arming = sorted(self._arming.values(), key=lambda each: each.record.position), {}
        while pending or suspend:
            batch = _first_transaction(pending)
            is_last = len(batch) == len(pending)
            guard = suspend if suspend and is_last else self.store.runs.holds(self.run)
            try:
                self.store.table.commit(guard, *(write for each in batch for write in (each.save, *each.waiters)))
            except RefusedError as refusal:
                overtaken = self._after_refusal(refusal, guard, batch)
                pending = [each for each in pending if each.record.position not in overtaken]
                suspend = None  # Something has woken the run.
                continue
            self.journal.add_all(each.record for each in batch)
            if guard is suspend:
                return True
            del pending[: len(batch)]
        return False

    def _after_refusal(self, refusal: RefusedError, guard: Write, batch: list[_Arming]) -> set[str]:
        """The positions of the waits that another writer has changed."""
        if guard in refusal.failed:
            run = refusal.found(guard, RunRecord)
            if run is None or run.lease != self.run.lease:
                raise LeaseLost from None
        self.journal.add_all(filter(None, (refusal.found(each.save, StepRecord) for each in batch)))
        overtaken = {each.record.position for each in batch if each.save in refusal.failed}
        self._woken |= overtaken
        return overtaken

    def _renew(self) -> None:
        token, until = new_lease_token(), now_millis() + self._time_left()
        claimed, before = self.store.runs.claim(self.run.id, token, until, renewing=self.run.lease)
        if not claimed or before is None:
            raise LeaseLost
        self.refresh(before, token, renewing=self.run.lease)


def new_lease_token() -> str:
    return new_token()[:16]


def _token_that_touched_follows(before: RunRecord, renewing: str | None) -> str | None:
    """A claim empties `touched`, so that tells every wake-up since an earlier claim only in two cases."""
    if before.released_by:  # The last worker let go in good order.
        return before.released_by
    if renewing and before.lease == renewing:  # This worker has held the run all along.
        return renewing
    return None  # The last worker died or stalled, or the answer to this very claim was lost.


def _first_transaction(pending: list[_Arming]) -> list[_Arming]:
    room = MAX_WRITES - 1
    for count, arming in enumerate(pending):
        room -= 1 + len(arming.waiters)
        if room < 0:
            return pending[:count]
    return pending[:]

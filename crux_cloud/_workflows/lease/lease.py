"""One worker's hold on one run, from the claim until it lets go."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from crux_cloud._events import Origin
from crux_cloud._limits import Limits, Place, leave_queues_of_steps
from crux_cloud._store import EVERY_STEP, RefusedError, RunRecord, StepRecord, Store, Write, position_hash
from crux_cloud._util import SECOND, new_token, now_millis
from crux_cloud._workflows.journal import Cancelled, Failed, Journal, Suspended, save_step, write_stop
from crux_cloud._workflows.unwinding import LeaseLost

from .deferred import DeferredSave, DeferredSaves
from .overrun import Overrun

WORKER_DIED = "Its worker stopped without a word: a timeout, a crash or too little memory."
_FRESH_FOR = 100
_TIME_TO_RECORD = 5 * SECOND
_DEATHS_BEFORE_GOING_ALONE = 2
_WAITS_A_BATCH = 48


class Lease:
    """It alone keeps track of wake-ups: the run item's `touched`, and those that no replay has handled yet."""

    def __init__(
        self,
        store: Store,
        run: RunRecord,
        journal: Journal,
        time_left: Callable[[], int],
        limits: Limits | None = None,
        end_process: Callable[[], None] = lambda: None,
        build: str = "",
    ) -> None:
        self.store = store
        self.build = build
        """Names the code that this worker runs."""
        self.limits = limits or Limits()
        self.places_above: list[Place] | None = None
        """Those that the run's ancestors have in lines, once they have been read."""
        self.run = run
        self.journal = journal
        self.time_left = time_left
        self._end_process = end_process
        self.overrun = Overrun(self._give_up_on)
        self._woken: set[str] = set()
        self._taken: frozenset[int] = frozenset()
        """The tags that the run's item notes for the case that this worker dies."""
        self._urgent: dict[int, str] = {}
        self._deferred = DeferredSaves()
        self._just_read: tuple[int, RunRecord | None] | None = None
        self._unnoted: dict[str, Any] = {}
        self._was_overtaken = False
        self.reserve = time_left() // 2
        """The milliseconds of the invocation that are kept for the last step to finish in."""
        self._has_worked = False
        self._has_acted = self._has_acted_in_this_replay = False
        self._needs_new_invocation = False

    def refresh(self, before: RunRecord, token: str) -> None:
        """After a claim under `token` has succeeded. `before` is the run as that claim found it."""
        journal = self.journal
        previous = before.released_by or before.lease
        self.run = replace(before, lease=token, status="running")
        self._taken = before.touched if previous else frozenset([EVERY_STEP])
        self._was_overtaken = self._has_acted_in_this_replay = False
        self._just_read = None
        if previous and previous == journal.complete_as_of:  # Only the steps that were woken can have changed.
            changed = journal.with_tags(self._taken) & journal.open
            journal.add_all(self.store.steps.get_many(self.run.id, sorted(changed)))
        elif not before.is_fresh:  # A fresh run has no steps to read.
            journal.read_tail(self.store)
        self._woken |= journal.with_tags(before.touched)
        if EVERY_STEP in self._taken:
            self._woken |= journal.open
        self._taken = _tags(self._woken)
        journal.complete_as_of = token

    @property
    def origin(self) -> Origin:
        """The origin of what a step's function emits or starts."""
        return Origin(self.run.id, self.run.depth + 1, is_linked=self.run.is_linked)

    @property
    def body_origin(self) -> Origin:
        return Origin(self.run.id, self.run.depth + 1, in_body=True, is_linked=self.run.is_linked)

    @property
    def unhandled(self) -> frozenset[int]:
        """The wake-ups that the next worker must attend to, if this one is cut short here."""
        return self._taken | _tags(self._woken)

    @property
    def follows_a_death(self) -> bool:
        return self.run.stall_reason == WORKER_DIED

    @property
    def goes_alone(self) -> bool:
        """Workers keep dying on this run, so its branches take turns. That shows which step is to blame."""
        return self.run.deaths >= _DEATHS_BEFORE_GOING_ALONE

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
        self._urgent[position_hash(position)] = position

    def _interrupts(self, tag: int) -> bool:
        if tag not in self._urgent:
            return False
        # Every event of its name wakes a wait with a predicate, so a step goes first between two of its scans.
        record = self.journal.records.get(self._urgent[tag])
        return self._has_acted_in_this_replay or not (record and record.has_predicate)

    def note_action(self) -> None:
        self._has_acted = self._has_acted_in_this_replay = True

    def hand_over(self) -> None:
        """Have the run go to the back of the queue before it does more."""
        self._needs_new_invocation = True

    def is_short_of_time(self) -> bool:
        """Half the invocation is kept for the last step to finish in. Every lease gets something done."""
        return self._needs_new_invocation or (self._has_worked and self.time_left() < self.reserve)

    def time_for_an_attempt(self) -> int:
        """What is left, less the time to record that the attempt didn't finish."""
        return max(self.time_left() - min(_TIME_TO_RECORD, self.reserve // 5), 1)

    def note(self, **fields: Any) -> None:
        """Change these fields of the run, here and in the table."""
        run = replace(self.run, **fields)
        if not self.store.commit_if(self.store.runs.note(run, *fields, queue_state_before=self.run.queue_state)):
            raise LeaseLost
        self.run = run

    def note_tags(self, tagged: RunRecord) -> None:
        if not self.store.commit_if(*self.store.runs.note_tags(self.run, tagged)):
            raise LeaseLost
        self.run = tagged

    def note_later(self, **fields: Any) -> None:
        """`note`, for what needs to be stored only if the run is suspended."""
        self._unnoted = fields

    def is_still_valid(self) -> bool:
        run = self.store.runs.get(self.run.id)
        return run is not None and run.lease == self.run.lease

    def is_paused(self) -> bool:
        """If that takes a request, it is the one by which the first step would have checked the run."""
        if (paused := self.store.pauses.recent()) is None:
            began = now_millis()
            paused, run = self.store.pauses.read_with_run(self.run.id)
            self._just_read = (began, run)
        return self.run.workflow in paused

    def may_begin(self, *, has_effects: bool, may_take: int = 0) -> bool:
        """Whether more work may start. Before any effect outside the journal, the run is read again."""
        if may_take and self._has_worked and self.time_for_an_attempt() < may_take:
            self._needs_new_invocation = True
        if self.is_short_of_time():
            return False
        just_read, self._just_read = self._just_read, None
        if has_effects:
            is_fresh = just_read and now_millis() <= just_read[0] + _FRESH_FOR
            run = just_read[1] if just_read and is_fresh else self.store.runs.get(self.run.id)
            if run is None or run.lease != self.run.lease:
                raise LeaseLost
            is_told_to_stop = run.stopping is not None or run.is_past_deadline(now_millis())
            is_interrupted = is_told_to_stop or any(map(self._interrupts, run.touched))
            if is_interrupted and not self.run.stopping:  # Once it is stopping, its only steps are undos.
                return False
        self._has_worked = True
        return True

    @property
    def step_count(self) -> int:
        return len(self.journal.records) + len(self._deferred)

    def defer(self, record: StepRecord, along: Sequence[Write]) -> None:
        """Store the record of a step that is about to pause, in a transaction that it shares with others.

        A child is started without delay. Waits are armed once there are many, or else as the run is suspended. Where
        a worker has died before, they don't wait either.
        """
        self._deferred.add(DeferredSave(record, save_step(self.store, record), along))
        enough = 1 if self.run.deaths else _WAITS_A_BATCH
        while self._deferred.has_a_start() or len(self._deferred) >= enough:
            with self._deferred.next_batch() as batch:
                if not batch:  # Another branch is storing one, and will come back for this record.
                    return
                self._store(batch)

    def forget(self, prefix: str) -> None:
        """The steps whose positions begin so are no longer wanted. Any that were stored are in the journal."""
        self._deferred.forget(prefix)

    def begin_to_stop(self, outcome: Failed | Cancelled) -> None:
        try:
            stored = self.store.runs.stop_under_lease(self.run, write_stop(outcome))
        except RefusedError:
            raise LeaseLost from None
        self.run = replace(self.run, stopping=stored.stopping, replaced_by=stored.replaced_by)

    def release(self, suspended: Suspended) -> bool:
        """Arm the waits and release the run. Returns False if the lease was renewed, for another replay."""
        if self._unnoted:
            self.note(**self._unnoted)
            self._unnoted = {}
        timer_is_due = suspended.wake_at is not None and suspended.wake_at <= now_millis()
        if self.arm(None if suspended.has_work_left or timer_is_due else suspended):
            return True
        if self.is_short_of_time():
            if not self._requeue(_tags(self._woken)):
                raise LeaseLost
            return True
        self._renew()
        return False

    def arm(self, suspended: Suspended | None = None) -> bool:
        """Store all that is deferred. Returns whether the last transaction suspended the run too."""
        while self._deferred or (suspended and not self._was_overtaken):
            with self._deferred.next_batch() as batch:
                is_last = len(batch) == len(self._deferred)
                if suspended and is_last and not self._was_overtaken:
                    if self._commit(self.store.runs.suspend(self.run, suspended.wake_at, suspended.open_from), batch):
                        return True
                else:
                    self._store(batch)
        return False

    def _store(self, batch: list[DeferredSave]) -> None:
        runs, left = self.store.runs, self._taken - _tags(each.record.position for each in batch) | _tags(self._woken)
        if self._commit(
            runs.check_lease(self.run) if left == self._taken else runs.note_unhandled(self.run, left), batch
        ):
            self._taken = left
            if any(each.record.child for each in batch):
                self.note_action()

    def _commit(self, guard: Write, batch: list[DeferredSave]) -> bool:
        """`guard` holds only under this lease, so that a run which has been ended gets no new child or waiter."""
        try:
            self.store.commit(guard, *(write for each in batch for write in each.writes))
        except RefusedError as refusal:
            self._after_refusal(refusal, guard, batch)
            return False
        self.journal.add_all(each.record for each in batch)
        self._deferred.remove(batch)
        return True

    def _after_refusal(self, refusal: RefusedError, guard: Write, batch: list[DeferredSave]) -> None:
        """Something has woken the run, or another writer has changed one of these steps."""
        if guard in refusal.failed:
            run = refusal.found(guard, RunRecord)
            if run is None or run.lease != self.run.lease:
                raise LeaseLost from None
        overtaken = [each for each in batch if not refusal.failed.keys().isdisjoint(each.writes)]
        self.journal.add_all(filter(None, (refusal.found(each.save, StepRecord) for each in overtaken)))
        self._woken.update(each.record.position for each in overtaken)
        self._deferred.remove(overtaken)
        self._was_overtaken = True

    def _renew(self) -> None:
        token, until = new_lease_token(), now_millis() + self.time_left()
        renewed, before = self.store.runs.renew(self.run, token, until, _tags(self._woken))
        if not renewed or before is None:
            raise LeaseLost
        self.refresh(before, token)

    def _give_up_on(self, timed_out: list[StepRecord]) -> None:
        stored = (self.journal.records.get(record.position) for record in timed_out)
        leave_queues_of_steps(self.store, self.limits, filter(None, stored))
        for record in timed_out:
            self.store.commit_if(save_step(self.store, record))
        self.arm()  # A sibling's wait keeps its deadline.
        self._requeue(self.unhandled)
        self._end_process()  # Or the attempt would go on beside its retry, or after the run's undos.

    def _requeue(self, unhandled: frozenset[int]) -> bool:
        has_suspects = any(self.journal.records[position].begun for position in self.journal.open.copy())
        is_past_its_deaths = self._has_acted and not has_suspects
        run = replace(self.run, deaths=0) if is_past_its_deaths else self.run
        return self.store.commit_if(self.store.runs.requeue(run, unhandled))


def new_lease_token() -> str:
    return new_token()[:16]


def _tags(positions: Iterable[str]) -> frozenset[int]:
    return frozenset(map(position_hash, list(positions)))  # Other threads may be adding to them.

"""One worker's exclusive right to one run: claiming it, checking that it lasts, and writing under it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from crux_cloud._events import Origin
from crux_cloud._limits import Limits, Place
from crux_cloud._store import EVERY_STEP, RunRecord, Store, copy_with
from crux_cloud._user_code import Middleware
from crux_cloud._util import new_token, now_millis
from crux_cloud._workflows.journal import Cancelled, Failed, Journal, write_stop
from crux_cloud._workflows.unwinding import LeaseLost

from .chunks import ChunkWriter
from .deferred import DeferredSaves
from .overrun import Overrun
from .time_budget import TimeBudget
from .wakeups import Wakeups

WORKER_DIED = "Its worker stopped without a word: a timeout, a crash or too little memory."
_READ_STAYS_FRESH = 100
_DEATHS_BEFORE_GOING_ALONE = 2


class Code(NamedTuple):
    """The code that a worker runs."""

    id: str = ""
    build: int = 0
    """This is 0 for code that is no published version."""
    retired: frozenset[str] = frozenset()
    """The workflows that it has and the deployed code lacks, if it is an earlier build."""
    middleware: Sequence[Middleware] = ()


class Lease:
    """What a worker knows of the run that it has claimed. It lasts through all the replays of one invocation."""

    def __init__(
        self,
        store: Store,
        run: RunRecord,
        journal: Journal,
        time_left: Callable[[], int] = lambda: 0,
        limits: Limits | None = None,
        end_process: Callable[[], None] = lambda: None,
        code: Code = Code(),  # noqa: B008 - it is frozen
    ) -> None:
        self.store = store
        self.run = run
        self.journal = journal
        self.code = code
        self.limits = limits or Limits()
        self.wakeups = Wakeups(journal)
        self.time = TimeBudget(time_left)
        self._until = now_millis() + time_left()
        self.deferred = DeferredSaves()
        self.chunks = ChunkWriter(store, journal, lambda: self.run)
        self.overrun = Overrun(end_process)
        self.places_above: list[Place] | None = None
        """The places that the run's ancestors have in wait queues, once they have been read."""
        self.has_acted = False
        """Whether an attempt has ended, or a child has started, under this lease."""
        self.was_overtaken = False
        """Whether another writer has woken the run or changed a step during this replay, so that another is due."""
        self.found_no_steps = False
        """Whether it is certain that no earlier worker, not even a frozen one, has a step to record."""
        self._has_acted_in_this_replay = False
        self._notes_for_later: dict[str, Any] = {}
        self._as_claimed = run
        self._claimed_at: int | None = None

    def refresh(self, before: RunRecord, token: str, claimed_at: int) -> None:
        """Catch up with the run after a claim under `token`. `before` is the run as that claim found it."""
        journal = self.journal
        previous_lease = before.released_by or before.lease
        builds = before.builds | {self.code.build} if self.code.build else before.builds
        self.run = copy_with(before, lease=token, status="running", builds=builds)
        self.wakeups.claimed = before.touched if previous_lease else frozenset([EVERY_STEP])
        self.was_overtaken = False
        self._has_acted_in_this_replay = False
        self.found_no_steps = before.has_no_steps
        self._as_claimed = copy_with(self.run, touched=frozenset())
        self._claimed_at = claimed_at
        if previous_lease and previous_lease == journal.complete_as_of:  # Only the woken steps can have changed.
            changed = journal.woken_by(before.touched) & journal.open
            journal.add_all(self.store.steps.get_many(self.run.journal_id, sorted(changed)))
        elif not self.found_no_steps:
            journal.read_tail(self.store)
        self.wakeups.locate(before.touched)
        journal.complete_as_of = token

    def renew(self) -> None:
        """Take a new token, and the wake-ups that have come meanwhile, for another replay."""
        token = new_lease_token()
        claimed_at = now_millis()
        until = claimed_at + self.time.left()
        is_renewed, before = self.store.runs.renew(self.run, token, until, self.wakeups.pending)
        if not is_renewed or before is None:
            raise LeaseLost
        self.refresh(before, token, claimed_at)

    @property
    def origin(self) -> Origin:
        """The origin of what a step's function emits or starts."""
        run, code = self.run, self.code
        return Origin(
            run.id,
            run.depth + 1,
            is_linked=run.is_linked,
            build=code.build,
            retired=code.retired,
            awaited_until=self._until,
            confinement=run.confinement,
        )

    @property
    def body_origin(self) -> Origin:
        """The origin of what the body itself emits or starts."""
        return self.origin._replace(in_body=True)

    @property
    def follows_a_death(self) -> bool:
        """Whether the last worker to have the run died."""
        return self.run.stall_reason == WORKER_DIED

    @property
    def runs_branches_one_by_one(self) -> bool:
        """Whether workers keep dying on this run. Running one branch at a time then shows which step is to blame."""
        return self.run.deaths >= _DEATHS_BEFORE_GOING_ALONE

    def note_action(self) -> None:
        self.has_acted = True
        self._has_acted_in_this_replay = True

    def is_still_valid(self) -> bool:
        """Read the run, and tell whether this worker still has it."""
        run = self.store.runs.get(self.run.id)
        return run is not None and run.lease == self.run.lease

    def check_time(self) -> None:
        """Raise `LeaseLost` if the worker has outlasted its invocation, and another has had the run since."""
        if self.time.left() <= 0 and not self.is_still_valid():
            raise LeaseLost

    def read_before_next_effect(self) -> None:
        """Have the run read again before the next effect, however recent the claim is."""
        self._claimed_at = None

    def may_begin(self, *, has_effects: bool, may_take: int = 0) -> bool:
        """Tell whether more work may start. Each effect outside the journal needs a fresh read of the run."""
        if not self.time.has_room_for(may_take):
            return False
        if has_effects:
            is_fresh = self._claimed_at is not None and now_millis() <= self._claimed_at + _READ_STAYS_FRESH
            self.read_before_next_effect()  # The claim has read the run, but that serves only the first effect.
            run = self._as_claimed if is_fresh else self.store.runs.get(self.run.id)
            if run is None or run.lease != self.run.lease:
                raise LeaseLost
            if self._is_interrupted(run):
                return False
        self.time.note_work()
        return True

    def _is_interrupted(self, stored: RunRecord) -> bool:
        if self.run.stopping or self.run.pending_repair:  # Its only steps are then undos.
            return False
        if stored.repairs_text != self.run.repairs_text:
            return True
        is_told_to_stop = stored.stopping is not None or stored.is_past_deadline(now_millis())
        return is_told_to_stop or self.wakeups.interrupt(stored.touched, has_acted=self._has_acted_in_this_replay)

    def note(self, **fields: Any) -> None:
        """Change these fields of the run, here and in the table."""
        run = copy_with(self.run, **fields)
        if not self.store.commit_if(self.store.runs.note(run, *fields, queue_state_before=self.run.queue_state)):
            raise LeaseLost
        self.run = run

    def note_tags(self, tagged: RunRecord) -> None:
        if not self.store.commit_if(*self.store.runs.note_tags(self.run, tagged)):
            raise LeaseLost
        self.run = tagged

    def note_later(self, **fields: Any) -> None:
        """Keep changes to the run that need storing only if it is suspended."""
        self._notes_for_later = fields

    def store_later_notes(self) -> None:
        if self._notes_for_later:
            self.note(**self._notes_for_later)
            self._notes_for_later = {}

    def begin_to_stop(self, outcome: Failed | Cancelled) -> None:
        """Store the outcome as the run's `stopping`, unless a cancel or a repair has been quicker."""
        stored = self.store.runs.stop_under_lease(self.run, write_stop(outcome))
        if stored is None or stored.lease != self.run.lease:
            raise LeaseLost
        self.take_in_requests(stored)

    def take_in_requests(self, stored: RunRecord) -> None:
        """Take in what others have asked of the run since its claim: to stop, to hand on its key, or to be repaired."""
        self.run = copy_with(
            self.run,
            stopping=stored.stopping,
            replaced_by=stored.replaced_by,
            repairs_text=stored.repairs_text,
            has_loose_runs=stored.has_loose_runs,
        )


def new_lease_token() -> str:
    return new_token()[:16]

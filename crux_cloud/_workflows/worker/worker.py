"""The worker: it claims a run, takes it as far as it can go, and stalls it if it gets nowhere."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from crux_cloud._errors import SignalError, StoreError
from crux_cloud._observer import RunStalled, RunTakenAway, RunUnreadable, WorkerFaulted, Working, during, tell
from crux_cloud._store import LEASE_GRACE, RunRecord, connect, copy_with
from crux_cloud._util import SECOND, Cache, current_clock, now_millis
from crux_cloud._workflows.journal import Ended, Journal, Outcome, Suspended
from crux_cloud._workflows.lease import WORKER_DIED, Lease, new_lease_token, release
from crux_cloud._workflows.lifecycle import end_run, finish_closing
from crux_cloud._workflows.registry import Workflows
from crux_cloud._workflows.replay import Race, Replay
from crux_cloud._workflows.unwinding import EngineFault, LeaseLost

from .replaying import replay_run
from .stalls import BETWEEN_FAULTS, BETWEEN_STALLS, is_hopeless, outcome_of_hopeless, with_one_more_stall
from .stopping import must_stop_first, stop_run

_CLOCK_SKEW = 5 * SECOND
_BYTES_OF_JOURNALS = 48 * 1024 * 1024
_ABANDONED = "Its worker could not reach the table."


class RunMessage(NamedTuple):
    """A message of the run queue. It says only that a run may have work."""

    run: str
    timer: int = 0
    """The time that it was delayed until."""
    abandoned: str | None = None
    """A lease whose worker could not release it."""
    deliveries: int = 1


class Redelivery(NamedTuple):
    """The run needs another message after `delay` milliseconds."""

    delay: int
    abandoned: str | None = None


class Worker:
    def __init__(self, workflows: Workflows, end_process: Callable[[], None]) -> None:
        self._workflows = workflows
        self._bus = workflows.bus
        self._build = workflows.build  # A local deploy gives the app a new one, while workers from before go on.
        self._end_process = end_process
        self._journals: Cache[Journal] = Cache(_BYTES_OF_JOURNALS)

    def work(self, message: RunMessage, time_left: Callable[[], int]) -> Redelivery | None:
        """Act on a message, and say if the run needs another."""
        store = connect(self._bus.location)
        token = new_lease_token()
        try:
            store.calibrate()
            is_claimed, run = store.runs.claim(message.run, token, now_millis() + time_left(), message.timer)
        except StoreError as error:
            if error.code == "newer_format":  # The sweeper sends it again, once there is code that can read it.
                tell(RunUnreadable(message.run))
                return None
            # Only the first of a chain of messages makes another: Lambda cuts off a function that feeds itself.
            may_be_claimed = error.maybe_written and not message.abandoned
            return _after_fault(message, error, token if may_be_claimed else None)
        if run is None:
            return None
        journal = self._journal_of(run) if is_claimed else Journal(run.id)
        lease = Lease(store, run, journal, time_left, self._workflows.limits, self._end_process, self._build)
        try:
            return self._work_on(message, lease, token) if is_claimed else self._look_after(message, lease)
        except StoreError as error:
            return _after_fault(message, error, lease.run.lease if is_claimed else None)
        finally:
            lease.overrun.cancel_timer()

    def _work_on(self, message: RunMessage, lease: Lease, token: str) -> Redelivery | None:
        """Execute a run that this worker has claimed, and stall it on a fault."""
        timer_came_early = lease.run.wake_at == message.timer and 0 < message.timer - now_millis() <= _CLOCK_SKEW
        if timer_came_early:
            # This clock is behind the sender's. Suspending again would bring the same message straight back.
            current_clock().pause((message.timer - now_millis()) / 1000)
        try:
            lease.refresh(lease.run, token)
            with during(Working(lease.run)):
                self._execute(lease)
        except LeaseLost:
            tell(RunTakenAway(lease.run))
        except (EngineFault, StoreError, SignalError) as fault:
            error = fault.error if isinstance(fault, EngineFault) else fault
            if not self._stall(lease, str(error), lease.wakeups.unhandled, will_pass=error.transient):
                # A write that went unanswered has ended the run or renewed the lease. Or this worker was frozen,
                # and the run has since ended and lost its data.
                return Redelivery(SECOND)
            if not error.transient:
                raise error from None
        return None

    def _look_after(self, message: RunMessage, lease: Lease) -> Redelivery | None:
        """See to a run that couldn't be claimed, in case its worker is gone. `lease` stands for that worker's."""
        run, store = lease.run, lease.store
        now = now_millis()
        if run.closing:
            finish_closing(self._bus, run, self._workflows.clean_up)
        elif run.lease is None:
            pass  # The message is stale.
        elif run.lease == message.abandoned:
            store.commit_if(store.runs.stall(copy_with(run, stall_reason=_ABANDONED), now, run.unhandled))
        elif not run.leased(now):
            lease.journal.read_tail(store)
            lease.run = copy_with(run, deaths=run.deaths + 1)
            self._stall(lease, WORKER_DIED, run.unhandled)
        elif message.deliveries > 1 or message.abandoned:  # Its worker may be gone, and this may be its last message.
            lease_runs_out = (run.lease_until or now) + LEASE_GRACE
            return Redelivery(lease_runs_out + SECOND - now)
        return None

    def _journal_of(self, run: RunRecord) -> Journal:
        """Return what this worker still knows of the run's journal, unless a retry has reopened steps since."""
        journal = self._journals.pop(run.id)
        return journal if journal and journal.retries == run.retries else Journal(run.id, run.retries)

    def _execute(self, lease: Lease) -> None:
        """Replay the run until it is released, has ended or is stalled."""
        races: dict[str, Race] = {}
        while True:
            outcome = self._next_outcome(lease, races)
            if outcome is None:
                reason = f"The deployed code has no workflow named {lease.run.workflow!r}."
                self._stall(lease, reason, lease.wakeups.unhandled)
                return
            if isinstance(outcome, Suspended):
                if release(lease, outcome):
                    self._journals.put(lease.run.id, lease.journal, lease.journal.memory)
                    return
            elif not lease.run.stopping and must_stop_first(outcome, lease.journal):
                lease.begin_to_stop(outcome)
            elif self._end(lease, outcome):
                return

    def _next_outcome(self, lease: Lease, races: dict[str, Race]) -> Outcome | None:
        """Replay the run, or go on stopping it. Returns None if that takes a workflow which the code lacks."""
        definition = self._workflows.definitions.get(lease.run.workflow)
        if lease.run.stopping:
            return stop_run(self._bus, lease, definition, lease.run.stopping)
        return replay_run(self._bus, Replay(lease, races=races), definition) if definition else None

    def _end(self, lease: Lease, outcome: Ended) -> bool:
        """End the run. Returns False if it was cancelled at the last moment, and is still this worker's to stop."""
        while True:
            found = end_run(self._bus, lease.run, outcome, lease.journal, self._workflows.clean_up)
            if found is None or found.lease != lease.run.lease or not found.live:
                return True
            has_been_stopped = found.stopping != lease.run.stopping  # Otherwise another run now waits for its key.
            lease.run = copy_with(lease.run, stopping=found.stopping, replaced_by=found.replaced_by)
            if has_been_stopped:
                return False

    def _stall(self, lease: Lease, reason: str, unhandled: frozenset[int], *, will_pass: bool = False) -> bool:
        """Put the run off, or end it if it is hopeless. Returns False if the run no longer has that lease."""
        now = now_millis()
        run = with_one_more_stall(lease.run, lease.journal, reason, now)
        tell(RunStalled(run, reason))
        must_give_up = not will_pass and is_hopeless(run, now)
        if must_give_up and self._end(lease, outcome_of_hopeless(run, lease.journal, reason)):
            return True
        backoff = BETWEEN_FAULTS if will_pass else BETWEEN_STALLS
        return lease.store.commit_if(lease.store.runs.stall(run, now + int(backoff.delay(run.stalls)), unhandled))


def _after_fault(message: RunMessage, error: StoreError, abandoned: str | None) -> Redelivery:
    """Ask the queue for another worker, since the table can't be told that the run needs one."""
    if not error.transient:
        raise error
    tell(WorkerFaulted(message.run, error))
    return Redelivery(int(BETWEEN_FAULTS.delay(message.deliveries)), abandoned)

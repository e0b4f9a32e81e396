"""The worker: it claims a run, takes it as far as it can go, and puts it off if it gets nowhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from crux_cloud._errors import SignalError, StoreError
from crux_cloud._observer import RunStalled, RunTakenAway, RunUnreadable, WorkerFaulted, Working, during, tell
from crux_cloud._store import LEASE_GRACE, RunRecord, connect
from crux_cloud._types import Failure
from crux_cloud._util import HOUR, MINUTE, RESERVED, SECOND, Backoff, Cache, current_clock, now_millis
from crux_cloud._workflows.journal import Ended, Failed, Journal, Suspended, children_to_cancel, read_stop
from crux_cloud._workflows.lease import WORKER_DIED, Lease, new_lease_token
from crux_cloud._workflows.lifecycle import end_run, finish_closing
from crux_cloud._workflows.registry import Workflows
from crux_cloud._workflows.replay import Race, Replay
from crux_cloud._workflows.unwinding import EngineFault, LeaseLost

from .replaying import replay_run
from .stopping import must_stop_first, stop_run

# A run that gets nowhere fails only after both, so that a bad deploy can be rolled back first.
_MAX_STALLS = 8
_MAX_STALLED = 6 * HOUR
_BETWEEN_STALLS = Backoff(first=SECOND, longest=30 * MINUTE, factor=4)
_BETWEEN_FAULTS = Backoff(first=SECOND, longest=20 * SECOND, factor=4, jitter=0.2)
_SKEW = 5 * SECOND
_ABANDONED = "Its worker could not reach the table."


class RunMessage(NamedTuple):
    """A message, which says that a run may have work."""

    run: str
    timer: int = 0
    """The time that it was delayed until."""
    abandoned: str | None = None
    """A lease whose worker could not release it."""
    deliveries: int = 1


class Redelivery(NamedTuple):
    """The run needs another message after this many milliseconds."""

    delay: int
    abandoned: str | None = None


class Worker:
    def __init__(self, workflows: Workflows, end_process: Callable[[], None]) -> None:
        self._end_process = end_process
        self._bus = workflows.bus
        self._definitions = workflows.definitions
        self._limits = workflows.limits
        self._give_back = workflows.give_back
        self._build = workflows.build
        self._journals: Cache[Journal] = Cache(48 * 1024 * 1024)

    def work(self, message: RunMessage, time_left: Callable[[], int]) -> Redelivery | None:
        store, token = connect(self._bus.location), new_lease_token()
        try:
            store.calibrate()
            claimed, run = store.runs.claim(message.run, token, now_millis() + time_left(), message.timer)
        except StoreError as error:
            if error.code == "newer_format":  # The sweeper sends it again, once there is code that can read it.
                tell(RunUnreadable(message.run))
                return None
            # Only the first of a chain of messages makes another: Lambda cuts off a function that feeds itself.
            return _after_fault(message, error, token if error.maybe_written and not message.abandoned else None)
        if run is None:
            return None
        lease = Lease(
            store,
            run,
            self._journal_of(run) if claimed else Journal(run.id),
            time_left,
            self._limits,
            self._end_process,
            self._build,
        )
        try:
            return self._hold(message, lease, token) if claimed else self._look_after(message, lease)
        except StoreError as error:
            return _after_fault(message, error, lease.run.lease if claimed else None)
        finally:
            lease.overrun.call_off()

    def _hold(self, message: RunMessage, lease: Lease, token: str) -> Redelivery | None:
        timer_came_early = lease.run.wake_at == message.timer and 0 < message.timer - now_millis() <= _SKEW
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
            if not self._stall(lease, str(error), lease.unhandled, will_pass=error.transient):
                # A write that went unanswered has ended the run or renewed the lease. Or this worker was frozen,
                # and the run has since ended and lost its data.
                return Redelivery(SECOND)
            if not error.transient:
                raise error from None
        return None

    def _look_after(self, message: RunMessage, lease: Lease) -> Redelivery | None:
        """For a run that couldn't be claimed. `lease` is whichever it has."""
        run, store, now = lease.run, lease.store, now_millis()
        if run.closing:
            finish_closing(self._bus, run, self._give_back)
        elif run.lease is None:
            pass
        elif run.lease == message.abandoned:
            store.commit_if(store.runs.stall(replace(run, stall_reason=_ABANDONED), now, run.unhandled))
        elif not run.leased(now):
            lease.journal.read_tail(store)
            lease.run = replace(run, deaths=run.deaths + 1)
            self._stall(lease, WORKER_DIED, run.unhandled)
        elif message.deliveries > 1 or message.abandoned:  # Its worker may be gone, and this may be its last message.
            return Redelivery((run.lease_until or now) + LEASE_GRACE + SECOND - now)
        return None

    def _journal_of(self, run: RunRecord) -> Journal:
        """What this worker still knows of it, unless a retry has reopened steps since."""
        journal = self._journals.pop(run.id)
        return journal if journal and journal.retries == run.retries else Journal(run.id, run.retries)

    def _execute(self, lease: Lease) -> None:
        definition = self._definitions.get(lease.run.workflow)
        races: dict[str, Race] = {}
        while True:
            if lease.run.stopping:
                outcome = stop_run(self._bus, lease, definition, lease.run.stopping)
            else:
                outcome = replay_run(self._bus, Replay(lease, races), definition) if definition else None
            if outcome is None:
                self._stall(lease, f"The deployed code has no workflow named {lease.run.workflow!r}.", lease.unhandled)
                return
            if isinstance(outcome, Suspended):
                if lease.release(outcome):
                    self._journals.put(lease.run.id, lease.journal, lease.journal.memory)
                    return
            elif not lease.run.stopping and must_stop_first(outcome, lease.journal):
                lease.begin_to_stop(outcome)
            elif self._end(lease, outcome):
                return

    def _end(self, lease: Lease, outcome: Ended) -> bool:
        """False if the run was cancelled at the last moment, and is still this worker's to stop."""
        while True:
            found = end_run(self._bus, lease.run, outcome, lease.journal, self._give_back)
            if found is None or found.lease != lease.run.lease or not found.live:
                return True
            has_been_stopped = found.stopping != lease.run.stopping  # Otherwise another run now waits for its key.
            lease.run = replace(lease.run, stopping=found.stopping, replaced_by=found.replaced_by)
            if has_been_stopped:
                return False

    def _stall(self, lease: Lease, reason: str, unhandled: frozenset[int], *, will_pass: bool = False) -> bool:
        """False if the run no longer has that lease."""
        run, now, progress = lease.run, now_millis(), lease.journal.progress
        is_new_trouble = not run.stalls or progress > run.stall_mark
        if is_new_trouble:
            run = replace(run, stalls=0, stalled_since=now, stall_mark=progress)
        run = replace(run, stalls=run.stalls + 1, stall_reason=reason[:300])
        tell(RunStalled(run, reason))
        is_hopeless = run.stalls >= _MAX_STALLS and now - (run.stalled_since or now) >= _MAX_STALLED
        others_depend_on_it = run.workflow.startswith(RESERVED)
        if is_hopeless and not (will_pass or others_depend_on_it):
            text = f"The run made no progress in {run.stalls} tries. {reason} Mend that, then retry the run."
            has_only_to_end = not (lease.journal.undoable() or children_to_cancel(lease.journal))
            stalled = Failed(Failure("stalled", text, is_bug=True))
            if self._end(lease, read_stop(run.stopping) if run.stopping and has_only_to_end else stalled):
                return True
        wake_at = now + int((_BETWEEN_FAULTS if will_pass else _BETWEEN_STALLS).delay(run.stalls))
        return lease.store.commit_if(lease.store.runs.stall(run, wake_at, unhandled))


def _after_fault(message: RunMessage, error: StoreError, abandoned: str | None) -> Redelivery:
    """The table can't be told that the run needs another worker, so the queue must bring one."""
    if not error.transient:
        raise error
    tell(WorkerFaulted(message.run, error))
    return Redelivery(int(_BETWEEN_FAULTS.delay(message.deliveries)), abandoned)

"""The worker: what it does with a message. It claims the run, passes it on to its own build, or looks after it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._errors import SignalError, StoreError
from crux_cloud._limits import Limits
from crux_cloud._observer import RunTakenAway, RunUnreadable, WorkerFaulted, Working, during, tell
from crux_cloud._services import VersionGone, invoke_version
from crux_cloud._store import LEASE_GRACE, Claimant, RunRecord, Store, after_hops, connect, copy_with
from crux_cloud._util import SECOND, Cache, current_clock, in_parallel, now_millis
from crux_cloud._workflows.journal import Journal
from crux_cloud._workflows.lease import WORKER_DIED, Code, Lease, new_lease_token
from crux_cloud._workflows.lifecycle import finish_closing
from crux_cloud._workflows.registry import Workflows
from crux_cloud._workflows.unwinding import EngineFault, LeaseLost

from .execution import Execution
from .messages import Invocation, PinnedWork, Redelivery, RunMessage, read_answer
from .pinning import Pinning
from .stalls import BETWEEN_FAULTS

_CLOCK_SKEW = 5 * SECOND
_TIME_TO_HEAR_BACK = 3 * SECOND
_BYTES_OF_JOURNALS = 48 * 1024 * 1024
_ABANDONED = "Its worker could not reach the table."

_Claim = tuple[bool, RunRecord | None]


class _Terms(NamedTuple):
    """The terms on which a worker acts on one message."""

    invocation: Invocation
    limits: Limits
    retired: frozenset[str] | None = None
    """The workflows that the deployed build lacks, if that has passed the message on to this one."""
    unreachable: tuple[int, StoreError] | None = None
    """The build that the run is pinned to, if this worker has just failed to invoke that, and why."""

    @property
    def claimant(self) -> Claimant:
        is_earlier, overrides_pin = self.retired is not None, self.unreachable is not None
        return Claimant(self.invocation.build, is_earlier, overrides_pin)


class Worker:
    def __init__(self, workflows: Workflows, end_process: Callable[[], None]) -> None:
        self._workflows = workflows
        self._bus = workflows.bus
        self._code_id = workflows.code_id  # A local deploy gives the app a new one, while workers from before go on.
        self._end_process = end_process
        self._journals: Cache[Journal] = Cache(_BYTES_OF_JOURNALS)

    def work(self, message: RunMessage, invocation: Invocation) -> Redelivery | None:
        """Act on a message of the run queue, and say if the run needs another."""
        with after_hops(message.hops + 1):
            return self._act_on(message, _Terms(invocation, self._workflows.limits))

    def work_on_pinned(self, work: PinnedWork, invocation: Invocation) -> Redelivery | None:
        """Act on a message that the deployed build has passed on, within its time and under its limits."""
        time_not_given = max(invocation.time_left() - work.time_left, 0)
        shortened = invocation._replace(time_left=lambda: max(invocation.time_left() - time_not_given, 0))
        retired = frozenset(self._workflows.definitions.keys() - work.workflows)
        terms = _Terms(shortened, self._workflows.limits.as_deployed(work.limits), retired)
        with after_hops(work.message.hops + 1):
            return self._act_on(work.message, terms)

    def _act_on(self, message: RunMessage, terms: _Terms) -> Redelivery | None:
        store = connect(self._bus.location)
        token = new_lease_token()
        time_left = terms.invocation.time_left
        try:
            store.calibrate()
            claimed_at = now_millis()
            until = claimed_at + time_left()
            claim = partial(store.runs.claim, message.run, token, until, message.timer, terms.claimant)
            is_claimed, run = _while_reading_pauses(store, claim) if message.is_for_a_new_run else claim()
        except StoreError as error:
            if error.code == "newer_format":  # The sweeper sends it again, once there is code that can read it.
                tell(RunUnreadable(message.run))
                return None
            # Such a message doesn't make another, since Lambda cuts off a function that keeps feeding itself.
            may_be_claimed = error.maybe_written and not message.abandoned
            return _after_fault(message, error, token if may_be_claimed else None)
        if run is None:
            return None
        if not is_claimed and run.has_work(max(now_millis(), message.timer)):
            if terms.claimant.is_earlier and run.pinned_to != terms.invocation.build:  # It has just been unpinned.
                return Redelivery(SECOND)
            if run.pinned_to and run.refused_by == terms.invocation.build and not terms.unreachable:
                return self._pass_on(message, terms, run.pinned_to)

        journal = self._journal_of(run) if is_claimed else Journal(run)
        code = Code(self._code_id, terms.invocation.build, terms.retired or frozenset(), self._bus.middleware)
        lease = Lease(store, run, journal, time_left, terms.limits, self._end_process, code)
        try:
            if is_claimed:
                return self._work_on(message, terms, lease, token, claimed_at)
            return self._look_after(message, terms, lease)
        except StoreError as error:
            return _after_fault(message, error, lease.run.lease if is_claimed else None)
        finally:
            lease.overrun.cancel_timer()

    def _pass_on(self, message: RunMessage, terms: _Terms, build: int) -> Redelivery | None:
        """Have an earlier build act on the message. Waiting for it keeps the workers' cap and the queue's retries."""
        time_left = terms.invocation.time_left() - _TIME_TO_HEAR_BACK
        passed_on = message._replace(hops=message.hops + 1)
        work = PinnedWork(passed_on, time_left, terms.limits.manifest(), list(self._workflows.definitions))
        try:
            return read_answer(invoke_version(terms.invocation.function, build, work.as_event()))
        except StoreError as error:
            return self._act_on(message, terms._replace(unreachable=(build, error)))

    def _work_on(
        self, message: RunMessage, terms: _Terms, lease: Lease, token: str, claimed_at: int
    ) -> Redelivery | None:
        """Execute a run that this worker has claimed, and stall it on a fault."""
        timer_came_early = lease.run.wake_at == message.timer and 0 < message.timer - now_millis() <= _CLOCK_SKEW
        if timer_came_early:
            # This clock is behind the sender's. Suspending again would bring the same message straight back.
            current_clock().pause((message.timer - now_millis()) / 1000)
        build, unreachable = terms.unreachable or (None, None)
        pinning = Pinning(lease.run, terms.claimant, gone=build if isinstance(unreachable, VersionGone) else None)
        execution = Execution(self._workflows, lease, pinning)
        try:
            lease.refresh(lease.run, token, claimed_at)
            if unreachable and not pinning.has_lost_its_build:
                lease.run = pinning.untouched(lease.run)
                reason = f"It is pinned to build {build}. {unreachable}"
                execution.stall(reason, lease.wakeups.unhandled, will_pass=unreachable.transient)
                return None
            with during(Working(lease.run)):
                if execution.execute():
                    self._journals.put(lease.run.id, lease.journal, lease.journal.memory)
        except LeaseLost:
            tell(RunTakenAway(lease.run))
        except (EngineFault, StoreError, SignalError) as fault:
            error = fault.error if isinstance(fault, EngineFault) else fault
            if not execution.stall(str(error), lease.wakeups.unhandled, will_pass=error.transient):
                # A write that went unanswered has ended the run or renewed the lease. Or this worker was frozen,
                # and the run has since ended and lost its data.
                return Redelivery(SECOND)
            if not error.transient:
                raise error from None
        return None

    def _look_after(self, message: RunMessage, terms: _Terms, lease: Lease) -> Redelivery | None:
        """See to a run that couldn't be claimed, in case its worker is gone. `lease` stands for that worker's."""
        run, store = lease.run, lease.store
        now = now_millis()
        may_be_its_last_message = message.deliveries > 1 or message.abandoned or terms.unreachable
        if run.closing:
            finish_closing(self._bus, run, partial(self._workflows.clean_up, limits=terms.limits))
        elif run.lease is None:
            pass  # The message is stale.
        elif run.lease == message.abandoned:
            store.commit_if(store.runs.stall(copy_with(run, stall_reason=_ABANDONED), now, run.unhandled))
        elif not run.leased(now):
            lease.journal.read_tail(store)
            lease.run = copy_with(run, deaths=run.deaths + 1)
            Execution(self._workflows, lease, Pinning(run, terms.claimant)).stall(WORKER_DIED, run.unhandled)
        elif may_be_its_last_message:  # And its worker may be gone.
            lease_runs_out = (run.lease_until or now) + LEASE_GRACE
            return Redelivery(lease_runs_out + SECOND - now)
        return None

    def _journal_of(self, run: RunRecord) -> Journal:
        """Return what this worker still knows of the run's journal, unless a retry or a repair has changed that."""
        journal = self._journals.pop(run.id)
        is_current = journal is not None and (journal.id, journal.retries) == (run.journal_id, run.retries)
        return journal if journal and is_current else Journal(run)


def _while_reading_pauses(store: Store, claim: Callable[[], _Claim]) -> _Claim:
    """Make the claim, and beside it the read that a new run's admission would otherwise have to wait for."""

    def read_pauses() -> None:
        with suppress(StoreError):  # Admission tries again.
            store.pauses.read()

    if not store.pauses.is_due_a_read:
        return claim()
    requests: list[Callable[[], Any]] = [claim, read_pauses]
    claimed: _Claim = in_parallel(lambda request: request(), requests)[0]
    return claimed


def _after_fault(message: RunMessage, error: StoreError, abandoned: str | None) -> Redelivery:
    """Ask the queue for another worker, since the table can't be told that the run needs one."""
    if not error.transient:
        raise error
    tell(WorkerFaulted(message.run, error))
    return Redelivery(int(BETWEEN_FAULTS.delay(message.deliveries)), abandoned)

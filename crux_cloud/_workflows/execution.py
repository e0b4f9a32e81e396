"""The worker: it claims a run, takes it as far as it can go, and puts it off if it gets nowhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from crux_cloud._errors import SignalError, StoreError
from crux_cloud._observer import RunStalled, RunTakenAway, tell
from crux_cloud._store import RunRecord, connect
from crux_cloud._types import Failure
from crux_cloud._util import HOUR, MINUTE, SECOND, Backoff, Cache, current_clock, now_millis

from .cancelling import finish_closing
from .ending import end_run
from .journal import Journal
from .lease import WORKER_DIED, Lease, new_lease_token
from .outcomes import Ended, Failed, Suspended, read_stop
from .registry import Workflows
from .replaying import replay_run
from .stopping import must_stop_first, stop_run
from .unwinding import EngineFault, LeaseLost

# A run that gets nowhere fails only after both, so that a bad deploy can be rolled back first.
_MAX_STALLS = 8
_MAX_STALLED = 6 * HOUR
_BETWEEN_STALLS = Backoff(first=SECOND, longest=30 * MINUTE, factor=4)
_SKEW = 5 * SECOND


class Worker:
    def __init__(self, workflows: Workflows) -> None:
        self._bus = workflows.bus
        self._definitions = workflows.definitions
        self._journals: Cache[Journal] = Cache(48 * 1024 * 1024)

    def work(self, run_id: str, timer: int, time_left: Callable[[], int]) -> None:
        """Act on a message, which is a hint that a run has work. `timer` is the time that it was delayed until."""
        store = connect(self._bus.location)
        store.table.calibrate()
        token = new_lease_token()
        claimed, before = store.runs.claim(run_id, token, now_millis() + time_left(), timer=timer)
        if before and before.closing:
            finish_closing(self._bus, before)
        if before is None or not claimed:
            return
        timer_came_early = before.wake_at == timer and 0 < timer - now_millis() <= _SKEW
        if timer_came_early:
            # This clock is behind the sender's. Suspending again would bring the same message straight back.
            current_clock().pause((timer - now_millis()) / 1000)
        lease = Lease(store, replace(before, lease=token), self._journal_of(before), time_left)
        try:
            lease.refresh(before, token)
            last_worker_died = before.lease not in (None, token)
            if last_worker_died:
                self._stall(lease, WORKER_DIED)
            else:
                self._execute(lease)
        except LeaseLost:
            tell(RunTakenAway(lease.run))
        except (EngineFault, StoreError, SignalError) as fault:
            error = fault.error if isinstance(fault, EngineFault) else fault
            self._stall(lease, str(error), may_fail=not error.transient)
            if not error.transient:
                raise error from None

    def _journal_of(self, run: RunRecord) -> Journal:
        """What this worker still knows of it, unless a retry has reopened steps since."""
        journal = self._journals.pop(run.id)
        return journal if journal and journal.retries == run.retries else Journal(run.id, run.retries)

    def _execute(self, lease: Lease) -> None:
        definition = self._definitions.get(lease.run.workflow)
        while True:
            if lease.run.stopping:
                outcome = stop_run(self._bus, lease, definition, read_stop(lease.run.stopping))
            elif definition:
                outcome = replay_run(self._bus, lease, definition)
            else:
                self._stall(lease, f"The deployed code has no workflow named {lease.run.workflow!r}.")
                return
            if isinstance(outcome, Suspended):
                if lease.let_go(outcome):
                    self._journals.put(lease.run.id, lease.journal, lease.journal.memory)
                    return
            elif not lease.run.stopping and must_stop_first(outcome, lease.journal):
                lease.begin_to_stop(outcome)
            elif self._end(lease, outcome):
                return

    def _end(self, lease: Lease, outcome: Ended) -> bool:
        """False if the run was cancelled at the last moment, and is still this worker's to stop."""
        found = end_run(self._bus, lease.run, outcome, lease.journal)
        if found is None or found.lease != lease.run.lease or not found.live:
            return True
        lease.run = replace(lease.run, stopping=found.stopping, replaced_by=found.replaced_by)
        return False

    def _stall(self, lease: Lease, reason: str, *, may_fail: bool = True) -> None:
        run, now, progress = lease.run, now_millis(), lease.journal.progress
        is_new_trouble = not run.stalls or progress > run.stall_mark
        if is_new_trouble:
            run = replace(run, stalls=0, stalled_since=now, stall_mark=progress)
        run = replace(run, stalls=run.stalls + 1, stall_reason=reason[:300])
        tell(RunStalled(run, reason))
        is_hopeless = run.stalls >= _MAX_STALLS and now - (run.stalled_since or now) >= _MAX_STALLED
        if may_fail and is_hopeless:
            message = f"The run made no progress in {run.stalls} tries. {reason} Mend that, then retry the run."
            if self._end(lease, read_stop(run.stopping) if run.stopping else Failed(Failure("stalled", message))):
                return
        lease.store.table.commit_if(lease.store.runs.stall(run, now + int(_BETWEEN_STALLS.delay(run.stalls))))

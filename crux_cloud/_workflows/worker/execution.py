"""What a worker does with a run that it has claimed: it takes the run as far as it can go, or else stalls it."""

from __future__ import annotations

from functools import partial

from crux_cloud._observer import RunPinned, RunStalled, RunUnpinned, tell
from crux_cloud._util import now_millis
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import Ended, Failed, Outcome, Suspended, Undo
from crux_cloud._workflows.lease import Lease, give_back, release
from crux_cloud._workflows.lifecycle import end_run
from crux_cloud._workflows.registry import Workflows
from crux_cloud._workflows.repair import read_precedents, sparing_completed_work
from crux_cloud._workflows.replay import Race, Replay
from crux_cloud._workflows.starting import report_to_schedule

from .fit_check import UNKNOWN_WORKFLOW, Fit, check_fit, unknown_workflow
from .looking_ahead import look_ahead
from .pinning import Pinning
from .repairing import repair_run
from .replaying import replay_run
from .stalls import BETWEEN_FAULTS, BETWEEN_STALLS, is_hopeless, outcome_of_hopeless, with_one_more_stall
from .stopping import must_stop_first, stop_run
from .undoing import UndoFinder


class Execution:
    def __init__(self, workflows: Workflows, lease: Lease, pinning: Pinning) -> None:
        self._workflows = workflows
        self._bus = workflows.bus
        self._definition = workflows.definitions.get(lease.run.workflow)
        self._lease = lease
        self._pinning = pinning
        self._races: dict[str, Race] = {}
        self._finder: UndoFinder | None = None
        self._fit: Fit | None = None if pinning.fallbacks else Fit()
        """This is None until the code has been checked. With no build to fall back on, it needs no check."""

    def execute(self) -> bool:
        """Replay the run until it is released, has ended or is stalled. Returns whether it has been suspended."""
        lease = self._lease
        lease.chunks.settle_all()
        while outcome := self._next_outcome():
            lease.chunks.settle_all()
            if isinstance(outcome, Failed) and outcome.misfit:
                if self._let_go_of_misfit(outcome):
                    return False
                continue
            self._settle()
            if isinstance(outcome, Suspended):
                if release(lease, outcome):
                    return True
            elif not lease.run.stopping and must_stop_first(outcome, lease.run, lease.journal):
                lease.begin_to_stop(outcome)
            elif self._end(outcome):
                return False
        return False

    def _next_outcome(self) -> Outcome | None:
        """Replay the run, or go on stopping or repairing it. Returns None once a repair has released it."""
        bus, lease, definition = self._bus, self._lease, self._definition
        run, journal = lease.run, lease.journal
        if run.pending_repair and not run.stopping:
            return repair_run(bus, lease, definition, run.pending_repair)
        # A stopping run may fit no build, after a bug or a repair. Each then undoes what it can, the newest first.
        undoes_what_it_can = run.stopping and (run.retries or run.edition or run.pinned_to == lease.code.build)
        if self._fit is None and not undoes_what_it_can:  # Before any work, which the earlier build might not fit.
            self._fit = check_fit(bus, lease.store, run, journal, definition, lease.code.id)
        if self._fit and self._fit.misfit:
            return self._fit.misfit
        if run.stopping:
            return stop_run(bus, lease, definition, run.stopping)
        if definition is None:
            return unknown_workflow(run)
        if journal.precedents is None:
            journal.precedents = read_precedents(lease.store, run, journal)
        if journal.precedents and journal.precedents.wants_to_look_ahead:
            look_ahead(bus, lease, definition, journal.precedents)
        replay = Replay(lease, races=self._races)
        replay.undos |= self._undos_of_taken_back(definition)
        return sparing_completed_work(replay_run(bus, replay, definition), run, journal)

    def _undos_of_taken_back(self, definition: Definition) -> dict[str, Undo]:
        """Find those that this code can, in case the body comes to a `step.undo`."""
        self._finder = self._finder or UndoFinder(self._bus, self._lease, definition)
        found = {each.position: self._finder.find(each) for each in self._lease.journal.taken_back_at_stake()}
        return {position: undo for position, undo in found.items() if isinstance(undo, Undo)}

    def _settle(self) -> None:
        """Note that this code fits the run, if that is known by now."""
        lease = self._lease
        if self._fit is None:
            return
        # Only an earlier build may know how to undo a step that was taken back.
        needs_earlier_builds = self._fit.is_doubtful or any(lease.journal.taken_back_at_stake())
        settled = self._pinning.settled(lease.run, needs_earlier_builds=needs_earlier_builds)
        if lease.run.pinned_to and not settled.pinned_to:
            tell(RunUnpinned(settled))
        lease.run = settled

    def _let_go_of_misfit(self, misfit: Failed) -> bool:
        """Pin, stall or fail a run that this code doesn't fit. Returns False if it is still this worker's to see to."""
        lease, pinning = self._lease, self._pinning
        if pinning.fallbacks:
            lease.run = pinning.pinned(lease.run, misfit, has_acted=lease.has_acted)
            give_back(lease)
            tell(RunPinned(lease.run))
            return True
        if misfit.reason.code == UNKNOWN_WORKFLOW and not pinning.has_lost_its_build:
            report_to_schedule(lease.store, lease.run, UNKNOWN_WORKFLOW)
            lease.run = pinning.untouched(lease.run)
            self.stall(misfit.reason.message, lease.wakeups.unhandled)  # Its emitter may be ahead of this deploy.
            return True
        if not lease.has_acted:
            lease.run = pinning.untouched(lease.run)
        return self._end(pinning.failure(misfit))

    def _end(self, outcome: Ended) -> bool:
        """End the run. Returns False if a cancel or a repair came at the last moment, for this worker to see to."""
        lease = self._lease
        clean_up = partial(self._workflows.clean_up, limits=lease.limits)
        while True:
            found = end_run(self._bus, lease.run, outcome, lease.journal, clean_up)
            if found is None or found.lease != lease.run.lease or not found.live:
                return True
            # Otherwise another run now waits for its key.
            has_new_request = (found.stopping, found.repairs_text) != (lease.run.stopping, lease.run.repairs_text)
            lease.take_in_requests(found)
            if has_new_request:
                return False

    def stall(self, reason: str, unhandled: frozenset[int], *, will_pass: bool = False) -> bool:
        """Put the run off, or end it if it is hopeless. Returns False if the run no longer has that lease."""
        lease = self._lease
        now = now_millis()
        run = with_one_more_stall(lease.run, lease.journal, reason, now, will_pass=will_pass)
        tell(RunStalled(run, reason))
        must_give_up = not will_pass and is_hopeless(run, now)
        if must_give_up and self._end(outcome_of_hopeless(run, lease.journal, reason)):
            return True
        backoff = BETWEEN_FAULTS if will_pass else BETWEEN_STALLS
        return lease.store.commit_if(lease.store.runs.stall(run, now + int(backoff.delay(run.stalls)), unhandled))

"""The probe, a built-in workflow that a verification runs: waiting for its steps, and removing what it made."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from crux_cloud._builtins import PROBE_STAGES, probe_event
from crux_cloud._events import Span
from crux_cloud._runtime import Runtime
from crux_cloud._store import JournalId, QueueKind, RunRecord, StepRecord, WaitQueue, forget, remove_events, remove_run
from crux_cloud._types import Failure
from crux_cloud._util import END_OF_TIME, VERIFY, new_token
from crux_cloud._workflows import cancel_run, finish_closing, read_failure

T = TypeVar("T")

_SECONDS_BETWEEN_READS = 0.1


class CheckFailedError(Exception):
    """A check has failed. The message names the remedy."""


class ProbeRun:
    def __init__(self, runtime: Runtime, seconds: float) -> None:
        """`seconds` is how long to wait for any one thing."""
        self._runtime = runtime
        self._store = runtime.store
        self._seconds = seconds
        self.token = new_token()[:12]
        """Sets this verification's events apart from those of any other."""
        self.id = ""
        """The run's id, once the run has been started."""

    def event_name(self, stage: str) -> str:
        return probe_event(self.token, stage)

    def read(self) -> RunRecord:
        return self._store.runs.require(self.id)

    def wait_for_step(self, name: str, remedy: str = "See the relay's and the worker's logs.") -> StepRecord:
        """Return the step's record once the step has completed."""

        def completed_step() -> StepRecord | None:
            run = self.read()
            step = next(
                (each for each in self._store.steps.read(run.journal_id) if each.name == name and each.finished), None
            )
            error = step.error if step else run.error
            if error:
                raise CheckFailedError(f"{read_failure(error).message} {remedy}")
            if step is None and run.stalls > 1:
                raise CheckFailedError(f"{run.stall_reason} {remedy}")
            return step

        return self.wait_until(completed_step, lambda: f"Nothing came of it in {self._seconds:g} s. {remedy}")

    def wait_until(self, read: Callable[[], T | None], why_not: Callable[[], str]) -> T:
        """Call `read` until it returns something true. If that takes too long, fail the check with `why_not`."""
        give_up_at = time.monotonic() + self._seconds
        while not (found := read()):
            if time.monotonic() > give_up_at:
                raise CheckFailedError(why_not())
            time.sleep(_SECONDS_BETWEEN_READS)
        return found

    def remove(self) -> None:
        """Stop the run and its children, and remove them, their events and their wait queue."""
        store = self._store
        # The run is found by its event, since the answer that had its id may have been lost.
        started = store.events.get_many(Span().ids(store, self.event_name("started")))
        root_ids = [id_ for event in started for id_ in store.events.read_receipt(event.receipt).run_ids]
        # All are stopped before any is removed, since stopping a run reads its children.
        stopped = [run for root_id in root_ids for run in self._stop(root_id)]
        for run in stopped:
            remove_run(store, run)
        names = [self.event_name(stage) for stage in PROBE_STAGES]
        for name in names:
            remove_events(store, store.channels.shapes(name), list(Span().ids(store, name)), END_OF_TIME)
        forget(store, names, WaitQueue.of(QueueKind.SLOTS, VERIFY, self.token))

    def _stop(self, run_id: str) -> list[RunRecord]:
        """Cancel the run, and return it and its descendants once they have ended."""
        store = self._store
        bus = self._runtime.bus

        def ended_run() -> RunRecord | None:
            run = store.runs.require(run_id)
            return None if run.live else run

        cancel_run(bus, store.runs.require(run_id), Failure("cancelled", "The verification is over."))
        child_ids = [step.child for step in store.steps.read(JournalId(run_id)) if step.child]
        descendants = [run for child_id in child_ids for run in self._stop(child_id)]
        run = self.wait_until(ended_run, lambda: f"Run {run_id} hasn't stopped, and is left. It ends within an hour.")
        finish_closing(bus, run, self._runtime.workflows.clean_up)
        return [*descendants, run]

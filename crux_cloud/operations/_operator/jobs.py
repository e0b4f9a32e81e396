"""The operations that start and follow event replays, repairs and erasures. The stack's workers do the work."""

from __future__ import annotations

from crux_cloud._codec import Match
from crux_cloud._errors import TransitionError
from crux_cloud._events import Span
from crux_cloud._types import Run
from crux_cloud._util import check_label, check_name
from crux_cloud._workflows import RunFilter, report_without_steps
from crux_cloud.operations._results import JobReport, Json

from .base import OperatorBase
from .events import optional_match


class JobOperations(OperatorBase):
    def replay(
        self,
        name: str,
        to: str,
        after: str,
        before: str | None = None,
        match: Json | None = None,
        dry_run: bool = False,
    ) -> JobReport:
        """Start giving stored events to one consumer again. `after` and `before` are as for `events`."""
        span = Span(after, before) if before else Span(after)
        listeners = self._manifest().get("listeners", {})
        return _report(self._runtime.jobs.replay(name, to, listeners, span, optional_match(match), dry_run=dry_run))

    def repair(
        self,
        from_step: str,
        workflow: str | None = None,
        status: str | None = None,
        tags: Json | None = None,
        after: str | None = None,
        before: str | None = None,
        undo: bool = False,
        dry_run: bool = False,
    ) -> JobReport:
        """Start taking runs back to a step. `after` and `before` are as for `events`, and bound their creation."""
        span = Span(after or "", before) if before else Span(after or "")
        wanted = RunFilter.of(workflow, status, tags)
        return _report(self._runtime.jobs.repair(wanted, span, from_step, undo=undo, dry_run=dry_run))

    def erase(self, pattern: str, match: Json, cancel: bool = False, dry_run: bool = False) -> JobReport:
        return _report(self._runtime.jobs.erase_events(pattern, Match.deep(match), cancel=cancel, dry_run=dry_run))

    def erase_run(self, id: str, cancel: bool = False, dry_run: bool = False) -> JobReport:
        return _report(self._runtime.jobs.erase_run(id, cancel=cancel, dry_run=dry_run))

    def erase_tagged(self, tags: Json, cancel: bool = False, dry_run: bool = False) -> JobReport:
        return _report(self._runtime.jobs.erase_tagged(tags, cancel=cancel, dry_run=dry_run))

    def erase_instance(self, name: str, id: str, cancel: bool = False, dry_run: bool = False) -> JobReport:
        check_name(name, "Machine name")
        check_label(id, "Machine id", TransitionError)
        return _report(self._runtime.jobs.erase_instance(name, id, cancel=cancel, dry_run=dry_run))

    def job(self, id: str) -> JobReport:
        """Return the status and the counts of a job."""
        return _report(report_without_steps(self._store, self._require_run(id), None))

    def pause_job(self, id: str, paused: bool = True) -> JobReport:
        """Have a job stop after the page that it is in or, if `paused` is false, go on."""
        return _report(self._runtime.jobs.set_paused(id, is_paused=paused))


def _report(run: Run) -> JobReport:
    error = run.error.message if run.error else None
    return {"id": run.id, "workflow": run.workflow, "status": run.status, "counts": run.progress or {}, "error": error}

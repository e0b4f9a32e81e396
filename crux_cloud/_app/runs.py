"""`app.runs`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from crux_cloud._builtins import Jobs
from crux_cloud._errors import ConfigError
from crux_cloud._events import refuse_in_body
from crux_cloud._store import RunRecord, export_run
from crux_cloud._types import Failure, Run, RunStatus, Update
from crux_cloud._util import Duration, Tags
from crux_cloud._workflows import (
    Follower,
    RunFilter,
    all_runs,
    await_end,
    cancel_on_request,
    check_flag,
    check_repair_options,
    error_for,
    find_run,
    misfit_finder,
    output_of,
    report_run,
    report_without_steps,
    require_run,
    retry_or_repair,
    share_run,
)


class Runs:
    """`app.runs`: finding, following and stopping runs."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._workflows = jobs.workflows
        self._bus = jobs.workflows.bus

    def get(self, id: str, *, steps: bool = True) -> Run | None:
        """Return the run with this id, or None.

        With `steps=False` it has no `steps` or `waiting_on`, and costs the same however long the run is.
        """
        run = find_run(self._bus, id)
        if run is None:
            return None
        report = report_run if steps else report_without_steps
        return report(self._bus.store, run, self._workflows.definitions.get(run.workflow))

    def list(
        self, workflow: str | None = None, status: RunStatus | None = None, *, tags: Tags | None = None
    ) -> Iterator[Run]:
        """Iterate over the runs, newest first: all of them, or those with this workflow, status and `tags`.

        They are read a page at a time. A new run can take a moment to appear.
        """
        wanted = RunFilter.of(workflow, status, tags)
        return (self._report(run) for run in all_runs(self._workflows, wanted))

    def wait(self, id: str, timeout: Duration | None = "60s") -> Any:
        """Wait for the run to end, and return its output, or that of its last successor.

        Raises `RunError` if it ends without one, or is still going at the timeout.
        """
        run = await_end(partial(require_run, self._bus), id, timeout)
        if run.status != "completed":
            raise error_for(run)
        return output_of(self._bus.store, run, self._workflows.definitions.get(run.workflow))

    def follow(self, id: str, *, after: str | None = None) -> Iterator[Update]:
        """Iterate over the progress, chunks and resets of the run and its successors as they come, until the `end`.

        With `after`, which is an update's `cursor`, it goes on from that update.
        """
        return iter(Follower(self._bus, require_run(self._bus, id), after, self._report))

    def share(self, id: str, *, expires: Duration = "1h") -> str:
        """Return a URL by which a browser can follow this run, as server-sent events. It needs no other credential."""
        refuse_in_body("Sharing a run", "step.run(name, app.runs.share, id)")
        return share_run(self._bus, require_run(self._bus, id), expires)

    def cancel(self, id: str) -> int:
        """Cancel a run and its descendants, and return how many that was.

        A step that has begun finishes, and any undos follow, before the run ends. A run that a bug has failed can be
        cancelled too, which runs the undos that it left pending.
        """
        refuse_in_body("Cancelling a run", "step.run(name, app.runs.cancel, id)")
        run = require_run(self._bus, id)
        return cancel_on_request(self._bus, run, Failure("cancelled", "It was cancelled on request."))

    def retry(self, id: str, from_step: str | None = None, undo: bool = False) -> Run:
        """Have a failed run go on from the failure that ended it. Finished steps stay done.

        With `from_step`, a live, failed or completed run is taken back to just before that step. The later steps run
        again with the same `current_attempt().key`. With `undo`, they are undone first, and get new keys.
        """
        refuse_in_body("Retrying a run", "a step")
        check_repair_options(from_step, undo)
        retry_or_repair(
            self._bus.store, require_run(self._bus, id), misfit_finder(self._workflows), from_step, undo=undo
        )
        return self._report(require_run(self._bus, id))

    def export(self, id: str) -> dict[str, Any]:
        """Return the run as JSON, data included, for `crux_cloud.testing.replay` to check new code against."""
        return export_run(self._bus.store.afresh(), require_run(self._bus, id))

    def erase(
        self, id: str | None = None, *, tags: Tags | None = None, cancel: bool = False, dry_run: bool = False
    ) -> Run:
        """Erase one run, or the runs that have all these `tags`, and all that came of them, as `app.erase` does."""
        if (id is None) == (tags is None):
            raise ConfigError("Give either the id of a run to erase, or tags=.")
        check_flag(cancel, "cancel=", tolerated=())
        check_flag(dry_run, "dry_run=", tolerated=())
        if id is None:
            return self._jobs.erase_tagged(tags, cancel=cancel, dry_run=dry_run)
        return self._jobs.erase_run(id, cancel=cancel, dry_run=dry_run)

    def _report(self, run: RunRecord) -> Run:
        return report_run(self._bus.store, run, self._workflows.definitions.get(run.workflow))

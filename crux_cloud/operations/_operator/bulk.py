"""The operations that come before cancelling or retrying many runs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Literal

from crux_cloud._errors import RunError
from crux_cloud._store import RunRecord, is_run
from crux_cloud._types import LIVE, Failure
from crux_cloud._util import is_id
from crux_cloud._workflows import RunFilter, all_runs, mark_for_cancel, marked_until, status_of
from crux_cloud.operations._results import CancelBegun, Json, RunSelection
from crux_cloud.operations._views import awaits_cancel, bulk_cancel_effects, is_still_collecting

from .base import OperatorBase


class BulkOperations(OperatorBase):
    def select(
        self,
        action: Literal["cancel", "retry"],
        workflow: str | None = None,
        status: str | None = None,
        ids: list[str] | None = None,
        limit: int | None = None,
        tags: Json | None = None,
    ) -> RunSelection:
        """Return the runs for a bulk action, oldest first: those with these `ids`, or else those that fit the filter.

        A cancel with no `status` takes the live runs. Of the failed ones, it takes those that a bug has left with
        undos or children, and `on_cancel` says what it does for them.
        """
        wanted = RunFilter.of(workflow, "failed" if action == "retry" else status, tags)
        if ids is not None:
            found = self._store.runs.get_many(filter(is_id, dict.fromkeys(ids)))
        elif wanted.status is None:
            found = self._cancellable_runs(wanted)
        else:
            found = all_runs(self._runtime.workflows, wanted, self._workflow_names())
        if action == "cancel" and ids is None:
            found = (run for run in found if run.live or awaits_cancel(self._store, run))
        runs = sorted(islice(found, limit), key=lambda run: run.id)
        return {
            "runs": [{"id": run.id, "retries": run.retries} for run in runs],
            "collecting": sum(map(is_still_collecting, runs)),
            "on_cancel": bulk_cancel_effects(self._store, runs) if action == "cancel" else None,
        }

    def begin_cancel(self, id: str, runs_to_come: int = 0) -> CancelBegun:
        """Have the run begin no more steps, but keep its slots and its key until `cancel`.

        To cancel many runs, call this for all of them first, so that none hands a slot to another. If the run can't be
        cancelled, this raises `RunError` with the reason.
        """
        run = self._require_run(id)
        reason = Failure("cancelled", "It was cancelled on request.")
        updated = mark_for_cancel(self._store, run, reason, runs_to_come=max(runs_to_come, 0))
        if not marked_until(updated):
            message = f"Run {run.id} can't be cancelled: {_why_not_cancellable(updated)}."
            raise RunError(message, code="not_cancellable", run_id=run.id)
        return {"id": id}

    def _cancellable_runs(self, wanted: RunFilter) -> Iterator[RunRecord]:
        """Find the live runs in one pass. A pass for each status would miss a run whose status changed."""
        if wanted.tags:
            runs = all_runs(self._runtime.workflows, wanted)
        else:
            due = self._store.indexes.due()
            ids = (entry.id for entry in due if is_run(entry.id) and wanted.takes_workflow(entry.workflow))
            runs = self._store.runs.get_many(dict.fromkeys(ids))
        return (run for run in runs if status_of(run) in LIVE or marked_until(run))


def _why_not_cancellable(run: RunRecord) -> str:
    if run.live and status_of(run) == "cancelled":
        return "it is already being cancelled"
    if run.live:
        return "it is already stopping, and will fail"
    if run.status == "failed" and not run.erased_by:
        return "it has already ended as failed, and has nothing left to undo"
    return f"it has already ended as {run.status}"

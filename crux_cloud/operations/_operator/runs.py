"""The operations that list runs, and that read or change one."""

from __future__ import annotations

from typing import Any

from crux_cloud._app import Runs
from crux_cloud._errors import SignalError
from crux_cloud._store import RunRecord
from crux_cloud._util import check_name, check_tags
from crux_cloud._workflows import (
    FindMisfit,
    Journal,
    RunFilter,
    check_repair_options,
    page_of_runs,
    plan_repair,
    retry_or_repair,
    status_of,
    write_token,
)
from crux_cloud.operations._results import (
    AnswerResult,
    CancelResult,
    Json,
    RepairPreview,
    RunDetails,
    RunPage,
    RunSummary,
    StartedRun,
    UpdatePage,
)
from crux_cloud.operations._views import describe_run, page_of_updates, preview_repair, run_rows, summarize_run

from .base import OperatorBase


class RunOperations(OperatorBase):
    def runs(
        self,
        workflow: str | None = None,
        status: str | None = None,
        before: str | None = None,
        limit: int = 50,
        tags: Json | None = None,
    ) -> RunPage:
        """Return a page of runs, newest first. With a `status`, it can be short, or empty, and still have a `next`."""
        wanted = RunFilter.of(workflow, status, tags)
        runs, next_before = page_of_runs(self._runtime.workflows, wanted, before, limit + 1, self._workflow_names())
        if len(runs) > limit:
            next_before = runs[limit - 1].id
        return {"runs": run_rows(self._store, runs[:limit]), "next": next_before}

    def run(self, id: str, large_values: bool = False) -> RunDetails:
        """Return a run with its cause, its children's states, and the events that its first waits have missed."""
        return describe_run(self._store, self._require_run(id), large_values=large_values)

    def updates(self, id: str, after: str | None = None) -> UpdatePage:
        """Return the updates of the run and its successors that come after a cursor. It doesn't wait for any."""
        return page_of_updates(self._runtime.bus, self._require_run(id), after)

    def latest(self, id: str) -> RunSummary:
        """Return the run's last successor, or the run itself."""
        return summarize_run(self._store.runs.latest(self._require_run(id)))

    def trigger(
        self, workflow: str, input: Any = None, idempotency_key: str | None = None, tags: Json | None = None
    ) -> StartedRun:
        path = f"/workflows/{check_name(workflow, 'Workflow name')}/runs"
        query = [("tag", f"{name}:{value}") for name, value in check_tags(tags or {}).items()]
        run = self._target.call_api("POST", path, input, idempotency_key, query)
        return {"id": run["id"], "workflow": run["workflow"]}

    def answer(self, id: str, position: str, value: Any = None, error: str | None = None) -> AnswerResult:
        """Answer the run's question at that position, with a value or an error."""
        run = self._require_run(id)
        question = next(self._store.steps.get_many(run.journal_id, [position]), None)
        if question is None or question.secret is None:
            raise SignalError("The run has no such question.", code="not_found")
        path = f"/answers/{write_token(id, question.secret)}"
        body = value
        if error is not None:
            path += "/error"
            body = {"error": error}
        receipt: AnswerResult = self._target.call_api("POST", path, body)
        return receipt

    def cancel(self, id: str) -> CancelResult:
        return {"cancelled": Runs(self._runtime.jobs).cancel(id)}

    def retry(
        self, id: str, retries: int | None = None, from_step: str | None = None, undo: bool = False
    ) -> RunSummary:
        """Retry a failed run or, with `from_step`, take a run back to just before that step.

        `retries` is from `select`. If the run has been retried since, as by its parent's retry, this does nothing.
        """
        check_repair_options(from_step, undo)
        run = self._require_run(id)
        was_retried_since = retries not in (None, run.retries) and status_of(run) != "cancelled"
        if not was_retried_since:
            retry_or_repair(self._store, run, self._misfit_finder(from_step, undo=undo), from_step, undo=undo)
        return summarize_run(self._require_run(id))

    def preview_repair(self, id: str, from_step: str, undo: bool = False) -> RepairPreview:
        """Say what a `retry` from that step would do, or raise its refusal."""
        check_repair_options(from_step, undo)
        run = self._require_run(id)
        find_misfit = self._misfit_finder(from_step, undo=undo)
        return preview_repair(self._store, run, plan_repair(self._store, run, find_misfit, from_step, undo=undo))

    def _misfit_finder(self, from_step: str | None, *, undo: bool) -> FindMisfit:
        """Only the stack has the code, so its API is asked for a dry run, which raises any refusal."""

        def find_misfit(run: RunRecord, _journal: Journal) -> None:
            options = {"from_step": from_step, "undo": undo}
            self._target.call_api("POST", f"/runs/{run.id}/retry", options, query=[("dry_run", "true")])

        return find_misfit

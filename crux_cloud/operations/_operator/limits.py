"""The operations that show limits and wait queues, and that pause and resume workflows."""

from __future__ import annotations

from crux_cloud._errors import ConfigError, quote
from crux_cloud._limits import Limits, grant_free_slots, read_queue
from crux_cloud._store import QueueKind, Store, WaitQueue
from crux_cloud._util import check_name, is_id
from crux_cloud.operations._results import LimitsReport, PauseResult, ResumeResult
from crux_cloud.operations._views import busiest_wait_queues

from .base import OperatorBase


class LimitOperations(OperatorBase):
    def limits(
        self, name: str | None = None, key: str | None = None, limit: int = 50, run: str | None = None
    ) -> LimitsReport:
        """Return the limits, the paused workflows, and the busiest keys of each limit, queue, batch and debounce.

        There are at most `limit` keys of each. The keys that `run` holds or waits for are always among them.
        """
        declared = self._manifest().get("limits", {})
        record = self._store.runs.get(run) if run and is_id(run) else None
        queues = busiest_wait_queues(self._store, name, key, limit, record)
        return {
            "limits": {each: definition for each, definition in declared.items() if name in (None, each)},
            "paused": sorted(self._store.pauses.read()),
            **queues,
        }

    def pause(self, workflow: str) -> PauseResult:
        """Block the workflow's new runs. Workers take up to five seconds to notice."""
        if check_name(workflow, "Workflow name") not in self._workflow_names():
            raise _no_such_workflow(workflow)
        self._store.pauses.set(workflow, is_paused=True)
        return {"paused": workflow}

    def resume(self, workflow: str) -> ResumeResult:
        """End the workflow's pause, and start the runs that it blocked."""
        if check_name(workflow, "Workflow name") not in {*self._workflow_names(), *self._store.pauses.read()}:
            raise _no_such_workflow(workflow)
        resume(self._store, workflow)
        return {"resumed": workflow}


def resume(store: Store, workflow: str) -> None:
    store.pauses.set(workflow, is_paused=False)
    limits = Limits()  # A pause's wait queue needs none of the app's limits.
    grant_free_slots(store, limits, read_queue(store, limits, WaitQueue.of(QueueKind.PAUSE, workflow)))


def _no_such_workflow(name: str) -> ConfigError:
    return ConfigError(f"The stack has no workflow named {quote(name)}.", code="not_found")

"""The operations that describe a stack as a whole."""

from __future__ import annotations

from crux_cloud._errors import StoreError
from crux_cloud._util import RESERVED, now_millis
from crux_cloud.operations._health import count_dead_letters
from crux_cloud.operations._results import ActivityPage, StackOverview
from crux_cloud.operations._views import RUNS_SAMPLED, describe_activity, to_timestamp

from .base import OperatorBase

_WORKFLOWS_A_PAGE = 20


class OverviewOperations(OperatorBase):
    def overview(self) -> StackOverview:
        """Return what the app declares, the names in use, and the stack's time."""
        manifest = self._manifest()
        return {
            "target": self._target.name,
            "app": manifest.get("app"),
            "now": to_timestamp(now_millis()),
            "can_skip": self._target.skip is not None,
            "outdated": [{"reason": each.reason, "detail": each.detail} for each in self._target.outdated()],
            "workflows": self._users_workflow_names(),
            "event_names": self._event_names(),
            "signals": manifest.get("signals", {}),
            "machines": manifest.get("machines", {}),
            "starts": manifest.get("starts", {}),
        }

    def activity(self, after: str = "") -> ActivityPage:
        """Return a page of workflows, each with its newest runs and how many runs are stuck or blocked."""
        names = [name for name in self._users_workflow_names() if name > after]
        page = names[:_WORKFLOWS_A_PAGE]
        try:
            dead_letters = count_dead_letters(self._target)
        except StoreError:  # Counting them needs permissions of its own.
            dead_letters = None
        return {
            "sample": RUNS_SAMPLED,
            "workflows": describe_activity(self._store, page),
            "next": page[-1] if len(names) > len(page) else None,
            "dead_letters": dead_letters,
            "paused": sorted(self._store.pauses.read()),
        }

    def _users_workflow_names(self) -> list[str]:
        return [name for name in self._workflow_names() if not name.startswith(RESERVED)]

"""The operations on a stack's builds."""

from __future__ import annotations

from crux_cloud.operations._builds import list_builds, prune_builds
from crux_cloud.operations._results import BuildList, PruneResult

from .base import OperatorBase


class BuildOperations(OperatorBase):
    def builds(self) -> BuildList:
        """List the builds, newest first, with the runs that need them. It reads every live and failed run."""
        return list_builds(self._target, self._store, self._workflow_names())

    def prune_builds(self, dry_run: bool = False) -> PruneResult:
        """Delete the earlier builds that no live or failed run may need, and return which they are."""
        return prune_builds(self._target, self._store, self._workflow_names(), dry_run=dry_run)

"""The operations on a stack's health, its builds, its dead letters and its shapes."""

from __future__ import annotations

from crux_cloud.operations._builds import list_builds, prune_builds
from crux_cloud.operations._health import (
    examine_stack,
    grow_shape,
    list_dead_letters,
    redrive_dead_letters,
    retire_unused_shape,
)
from crux_cloud.operations._results import (
    BuildList,
    DeadLetterListing,
    HealthReport,
    PruneResult,
    RedriveResult,
    RetiredShape,
    ShardCount,
)

from .base import OperatorBase


class HealthOperations(OperatorBase):
    def doctor(self) -> HealthReport:
        """Check the stack's health, and list its shapes."""
        return examine_stack(self._target, self._store)

    def builds(self) -> BuildList:
        """List the builds, newest first, with the runs that need them. It reads every live and failed run."""
        return list_builds(self._target, self._store, self._workflow_names())

    def prune_builds(self, dry_run: bool = False) -> PruneResult:
        """Delete the earlier builds that no live or failed run may need, and return which they are."""
        return prune_builds(self._target, self._store, self._workflow_names(), dry_run=dry_run)

    def dead_letters(self) -> DeadLetterListing:
        """Count the dead letters of each kind, and return up to 100 of each.

        Don't poll this: it takes seconds, and hides the letters meanwhile.
        """
        return list_dead_letters(self._target, self._store)

    def redrive(self, kind: str, id: str | None = None) -> RedriveResult:
        """Deliver one dead letter again, or all of the kind: `subscribers`, `ingest` or `stream`."""
        return {"redriven": redrive_dead_letters(self._target, self._store, kind, id)}

    def retire_shape(self, name: str, shape: str) -> RetiredShape:
        """Stop indexing the name's events by a shape that no run waits on. `shape` is an id from `doctor`."""
        retire_unused_shape(self._store, name, shape)
        return {"retired": shape}

    def set_shards(self, name: str, shape: str, shards: int) -> ShardCount:
        """Spread a shape over more shards. `shape` is an id from `doctor`, or `log`."""
        grow_shape(self._store, name, shape, shards)
        return {"shards": shards}

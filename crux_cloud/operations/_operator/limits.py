"""The operations that show limits and wait queues, that override limits, and that pause and resume workflows."""

from __future__ import annotations

import re
from itertools import islice

from crux_cloud._builtins import OverrideChanges
from crux_cloud._errors import ConfigError, quote
from crux_cloud._limits import Limit, Limits, checked_override, grant_free_slots, override_of, read_queue
from crux_cloud._store import Override, QueueKind, Store, WaitQueue
from crux_cloud._util import check_name, is_id
from crux_cloud.operations._results import LimitOverride, LimitResetResult, LimitsReport, PauseResult, ResumeResult
from crux_cloud.operations._views import busiest_wait_queues, to_timestamp

from .base import OperatorBase


class LimitOperations(OperatorBase):
    def limits(
        self, name: str | None = None, key: str | None = None, limit: int = 50, run: str | None = None
    ) -> LimitsReport:
        """Return the limits, their overrides, the pauses, and the busiest keys of each limit, queue, batch or debounce.

        There are at most `limit` keys and overrides of each. The keys that `run` holds or waits for are always listed.
        """
        declared = self._manifest().get("limits", {})
        record = self._store.runs.get(run) if run and is_id(run) else None
        queues = busiest_wait_queues(self._store, name, key, limit, record)
        overridden = [each for each in self._store.overrides.limits() if name in (None, each)]
        overrides = {each: self._overrides_of(each, key, limit + 1) for each in overridden}
        return {
            "limits": {each: definition for each, definition in declared.items() if name in (None, each)},
            "paused": sorted(self._store.pauses.read()),
            "overrides": [_describe(each) for found in overrides.values() for each in _in_order(found[:limit])],
            "has_more_overrides": [each for each, found in overrides.items() if len(found) > limit],
            **queues,
        }

    def _overrides_of(self, name: str, key: str | None, most: int) -> list[Override]:
        """Read the whole limit's override, and then that of `key` or else those of any keys."""
        stored = self._store.overrides
        (found,) = stored.of_queues([WaitQueue.of(QueueKind.SLOTS, name, key or "")])
        if key is None:
            found += islice((each for each in stored.listed(name, page=most + 1) if each.key != ""), most)
        return found

    def set_limit(
        self,
        name: str,
        key: str | None = None,
        concurrency: int | None = None,
        rate: str | None = None,
        burst: int | None = None,
    ) -> LimitOverride:
        """Override a limit's settings for one key, or without a key for the whole limit, as `Limit.set` does."""
        declared = self._manifest().get("limits", {}).get(name)
        if declared is None:
            raise _no_such_limit(name)
        limit = Limit(name, declared["concurrency"], declared["rate"], declared["burst"])
        override = checked_override(limit, key, concurrency, rate, burst)
        return _describe(OverrideChanges(self._runtime.workflows).store(override))

    def reset_limit(self, name: str, key: str | None = None, id: str | None = None) -> LimitResetResult:
        """End the override of a key or of the whole limit. One whose key has been erased is named by its `id`."""
        if name not in {*self._manifest().get("limits", ()), *self._store.overrides.limits()}:
            raise _no_such_limit(name)
        if key is not None and id is not None:
            raise ConfigError("Give either the override's key or its id, but not both.")
        if id is None:
            override: Override | None = override_of(name, key)
        else:
            override = self._store.overrides.get(name, id) if re.fullmatch("[0-9a-f]{24}", id) else None
        return {"was_overridden": override is not None and OverrideChanges(self._runtime.workflows).remove(override)}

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


def _in_order(overrides: list[Override]) -> list[Override]:
    return sorted(overrides, key=lambda each: (each.key is None, each.key or ""))


def _describe(override: Override) -> LimitOverride:
    return {
        "id": override.id,
        "name": override.limit,
        "key": override.key,
        "concurrency": override.concurrency,
        "rate": override.rate,
        "burst": override.burst,
        "set_at": to_timestamp(override.set_at),
    }


def _no_such_limit(name: str) -> ConfigError:
    message = f"The stack has no limit named {quote(name)}. A new one is known within a minute of its deploy."
    return ConfigError(message, code="not_found")


def _no_such_workflow(name: str) -> ConfigError:
    return ConfigError(f"The stack has no workflow named {quote(name)}.", code="not_found")

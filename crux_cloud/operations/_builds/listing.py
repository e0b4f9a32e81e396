"""The builds that a stack has, with the runs that need each, and deleting those that none does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from crux_cloud._errors import StoreError
from crux_cloud._release import WORKER_ALIAS
from crux_cloud._services import delete_version, published_versions, version_of_alias
from crux_cloud._store import RunRecord, Store
from crux_cloud._util import current_clock
from crux_cloud.operations._results import BuildList, BuildSummary, PruneResult
from crux_cloud.operations._target import Target
from crux_cloud.operations._views import describe_pin, summarize_run, to_timestamp

from .reading import read_runs

_PINNED_RUNS_SHOWN = 20
_SECONDS_FOR_THE_INDEXES = 2


def list_builds(target: Target, store: Store, workflows: Sequence[str]) -> BuildList:
    function = target.output("WorkerFunctionName")
    deployed = version_of_alias(function, WORKER_ALIAS).number
    published = {version.number: version.published_at for version in published_versions(function)}
    runs_by_build: dict[int, list[RunRecord]] = defaultdict(list)
    for run in _runs_that_may_go_on(store, workflows):
        for build in run.builds:
            runs_by_build[build].append(run)
    newest_first = sorted({*published, *runs_by_build}, reverse=True)
    return {"builds": [_summary(each, published.get(each), deployed, runs_by_build[each]) for each in newest_first]}


def prune_builds(target: Target, store: Store, workflows: Sequence[str], *, dry_run: bool) -> PruneResult:
    """Delete the builds from before the deployed one that no run may need.

    Indexes lag, and a run may move in them while they are read. So a build goes only if two readings agree.
    """
    unneeded = _unneeded(list_builds(target, store, workflows))
    if unneeded and not dry_run:
        current_clock().pause(_SECONDS_FOR_THE_INDEXES)
        unneeded &= _unneeded(list_builds(target, store, workflows))
        if target.is_being_deployed():
            raise StoreError("A deploy has yet to finish, and its rollback would need a build. Prune after that.")
        for build in sorted(unneeded):
            delete_version(target.output("WorkerFunctionName"), build)
    return {"builds": list(map(str, sorted(unneeded)))}


def _unneeded(listed: BuildList) -> set[int]:
    return {int(each["build"]) for each in listed["builds"] if each["status"] == "unneeded"}


def _runs_that_may_go_on(store: Store, workflows: Sequence[str]) -> list[RunRecord]:
    """Read the live runs and the failed ones. An entry may be of a run that has just left its build to a successor."""
    run_ids = [*store.indexes.due_runs(), *store.indexes.listed(workflows, only_failed=True, page=1000)]
    latest = {run.id: run for run in map(store.runs.latest, read_runs(store, run_ids))}
    return [run for run in latest.values() if run.live or (run.may_go_on and not (run.erased_by or run.has_worklist))]


def _summary(build: int, published_at: int | None, deployed: int, runs: list[RunRecord]) -> BuildSummary:
    pinned = sorted((run for run in runs if run.live and run.pinned_to == build), key=lambda run: run.id)
    summary: BuildSummary = {
        "build": str(build),
        "status": "needed" if runs else "unneeded",
        "published_at": to_timestamp(published_at),
        "live": sum(run.live for run in runs),
        "failed": sum(not run.live for run in runs),
        "pinned": len(pinned),
        "pinned_runs": [{**summarize_run(run), "pin": describe_pin(run)} for run in pinned[:_PINNED_RUNS_SHOWN]],
    }
    if published_at is None:
        summary["status"] = "gone"
    elif build >= deployed:  # A newer one is of a deploy that is under way, or was rolled back.
        summary["status"] = "deployed" if build == deployed else "newer"
    return summary

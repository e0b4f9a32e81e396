"""The doctor's check of schedules."""

from __future__ import annotations

from itertools import islice

from crux_cloud._errors import quote
from crux_cloud._schedules import problem_of
from crux_cloud._store import Store
from crux_cloud._util import MINUTE, now_millis
from crux_cloud.operations._target import Target

from .checks import Check

_MOST_COUNTED = 1000
_OVERDUE = 10 * MINUTE


def check_schedules(target: Target, store: Store) -> list[Check]:
    """Return the check of schedules, or none for a stack that has never had one."""
    workflows = list(store.schedules.workflows())
    return [_check(target, store, workflows)] if workflows else []


def _check(target: Target, store: Store, workflows: list[str]) -> Check:
    """Find schedules whose workflow is gone, even before their next tick, and those that fail or are overdue."""
    schedules = store.schedules
    deployed = (target.manifest() or {}).get("workflows", workflows)
    for name in workflows:
        if name not in deployed and (count := len(list(islice(schedules.listed([name]), _MOST_COUNTED)))):
            detail = f"{_counted(count)} for workflow {name!r}, which the deployed code lacks."
            return Check("schedules", False, f"{detail} See `crux schedules list --workflow {name}`.")

    ids = islice(schedules.listed(workflows, only_with_problems=True), _MOST_COUNTED)
    if failing := [schedule for schedule in schedules.get_readable(ids)[0] if schedule.problem]:
        detail = f"{_counted(len(failing))} failing, such as {quote(failing[0].id)}. {problem_of(failing[0])}"
        return Check("schedules", False, f"{detail} See `crux schedules list --failing`.")

    if overdue := list(islice(schedules.due(now_millis() - _OVERDUE, schedules.shard_count()), _MOST_COUNTED)):
        detail = f"{_counted(len(overdue))} overdue, such as {quote(overdue[0].id)}. See the sweeper's log."
        return Check("schedules", False, detail)
    return Check("schedules", True, "No schedule is failing or overdue.")


def _counted(count: int) -> str:
    if count == 1:
        return "1 schedule is"
    return f"{count:,} schedules{' or more' if count == _MOST_COUNTED else ''} are"

"""Reading from a failed run's journal which failures a retry takes up again. Nothing here makes a request."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator

from crux_cloud._store import StepRecord
from crux_cloud._workflows.journal import MAIN, Journal, body_of, branch_of, failed_by_a_bug, is_in_a_task


def failed_steps_to_retry(journal: Journal, failed_at: str | None) -> list[str]:
    """Return the positions of the steps that go with the failure at `failed_at`, or with a bug in another branch.

    One retry takes them all, so that the run doesn't fail again at once.
    """
    positions = list(_with_related_failures(journal, failed_at)) if failed_at else []
    for bug in _bugs_yet_to_be_raised(journal, reopened=set(positions)):
        positions += _with_related_failures(journal, bug)
    return list(dict.fromkeys(positions))


def later_step(journal: Journal, position: str) -> StepRecord | None:
    """Return a step which shows that the body went on after the step at this position, if there is one."""
    for each in _with_groups_around(journal, position):
        last = journal.last(branch_of(each))
        if last and last.position != each:
            return last
        for other in _ended_later_in_other_tasks(journal, each):
            if other.status == "cancelled":  # A task's cancellation is recorded only if the body has gone on from it.
                return journal.last(branch_of(other.position))
    return None


def groups_around(journal: Journal, position: str) -> list[StepRecord]:
    """Return each group that a recorded step is in, the innermost first."""
    return [journal.records[each] for each in _with_groups_around(journal, position) if each != position]


def _with_groups_around(journal: Journal, position: str) -> list[str]:
    """Return the position of the step, and then that of each group around it."""
    parts = position.split(".")  # A step's number alternates with a branch's.
    prefixes = [".".join(parts[:length]) for length in range(len(parts), 0, -2)]
    return [prefix for prefix in prefixes if prefix in journal.records]


def _ended_later_in_other_tasks(journal: Journal, position: str) -> list[StepRecord]:
    """Return the steps of the same body's other tasks that ended after this one."""
    order = journal.records[position].order
    if not order:
        return []
    body = body_of(position)
    return [record for record in journal.under(body) if record.order > order and body_of(record.position) == body]


def _bugs_yet_to_be_raised(journal: Journal, reopened: Collection[str]) -> Iterator[str]:
    """Yield the steps that a bug has failed in branches whose groups are open, or are among the `reopened`."""
    for record in journal.under(MAIN):
        if not failed_by_a_bug(record) or is_in_a_task(record.position):
            continue
        groups = [group for group in groups_around(journal, record.position) if group.position not in reopened]
        is_in_a_decided_group = any(group.finished or group.winner is not None for group in groups)
        if not is_in_a_decided_group and later_step(journal, record.position) is None:
            yield record.position


def _with_related_failures(journal: Journal, position: str) -> Iterator[str]:
    """Yield a failed step, each group around it, and whatever ended those groups' other failed branches."""
    for each in _with_groups_around(journal, position):
        yield from _with_failures_of_other_tasks(journal, each)


def _with_failures_of_other_tasks(journal: Journal, position: str) -> Iterator[str]:
    """Yield a step and the later failures of other tasks, which the body never saw, each with those inside it."""
    yield from _with_failures_inside(journal, position)
    for other in _ended_later_in_other_tasks(journal, position):
        has_ended_its_task = journal.last(branch_of(other.position)) is other
        if other.status == "failed" and has_ended_its_task:
            yield from _with_failures_inside(journal, other.position)


def _with_failures_inside(journal: Journal, position: str) -> Iterator[str]:
    """Yield a step and, if it is a failed group, the failures that ended its branches."""
    yield position
    record = journal.records[position]
    is_a_failed_group = record.method in ("all", "race") and record.status == "failed"
    if not is_a_failed_group:
        return
    failed_positions = json.loads(record.result or "[]")
    for failed in failed_positions:
        was_caught = later_step(journal, failed) is not None
        if was_caught:
            continue
        for each in _with_groups_around(journal, failed):
            is_inside = len(each) > len(position)
            if is_inside:
                yield from _with_failures_of_other_tasks(journal, each)

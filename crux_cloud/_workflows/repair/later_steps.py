"""Which recorded steps may have come of another. Nothing here makes a request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from crux_cloud._store import StepRecord
from crux_cloud._util import SECOND
from crux_cloud._workflows.journal import Journal, body_of, branch_of, is_in_a_task, position_after

_CLOCK_SKEW = 5 * SECOND


class LaterSteps:
    """Finds the steps that come after another in the same body, which is a workflow's or that of a group's branch.

    In one branch, those are the later positions. A body's tasks can share anything, so there they are also all the
    steps that began once the other's result had been handed back.
    """

    def __init__(self, journal: Journal, steps: Sequence[StepRecord]) -> None:
        self._journal = journal
        self._followers: dict[str | None, list[StepRecord]] = defaultdict(list)
        self._by_order: dict[str, list[StepRecord]] = defaultdict(list)
        self._by_start: dict[str, list[StepRecord]] = defaultdict(list)
        with_tasks = {body_of(record.position) for record in steps if is_in_a_task(record.position)}
        for record in sorted(steps, key=lambda record: record.order):
            self._followers[record.follows].append(record)
            if record.order:
                self._by_order[body_of(record.position)].append(record)
        # Release 0.2 didn't note what a step follows, which leaves only the times to go by.
        for record in sorted(self._followers[None], key=lambda record: record.started_at):
            if body_of(record.position) in with_tasks:
                self._by_start[body_of(record.position)].append(record)

    def straight_after(self, record: StepRecord) -> Iterator[StepRecord]:
        """Yield steps that come after this one. Calling it for each of those in turn yields all the rest."""
        if next_in_branch := self._journal.records.get(position_after(record.position)):
            yield next_in_branch
        yield from self._followers.get(record.position, ())
        body = body_of(record.position)

        by_order = self._by_order[body]
        while record.order and by_order and by_order[-1].order > record.order:
            ended_later = by_order.pop()
            if ended_later.status == "cancelled":  # The body may have cancelled it because of that result.
                yield ended_later
            yield from self._followers.get(ended_later.position, ())

        by_start = self._by_start[body]
        of_the_same_branch = []
        while record.finished_at and by_start and by_start[-1].started_at >= record.finished_at - _CLOCK_SKEW:
            began_later = by_start.pop()
            if _certainly_precedes(began_later, record):
                of_the_same_branch.append(began_later)
            else:
                yield began_later
        by_start += reversed(of_the_same_branch)


def _certainly_precedes(record: StepRecord, other: StepRecord) -> bool:
    return branch_of(record.position) == branch_of(other.position) and record.position <= other.position

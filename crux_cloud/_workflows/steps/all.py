"""`step.all`: branches that run side by side, each with its own steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from crux_cloud._errors import ConfigError
from crux_cloud._store import StepRecord
from crux_cloud._user_code import check_function
from crux_cloud._workflows.branch import Branch, Raised, Returned
from crux_cloud._workflows.failures import blame, trace_back, write_failure
from crux_cloud._workflows.journal import branch_below, branch_number
from crux_cloud._workflows.needs import Begin, Follow, Plan, Save
from crux_cloud._workflows.unwinding import HasWork, Restart, Suspend, Unwind

MAX_BRANCHES = 1000
MAX_NESTING = 16
BRANCH = "A branch of step.all"

Body = Callable[[Branch], Any]
Ending = Returned | Raised | Unwind


def check_group(branch: Branch, bodies: Sequence[object], limit: object) -> None:
    for body in bodies:
        check_function(body, BRANCH, may_be_async=False)
    if type(limit) is not int or limit < 1:
        raise ConfigError(f"The limit of step.all must be a whole number, 1 or more, not {limit!r}.")
    nesting = branch.path.count(".") // 2
    if len(bodies) > MAX_BRANCHES or nesting >= MAX_NESTING:
        raise ConfigError(
            f"step.all takes {MAX_BRANCHES:,} branches and nests {MAX_NESTING} deep at most. Work in batches.",
            code="too_many_branches",
        )


def plan_all(
    parent: Branch, name: str, bodies: Sequence[Body], limit: int, *, return_exceptions: bool
) -> Plan[Returned | Raised]:
    """A branch's exception is returned, and not raised, so that it can't pass for a fault of the engine's."""
    record = parent.reach(name, "all")
    is_new = not record.is_stored
    if is_new:
        yield Begin()
        record = yield Save(record.revised(branches=len(bodies)))
    if record.branches != len(bodies):
        parent.code_changed(name, f"step {name!r} has {len(bodies)} branches, but was recorded with {record.branches}")

    group = _Group(parent, record, bodies)
    endings = yield from group.follow(limit, is_new=is_new)
    ended = [ending for ending in endings if not isinstance(ending, Unwind)]
    if len(ended) < len(endings):
        raise Suspend
    for branch in group.branches.values():
        parent.received.update(branch.received.maps[0])
    errors = [ending.error for ending in ended if isinstance(ending, Raised)]
    if errors and not return_exceptions:
        return (yield from _fail(record, errors))
    if not record.finished:
        yield Begin()
        yield Save(record.revised(status="completed"))
    return Returned([ending.error if isinstance(ending, Raised) else ending.value for ending in ended])


def _fail(record: StepRecord, errors: list[Exception]) -> Plan[Raised]:
    traced = [trace_back(error, f"A branch of {record.name!r} failed") for error in errors]
    position, failure = traced[0]
    if not record.finished:
        yield Begin()
        culprits = json.dumps([at for at, _ in traced if at and at.startswith(f"{record.position}.")])
        yield Save(record.revised(status="failed", result=culprits, error=write_failure(failure)))
    blame(errors[0], position or record.position, failure)
    return Raised(errors[0])


class _Group:
    """Every branch is checked against the journal before any does work, so that changed code is noticed first.

    No branch's code may run twice in one execution of the body, since it may change what it shares with the body. So
    if the check finds work, the body is restarted, and then the branches that can move get a thread each.
    """

    def __init__(self, parent: Branch, record: StepRecord, bodies: Sequence[Body]) -> None:
        self.branches: dict[int, Branch] = {}
        self._parent = parent
        self._replay = parent.replay
        self._record = record
        self._bodies = bodies

    def follow(self, limit: int, *, is_new: bool) -> Plan[list[Ending]]:
        numbers = set(range(len(self._bodies)))
        moving = numbers if is_new else self._expected_to_move()
        endings = yield from self._follow(numbers - moving, only_checking=True)
        if unexpected := {number for number, ending in endings.items() if isinstance(ending, HasWork)}:
            yield from self._make_way_for(unexpected, moving)
        self._replay.moving[self._record.position] = moving  # A group inside one of them may yet restart the body.
        endings |= yield from self._follow(moving, only_checking=False, limit=limit)
        return [endings[number] for number in sorted(numbers)]

    def _expected_to_move(self) -> set[int]:
        position = self._record.position
        if self._parent.only_checking:
            return set()
        if self._replay.was_restarted:
            return self._replay.moving.get(position, set())
        # A single branch needs no check beforehand: it goes last, and meets a change before it does anything.
        woken = {branch_number(position, each) for each in self._parent.lease.woken_within(position)}
        return woken if len(woken) == 1 else set()

    def _make_way_for(self, unexpected: set[int], expected: set[int]) -> Plan[None]:
        if self._replay.was_restarted and not self._parent.only_checking:
            self._replay.has_work_left = True  # A timer has just come due. Restarting for each could never end.
            return
        yield from self._follow(expected, only_checking=True)
        self._replay.moving[self._record.position] = expected | unexpected
        raise HasWork if self._parent.only_checking else Restart

    def _follow(self, numbers: set[int], *, only_checking: bool, limit: int = 1) -> Plan[dict[int, Ending]]:
        order, record = sorted(numbers), self._record
        for number in order:
            path = branch_below(record.position, number)
            self.branches[number] = Branch(
                self._replay, path, self._parent, only_checking=only_checking, has_ended=record.finished
            )
        endings = yield Follow([(self.branches[number], self._bodies[number]) for number in order], limit)
        if self._replay.halted:
            raise self._replay.halted
        return dict(zip(order, endings, strict=True))

"""`step.all`: branches that run side by side, each with its own steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from crux_cloud.store import StepRecord
from crux_cloud.values import _parallel
from crux_cloud.values._calling import check_function
from crux_cloud.values._errors import ConfigError
from crux_cloud.values._raised import decisive

from . import _failures
from ._branch import Branch
from ._control import HasWork, Restart, Stall, Suspend, Unwind
from ._journal import branch_below, branch_number

MAX_BRANCHES = 1000
MAX_NESTING = 16
BRANCH = "A branch of step.all"


@dataclass
class _Outcome:
    branch: Branch
    value: Any = None
    error: BaseException | None = None


def check_group(branch: Branch, bodies: Sequence[object], limit: object) -> None:
    for body in bodies:
        check_function(body, BRANCH, may_be_async=False)
    if type(limit) is not int or limit < 1:
        raise ConfigError(f"The limit of step.all must be a whole number, 1 or more, not {limit!r}.")
    if len(bodies) > MAX_BRANCHES or branch.path.count(".") >= 2 * MAX_NESTING:
        raise ConfigError(
            f"step.all takes {MAX_BRANCHES:,} branches and nests {MAX_NESTING} deep at most. Work in batches.",
            code="too_many_branches",
        )


def run_all(
    parent: Branch, name: str, bodies: Sequence[Callable[[Branch], Any]], limit: int, *, return_exceptions: bool
) -> list[Any] | Exception:
    """The results, or the failure to raise. That is the user's, so it must not pass for a fault of the engine's."""
    record = parent.reach(name, "all")
    is_new = not record.revision
    if is_new:
        parent.begin()
        record = parent.save(record, branches=len(bodies))
    if record.branches != len(bodies):
        parent.code_changed(name, f"step {name!r} has {len(bodies)} branches, but was recorded with {record.branches}")

    group = _Group(parent, record, bodies)
    outcomes = group.follow(limit, is_new=is_new)
    errors = [outcome.error for outcome in outcomes if isinstance(outcome.error, Exception)]
    for cause in map(decisive, errors):
        if parent.store.is_outage(cause):
            raise Stall(cause)
    if any(isinstance(outcome.error, Unwind) for outcome in outcomes):
        raise Suspend
    for outcome in outcomes:
        parent.had.update(outcome.branch.had.maps[0])
    if not errors or return_exceptions:
        if not record.finished:
            parent.begin()
            parent.save(record, status="completed")
        return [outcome.value if outcome.error is None else outcome.error for outcome in outcomes]

    traced = [_failures.trace_back(error, f"A branch of {name!r} failed") for error in errors]
    position, failure = traced[0]
    if not record.finished:
        parent.begin()
        culprits = json.dumps([at for at, _ in traced if at and at.startswith(f"{record.position}.")])
        parent.save(record, status="failed", result=culprits, error=_failures.write(failure))
    _failures.blame(errors[0], position or record.position, failure)
    return errors[0]


@dataclass
class _Group:
    """Every branch is replayed before any does work, so that changed code is noticed before anything runs.

    No branch's code may run twice in one pass over the body, since it may change what it shares with the body. So
    if that replay finds work, the body is restarted, and then the branches that can move get a thread each.
    """

    parent: Branch
    record: StepRecord
    bodies: Sequence[Callable[[Branch], Any]]

    def follow(self, limit: int, *, is_new: bool) -> list[_Outcome]:
        current, numbers = self.parent.turn.current, range(len(self.bodies))
        moving = set(numbers) if is_new else self._expected_to_move()
        outcomes = {number: self._follow(number, dry=True) for number in numbers if number not in moving}
        unexpected = {number for number, outcome in outcomes.items() if isinstance(outcome.error, HasWork)}
        if unexpected and not current.halted:
            self._make_way_for(unexpected, moving)
        if not current.halted:
            current.moving[self.record.position] = moving  # A group inside one of them may yet restart the body.
            order = sorted(moving)
            outcomes.update(zip(order, _parallel.each(partial(self._follow, dry=False), order, limit), strict=True))
        if current.halted:
            raise current.halted
        return [outcomes[number] for number in numbers]

    def _expected_to_move(self) -> set[int]:
        turn, position = self.parent.turn, self.record.position
        if self.parent.dry:
            return set()
        if turn.current.restarted:
            return turn.current.moving.get(position, set())
        # A single branch needs no replay beforehand: it goes last, and meets a change before it does anything.
        woken = {branch_number(position, each) for each in list(turn.touched) if each.startswith(f"{position}.")}
        return woken if len(woken) == 1 else set()

    def _make_way_for(self, unexpected: set[int], expected: set[int]) -> None:
        current = self.parent.turn.current
        if current.restarted and not self.parent.dry:
            current.unfinished = True  # A timer has just come due. Restarting for each could go on without end.
            return
        for number in expected:
            self._follow(number, dry=True)
        current.moving[self.record.position] = expected | unexpected
        raise current.halted or (HasWork() if self.parent.dry else Restart())

    def _follow(self, number: int, *, dry: bool) -> _Outcome:
        path = branch_below(self.record.position, number)
        branch = Branch(self.parent.turn, path, self.parent, dry=dry, sealed=self.record.finished)
        try:
            return _Outcome(branch, branch.drive(lambda: self.bodies[number](branch)))
        except Unwind as unwinding:
            return _Outcome(branch, error=unwinding.let_go())
        except Exception as error:
            return _Outcome(branch, error=error)

"""What `step.all` and `step.race` share: a record for the group, and branches that each have their own steps."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from crux_cloud._codec import compact_json
from crux_cloud._errors import ConfigError, quote
from crux_cloud._events import Bus
from crux_cloud._store import StepRecord
from crux_cloud._types import Failure
from crux_cloud._user_code import check_function, decisive
from crux_cloud._workflows.journal import blame, branch_below, depth_of, is_blamed, trace_back, write_failure
from crux_cloud._workflows.replay import (
    Begin,
    Branch,
    Ending,
    Follow,
    Gate,
    Mode,
    Plan,
    Raised,
    Returned,
    Save,
    Standing,
    must_replay_stopped,
    reach,
)
from crux_cloud._workflows.steps.cancel import plan_cancel_all
from crux_cloud._workflows.unwinding import Suspend, Unwind

MAX_BRANCHES = 1000
MAX_NESTING = 16

T = TypeVar("T")
Body = Callable[[Branch], Any]


def check_group(branch: Branch, method: str, name: str, bodies: Sequence[object], *, may_be_async: bool) -> None:
    for body in bodies:
        check_function(body, f"A branch of step.{method}", may_be_async=may_be_async)
    call = f"step.{method}({quote(name)})"
    if len(bodies) > MAX_BRANCHES:
        raise ConfigError(
            f"{call} was given more than {MAX_BRANCHES:,} branches, which is the limit. Use step.map, which runs a "
            "child workflow for each item, or give each branch a batch of the items.",
            code="too_many_branches",
        )
    if depth_of(branch.path) >= MAX_NESTING:
        raise ConfigError(
            f"{call} is inside {MAX_NESTING} groups or tasks, which is as deep as they nest. Move the inner ones to a "
            "child workflow, and call that with step.invoke.",
            code="too_many_branches",
        )


class Group:
    """One `step.all` or `step.race`, in one replay. Its *winner* is the branch whose end has stopped the others."""

    def __init__(self, parent: Branch, bus: Bus, bodies: Sequence[Body]) -> None:
        self.parent = parent
        self.numbers = range(len(bodies))
        self.branches: dict[int, Branch] = {}
        self.record: StepRecord
        self._bus = bus
        self._bodies = bodies
        self._errors: dict[int, Exception] = {}

    def open(self, name: str, method: str, labels: str | None = None) -> Plan[bool]:
        """Find or store the group's record, and return whether it is new."""
        parent = self.parent
        count = len(self._bodies)
        self.record = record = reach(parent, name, method)
        if not record.is_stored:
            yield Begin()
            self.record = yield Save(record.revised(branches=count, labels=labels))
        if (self.record.branches, self.record.labels) != (count, labels) and not parent.replay.look_ahead:
            now = labels or count
            then = self.record.labels or self.record.branches
            parent.code_changed(name, f"step {name!r} has {now} branches, but was recorded with {then}")
        if self.record.status == "cancelled":  # A dry replay goes into it, or another worker has just cancelled it.
            yield from self.follow(self.numbers, self.check_one)
            raise Suspend
        return not record.is_stored

    def path(self, number: int) -> str:
        return branch_below(self.record.position, number)

    def check_one(self, number: int, gate: Gate | None = None) -> Ending:
        """Go through what one branch has recorded, and do no work."""
        return self.follow_one(number, self.parent.mode.checking(), gate)

    def follow_one(self, number: int, mode: Mode, gate: Gate | None = None) -> Ending:
        """Run one branch's code, as far as it can go in this mode."""
        parent = self.parent
        has_ended = self.record.status in ("completed", "failed") and self.record.winner in (None, number)
        self.branches[number] = branch = Branch(
            parent.replay, self.path(number), parent, mode=mode, group_has_ended=has_ended, gate=gate
        )
        if self.record.method == "race":
            branch.standing = branch.standing or Standing.at_the_start(self.record.started_at)
        ending = branch.follow_body(partial(self._bodies[number], branch), self._prefix_of_failure(number))
        if isinstance(ending, Raised):
            self._errors[number] = ending.error
        return ending

    def follow(self, numbers: Iterable[int], one: Callable[[int], T], limit: int = 1) -> Plan[dict[int, T]]:
        """Call `one` for each of these branches, `limit` at once, and return the results by their numbers."""
        order = sorted(numbers)
        may_work = self.parent.is_live and not self.record.finished
        endings = yield Follow([partial(one, number) for number in order], limit, may_work)
        if self.parent.replay.halted:
            raise self.parent.replay.halted
        return dict(zip(order, endings, strict=True))

    def follow_the_winner(self, winner: int) -> Plan[Returned | Raised]:
        """Replay a group whose winner an earlier replay has recorded."""
        parent = self.parent
        losers = [
            number for number in self.numbers if number != winner and must_replay_stopped(parent, self.path(number))
        ]
        yield from self.follow(losers, self.check_one)
        for number in losers:
            parent.replay.forget(self.path(number))
        endings = yield from self.follow([winner], partial(self.follow_one, mode=parent.mode))
        ending = endings[winner]
        yield from self._stop_all_but(winner)
        if isinstance(ending, Unwind):
            raise ending
        return ending

    def decide(self, winner: int) -> Plan[None]:
        """Record the winner, and stop the other branches."""
        yield Begin()
        self.record = yield Save(self.record.revised(winner=winner))
        if self.record.winner != winner:  # Another worker was first, so the branches must be followed anew.
            self.parent.suspend_with_work_left()
        yield from self._stop_all_but(winner)

    def _stop_all_but(self, winner: int) -> Plan[None]:
        parent = self.parent
        others = [self.path(number) for number in self.numbers if number != winner]
        if self._has_failed_by_a_bug(winner):  # Cancelling their children would undo work.
            parent.left_open += others
            for path in others:
                parent.replay.forget(path)
        elif not self.record.finished:
            yield from plan_cancel_all(parent, self._bus, others)
        for path in others:
            parent.inbox.keep_what_was_acted_on(parent.lease.run, parent.lease.journal.under(path))
        parent.join(self.branches[winner])

    def complete(self) -> Plan[None]:
        if not self.record.finished:  # A branch that failed may have left tasks.
            yield from plan_cancel_all(self.parent, self._bus, [f"{self.record.position}."])
        while not self.record.finished:
            yield Begin()
            self.record = yield Save(self.record.revised(status="completed", raised=self._raised()))

    def note_what_has_raised(self) -> Plan[None]:
        """Record which branches have raised while others go on, since no step's record would show that."""
        if self._raised() != self.record.raised and self.parent.is_live:
            yield Begin()
            self.record = yield Save(self.record.revised(raised=self._raised()))

    def _raised(self) -> str | None:
        outside_steps = [(number, error) for number, error in sorted(self._errors.items()) if not is_blamed(error)]
        raised = {number: type(decisive(error)).__name__ for number, error in outside_steps}
        return compact_json(raised) if raised else None

    @cached_property
    def _labels(self) -> Sequence[object]:
        """A race's branches have names, and the others only numbers."""
        return json.loads(self.record.labels) if self.record.labels else self.numbers

    def _prefix_of_failure(self, number: int) -> str:
        return f"Branch {self._labels[number]!r} of {self.record.name!r} failed"

    def _traced(self, number: int) -> tuple[str | None, Failure]:
        return trace_back(self._errors[number], self._prefix_of_failure(number))

    def _has_failed_by_a_bug(self, number: int) -> bool:
        if number not in self._errors:
            return False
        _, failure = self._traced(number)
        return failure.is_bug

    def fail(self, errors: list[Exception]) -> Plan[Raised]:
        """Record that the group has failed, with the steps that a retry must reopen. The first error is raised."""
        record = self.record
        # If several branches have raised the same object, the lowest number stays.
        numbers = {id(error): number for number, error in sorted(self._errors.items(), reverse=True)}
        traced = [self._traced(numbers[id(error)]) for error in errors]
        position, failure = traced[0]
        if not record.finished:
            yield Begin()
            culprits = json.dumps([at for at, _ in traced if at and at.startswith(f"{record.position}.")])
            yield Save(
                record.revised(status="failed", result=culprits, raised=self._raised(), error=write_failure(failure))
            )
        blame(errors[0], position or record.position, failure)
        return Raised(errors[0])

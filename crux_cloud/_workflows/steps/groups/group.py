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
from crux_cloud._workflows.journal import blame, branch_below, is_blamed, trace_back, write_failure
from crux_cloud._workflows.replay import Begin, Branch, Follow, Gate, Plan, Raised, Returned, Save, Standing
from crux_cloud._workflows.steps.cancel import plan_cancel_all
from crux_cloud._workflows.unwinding import Suspend, Unwind

MAX_BRANCHES = 1000
MAX_NESTING = 16
BRANCH = "A branch"

T = TypeVar("T")
Body = Callable[[Branch], Any]
Ending = Returned | Raised | Unwind


def check_group(branch: Branch, method: str, name: str, bodies: Sequence[object], *, may_be_async: bool) -> None:
    for body in bodies:
        check_function(body, f"{BRANCH} of step.{method}", may_be_async=may_be_async)
    call = f"step.{method}({quote(name)})"
    if len(bodies) > MAX_BRANCHES:
        raise ConfigError(
            f"{call} was given more than {MAX_BRANCHES:,} branches, which is the limit. Give each branch a batch of "
            "the items, and have it handle them in one step or pass them to a child workflow with step.invoke.",
            code="too_many_branches",
        )
    if branch.path.count(".") // 2 >= MAX_NESTING:
        raise ConfigError(
            f"{call} is inside {MAX_NESTING} groups or tasks, which is as deep as they nest. Move the inner ones to a "
            "child workflow, and call that with step.invoke.",
            code="too_many_branches",
        )


class Group:
    def __init__(self, parent: Branch, bus: Bus, bodies: Sequence[Body]) -> None:
        self.parent = parent
        self.numbers = range(len(bodies))
        self.branches: dict[int, Branch] = {}
        self.record: StepRecord
        self._bus = bus
        self._bodies = bodies
        self._errors: dict[int, Exception] = {}

    def open(self, name: str, method: str, labels: str | None = None) -> Plan[bool]:
        """Returns whether the group is new."""
        count, parent = len(self._bodies), self.parent
        self.record = record = parent.reach(name, method)
        if not record.is_stored:
            yield Begin()
            self.record = yield Save(record.revised(branches=count, labels=labels))
        if (self.record.branches, self.record.labels) != (count, labels):
            now, then = labels or count, self.record.labels or self.record.branches
            parent.code_changed(name, f"step {name!r} has {now} branches, but was recorded with {then}")
        if self.record.status == "cancelled":  # A survey goes into it, or another worker has just cancelled it.
            yield from self.follow(self.numbers, partial(self.follow_one, only_checking=True))
            raise Suspend
        return not record.is_stored

    def path(self, number: int) -> str:
        return branch_below(self.record.position, number)

    def follow_one(self, number: int, *, only_checking: bool, gate: Gate | None = None) -> Ending:
        parent = self.parent
        has_ended = self.record.status in ("completed", "failed") and self.record.winner in (None, number)
        self.branches[number] = branch = Branch(
            parent.replay, self.path(number), parent, only_checking=only_checking, has_ended=has_ended, gate=gate
        )
        if self.record.method == "race":
            branch.standing = branch.standing or Standing.at_the_start(self.record.started_at)
        ending = branch.follow_body(partial(self._bodies[number], branch), self._prefix_of_failure(number))
        if isinstance(ending, Raised):
            self._errors[number] = ending.error
        return ending

    def follow(self, numbers: Iterable[int], one: Callable[[int], T], limit: int = 1) -> Plan[dict[int, T]]:
        order, may_work = sorted(numbers), not (self.record.finished or self.parent.only_checking)
        endings = yield Follow([partial(one, number) for number in order], limit, may_work)
        if self.parent.replay.halted:
            raise self.parent.replay.halted
        return dict(zip(order, endings, strict=True))

    def follow_the_winner(self, winner: int) -> Plan[Returned | Raised]:
        """For a group that an earlier replay has decided."""
        parent = self.parent
        losers = [number for number in self.numbers if number != winner and parent.must_go_through(self.path(number))]
        yield from self.follow(losers, partial(self.follow_one, only_checking=True))
        for number in losers:
            parent.replay.forget(self.path(number))
        ending = (yield from self.follow([winner], partial(self.follow_one, only_checking=parent.only_checking)))[
            winner
        ]
        yield from self._stop_all_but(winner)
        if isinstance(ending, Unwind):
            raise ending
        return ending

    def decide(self, winner: int) -> Plan[None]:
        yield Begin()
        self.record = yield Save(self.record.revised(winner=winner))
        if self.record.winner != winner:  # Another worker was first, so the branches must be followed anew.
            self.parent.replay.has_work_left = True
            raise Suspend
        yield from self._stop_all_but(winner)

    def _stop_all_but(self, winner: int) -> Plan[None]:
        parent = self.parent
        others = [self.path(number) for number in self.numbers if number != winner]
        if winner in self._errors and self._traced(winner)[1].is_bug:  # Cancelling their children would undo work.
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
        """While other branches go on. No step's record would show it."""
        if self._raised() != self.record.raised and not self.parent.only_checking:
            yield Begin()
            self.record = yield Save(self.record.revised(raised=self._raised()))

    def _raised(self) -> str | None:
        raised = {
            at: type(decisive(error)).__name__ for at, error in sorted(self._errors.items()) if not is_blamed(error)
        }
        return compact_json(raised) if raised else None

    @cached_property
    def _labels(self) -> Sequence[object]:
        """A race's branches have names, and the others only numbers."""
        return json.loads(self.record.labels) if self.record.labels else self.numbers

    def _prefix_of_failure(self, number: int) -> str:
        return f"Branch {self._labels[number]!r} of {self.record.name!r} failed"

    def _traced(self, number: int) -> tuple[str | None, Failure]:
        return trace_back(self._errors[number], self._prefix_of_failure(number))

    def fail(self, errors: list[Exception]) -> Plan[Raised]:
        record = self.record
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

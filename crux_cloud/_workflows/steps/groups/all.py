"""`step.all`: branches that run side by side, each to its end."""

from __future__ import annotations

import contextlib
from collections import deque
from functools import partial
from typing import Any

from crux_cloud._workflows.journal import branch_number
from crux_cloud._workflows.replay import Gate, Plan, Raised, Returned
from crux_cloud._workflows.unwinding import HasWork, Restart, Suspend, Unwind

from .group import Ending, Group


def plan_all(
    group: Group, name: str, limit: int, concurrency: int | None, *, return_exceptions: bool, fail_fast: bool
) -> Plan[list[Any] | Raised]:
    is_new = yield from group.open(name, "all")
    if group.record.winner is not None:  # Its failure stopped the others. A retry takes that back.
        ending = yield from group.follow_the_winner(group.record.winner)
        if isinstance(ending, Returned):
            group.parent.code_changed(name, f"the branch whose failure ended {name!r} no longer fails")
        return (yield from group.fail([ending.error]))
    schedule = _Schedule(group, limit, fail_fast=fail_fast)
    endings = yield from schedule.follow(concurrency, is_new=is_new)
    if schedule.failures and not group.record.finished:
        yield from group.decide(schedule.failures[0][0])
        return (yield from group.fail([error for _, error in schedule.failures]))
    ended = [ending for _, ending in sorted(endings.items()) if not isinstance(ending, Unwind)]
    if len(ended) < len(group.numbers):
        yield from group.note_what_has_raised()
        raise Suspend
    for number in group.numbers:
        group.parent.join(group.branches[number])
    errors = [ending.error for ending in ended if isinstance(ending, Raised)]
    if errors and not return_exceptions:
        return (yield from group.fail(errors))
    yield from group.complete()
    return [ending.error if isinstance(ending, Raised) else ending.value for ending in ended]


class _Schedule:
    """Every branch is checked against the journal before any does work, so that changed code is noticed first.

    No branch's code may run twice in one call of the body, since it may change what it shares with the body. So if
    the check finds work, the body is restarted, and then the branches that can move get a thread each.
    """

    def __init__(self, group: Group, limit: int, *, fail_fast: bool) -> None:
        self.failures: list[tuple[int, Exception]] = []
        """With `fail_fast`, in the order of their coming."""
        self._group = group
        self._parent = group.parent
        self._replay = group.parent.replay
        self._position = group.record.position
        self._limit = limit
        self._gate = Gate(lambda _: not self.failures) if fail_fast else None

    def follow(self, concurrency: int | None, *, is_new: bool) -> Plan[dict[int, Ending]]:
        group, journal = self._group, self._parent.lease.journal
        is_limited = concurrency is not None and not group.record.finished
        begun = {number for number in group.numbers if not is_limited or journal.has_steps_under(group.path(number))}
        moving = begun if is_new else self._expected_to_move() & begun
        endings = yield from self._check(begun - moving)
        if unexpected := {number for number, ending in endings.items() if isinstance(ending, HasWork)}:
            yield from self._make_way_for(unexpected, moving)
        self._replay.moving[self._position] = moving  # A group inside one of them may yet restart the body.
        endings |= yield from group.follow(moving, partial(self._follow_one, only_checking=False), self._limit)
        while concurrency and len(endings) < len(group.numbers) and not self.failures:
            free = concurrency - sum(isinstance(ending, Unwind) for ending in endings.values())
            if free <= 0:
                break
            endings |= yield from self._begin([number for number in group.numbers if number not in endings], free)
        return endings

    def _follow_one(self, number: int, *, only_checking: bool) -> Ending:
        ending = self._group.follow_one(number, only_checking=only_checking, gate=self._gate)
        if self._gate and isinstance(ending, Raised):
            self.failures.append((number, ending.error))
        return ending

    def _check(self, numbers: set[int]) -> Plan[dict[int, Ending]]:
        return self._group.follow(numbers, partial(self._follow_one, only_checking=True))

    def _begin(self, numbers: list[int], free: int) -> Plan[dict[int, Ending]]:
        """Begin branches in order while there is room. One that ends gives its place to the next."""
        waiting, endings = deque(numbers), dict[int, Ending]()

        def fill_one_place(_place: int) -> None:
            with contextlib.suppress(IndexError):
                while not self.failures:
                    number = waiting.popleft()
                    endings[number] = self._follow_one(number, only_checking=self._parent.only_checking)
                    if isinstance(endings[number], Unwind):
                        return

        yield from self._group.follow(range(min(free, len(numbers))), fill_one_place, self._limit)
        if any(isinstance(ending, HasWork) for ending in endings.values()):
            raise HasWork
        return endings

    def _expected_to_move(self) -> set[int]:
        if self._parent.only_checking:
            return set()
        if self._replay.was_restarted:
            return self._replay.moving.get(self._position, set())
        # A single branch needs no check beforehand: it goes last, and meets a change before it does anything.
        woken = {branch_number(self._position, each) for each in self._parent.lease.woken_within(self._position)}
        return woken if len(woken) == 1 else set()

    def _make_way_for(self, unexpected: set[int], expected: set[int]) -> Plan[None]:
        was_checked_before_the_restart = self._replay.was_restarted and self._position in self._replay.moving
        if was_checked_before_the_restart and not self._parent.only_checking:
            self._replay.has_work_left = True  # A timer has just come due. Restarting for each could never end.
            return
        yield from self._check(expected)
        self._replay.moving[self._position] = expected | unexpected
        raise HasWork if self._parent.only_checking else Restart

"""`step.all`: branches that run side by side, each to its end."""

from __future__ import annotations

import contextlib
from collections import deque
from typing import Any

from crux_cloud._workflows.journal import branch_number
from crux_cloud._workflows.replay import Ending, Gate, Plan, Raised, Returned
from crux_cloud._workflows.unwinding import HasWork, Restart, Suspend, Unwind

from .group import Group


def plan_all(
    group: Group, name: str, limit: int, concurrency: int | None, *, return_exceptions: bool, fail_fast: bool
) -> Plan[list[Any] | Raised]:
    is_new = yield from group.open(name, "all")
    if group.record.winner is not None:  # That branch's failure stopped the others. A retry takes that back.
        ending = yield from group.follow_the_winner(group.record.winner)
        if isinstance(ending, Returned):
            group.parent.code_changed(name, f"the branch whose failure ended {name!r} no longer fails")
        return (yield from group.fail([ending.error]))

    scheduler = _Scheduler(group, limit, fail_fast=fail_fast)
    endings = yield from scheduler.follow(concurrency, is_new=is_new)
    if scheduler.failures and not group.record.finished:
        first_to_fail, _ = scheduler.failures[0]
        yield from group.decide(first_to_fail)
        return (yield from group.fail([error for _, error in scheduler.failures]))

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


class _Scheduler:
    """Decides which branches of a `step.all` are followed, and when.

    Every branch is checked against the journal before any does work, so that changed code is noticed first.
    No branch's code may run twice in one call of the body, since it may change what it shares with the body. So if
    the check finds work, the body is restarted, and then the branches that can move get a thread each.
    """

    def __init__(self, group: Group, limit: int, *, fail_fast: bool) -> None:
        self.failures: list[tuple[int, Exception]] = []
        """With `fail_fast`, each failed branch's number and error, in the order of their coming."""
        self._group = group
        self._parent = group.parent
        self._replay = group.parent.replay
        self._position = group.record.position
        self._limit = limit
        self._gate = Gate(lambda _: not self.failures) if fail_fast else None

    def follow(self, concurrency: int | None, *, is_new: bool) -> Plan[dict[int, Ending]]:
        """Take the branches as far as they can go. One that `concurrency` has no room for gets no ending."""
        group = self._group
        begun = self._begun(concurrency)
        moving = begun if is_new else self._expected_to_move() & begun
        if is_new and self._parent.lease.journal.precedents:  # The check lets each first step claim its precedent.
            moving = set()
        endings = yield from group.follow(begun - moving, self._check_one)
        if unexpected := {number for number, ending in endings.items() if isinstance(ending, HasWork)}:
            yield from self._make_way_for(unexpected, moving)
        self._replay.moving[self._position] = moving  # A group inside one of them may yet restart the body.
        endings |= yield from group.follow(moving, self._follow_one, self._limit)
        while concurrency and len(endings) < len(group.numbers) and not self.failures:
            unfinished = sum(isinstance(ending, Unwind) for ending in endings.values())
            if unfinished >= concurrency:
                break
            not_begun = [number for number in group.numbers if number not in endings]
            endings |= yield from self._begin(not_begun, room=concurrency - unfinished)
        return endings

    def _begun(self, concurrency: int | None) -> set[int]:
        group, journal = self._group, self._parent.lease.journal
        if concurrency is None or group.record.finished:
            return set(group.numbers)
        return {number for number in group.numbers if journal.has_steps_under(group.path(number))}

    def _follow_one(self, number: int) -> Ending:
        return self._noting_failure(number, self._group.follow_one(number, self._parent.mode, self._gate))

    def _check_one(self, number: int) -> Ending:
        return self._noting_failure(number, self._group.check_one(number, self._gate))

    def _noting_failure(self, number: int, ending: Ending) -> Ending:
        if self._gate and isinstance(ending, Raised):
            self.failures.append((number, ending.error))
        return ending

    def _begin(self, numbers: list[int], room: int) -> Plan[dict[int, Ending]]:
        """Begin branches in order, in as many lanes as there is room for. One that ends gives its lane to the next."""
        waiting = deque(numbers)
        endings: dict[int, Ending] = {}

        def fill_lane(_lane: int) -> None:
            with contextlib.suppress(IndexError):  # Another lane has taken the last.
                while not self.failures:
                    number = waiting.popleft()
                    endings[number] = self._follow_one(number)
                    if isinstance(endings[number], Unwind):
                        return

        yield from self._group.follow(range(min(room, len(numbers))), fill_lane, self._limit)
        if any(isinstance(ending, HasWork) for ending in endings.values()):
            raise HasWork
        return endings

    def _expected_to_move(self) -> set[int]:
        if not self._parent.is_live:
            return set()
        if self._replay.was_restarted:
            return self._replay.moving.get(self._position, set())
        # A single branch needs no check beforehand: it goes last, and meets a change before it does anything.
        woken = {branch_number(self._position, each) for each in self._parent.lease.wakeups.within(self._position)}
        return woken if len(woken) == 1 else set()

    def _make_way_for(self, unexpected: set[int], expected: set[int]) -> Plan[None]:
        """Restart the body, so that the branches whose check has found work can do it."""
        was_checked_before_the_restart = self._replay.was_restarted and self._position in self._replay.moving
        if was_checked_before_the_restart and self._parent.is_live:
            self._replay.has_work_left = True  # A timer has just come due. Restarting for each could never end.
            return
        yield from self._group.follow(expected, self._check_one)
        self._replay.moving[self._position] = expected | unexpected
        raise Restart if self._parent.is_live else HasWork

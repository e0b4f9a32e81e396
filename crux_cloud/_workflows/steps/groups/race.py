"""`step.race`: the first branch to end wins, as `replay/standings.py` judges that."""

from __future__ import annotations

import json
from typing import Any, cast

from crux_cloud._util import END_OF_TIME
from crux_cloud._workflows.replay import Branch, Ending, Gate, Plan, Race, Raised, Returned, Standing
from crux_cloud._workflows.unwinding import HasWork, Suspend, Unwind

from .group import Group

_AT_ONCE = 32


def plan_race(group: Group, name: str, labels: list[str]) -> Plan[tuple[str, Any] | Raised]:
    yield from group.open(name, "race", json.dumps(labels))
    winner = group.record.winner
    if winner is None:
        winner, ending = yield from _find_winner(group)
        yield from group.decide(winner)
    else:
        ending = yield from group.follow_the_winner(winner)
    if isinstance(ending, Raised):
        return (yield from group.fail([ending.error]))
    yield from group.complete()
    return labels[winner], ending.value


def _find_winner(group: Group) -> Plan[tuple[int, Returned | Raised]]:
    """Follow the branches, and return the winner's number and ending. It suspends while that is still open."""
    parent, replay = group.parent, group.parent.replay
    if not parent.is_live:
        checked = yield from group.follow(group.numbers, group.check_one)
        raise Suspend if all(isinstance(ending, Suspend) for ending in checked.values()) else HasWork

    race = replay.races.setdefault(group.record.position, Race())
    gate = Gate(race.lets_act)

    def follow_one(number: int) -> Ending:
        ending = group.follow_one(number, parent.mode, gate)
        if not isinstance(ending, Unwind):
            race.ended.setdefault(number, cast(Standing, group.branches[number].standing))
        return ending

    blocked_before = _count_blocked_by_outer_groups(parent)
    endings = yield from group.follow(group.numbers, follow_one, _AT_ONCE if race.leader else 1)
    is_blocked_from_outside = _count_blocked_by_outer_groups(parent) > blocked_before
    if race.leader:
        if is_blocked_from_outside:
            raise Suspend
        race.leader = None  # The leaders have had their turn, and time has passed for the others.
        parent.suspend_with_work_left()
    if contenders := [standing for standing in gate.blocked if standing and race.is_still_in(standing)]:
        _give_the_leaders_a_turn(parent, race, group.record.position, contenders)
        if is_blocked_from_outside:
            raise Suspend
        parent.suspend_with_work_left()

    winner = race.first_to_end()
    some_branch_may_be_behind = replay.has_work_left
    if winner is None or some_branch_may_be_behind:
        raise Suspend
    ending = endings[winner]
    if isinstance(ending, Unwind):
        raise Suspend
    return winner, ending


def _count_blocked_by_outer_groups(parent: Branch) -> int:
    return sum(len(gate.blocked) for gate in parent.gates)


def _give_the_leaders_a_turn(parent: Branch, race: Race, position: str, contenders: list[Standing]) -> None:
    """Let the leading branches act in the next replay, until another branch's timer or wake-up comes."""
    race.leader = min(contenders, key=lambda standing: (standing.woken, -standing.clock))
    paused = parent.replay.paused_under(f"{position}.")
    race.next_timer = min((each.wake_at for each in paused.values() if each.wake_at), default=END_OF_TIME)
    for each in paused:
        parent.lease.wakeups.make_urgent(each)

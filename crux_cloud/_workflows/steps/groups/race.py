"""`step.race`: the first branch to end wins, as `standings.py` judges that."""

from __future__ import annotations

import json
from functools import partial
from typing import Any, cast

from crux_cloud._util import END_OF_TIME
from crux_cloud._workflows.replay import Branch, Gate, Plan, Race, Raised, Returned, Standing
from crux_cloud._workflows.unwinding import HasWork, Suspend, Unwind

from .group import Ending, Group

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
    parent, replay, position = group.parent, group.parent.replay, group.record.position
    if parent.only_checking:
        checked = yield from group.follow(group.numbers, partial(group.follow_one, only_checking=True))
        raise Suspend if all(isinstance(ending, Suspend) for ending in checked.values()) else HasWork

    race = replay.races.setdefault(position, Race())
    gate, held_above = Gate(race.lets_act), sum(len(each.blocked) for each in parent.gates)

    def follow_one(number: int) -> Ending:
        ending = group.follow_one(number, only_checking=False, gate=gate)
        if not isinstance(ending, Unwind):
            race.ended.setdefault(number, cast(Standing, group.branches[number].standing))
        return ending

    endings = yield from group.follow(group.numbers, follow_one, _AT_ONCE if race.leader else 1)
    is_held_from_above = sum(len(each.blocked) for each in parent.gates) > held_above
    if race.leader:
        if not is_held_from_above:  # The leaders have had their turn, and time has passed for the others.
            race.leader, replay.has_work_left = None, True
        raise Suspend
    if contenders := [standing for standing in gate.blocked if standing and race.is_still_in(standing)]:
        _give_the_leaders_a_turn(parent, race, position, contenders)
        replay.has_work_left |= not is_held_from_above
        raise Suspend
    winner = race.first_to_end()
    some_branch_may_be_behind = replay.has_work_left
    if winner is None or some_branch_may_be_behind or isinstance(ending := endings[winner], Unwind):
        raise Suspend
    return winner, ending


def _give_the_leaders_a_turn(parent: Branch, race: Race, position: str, contenders: list[Standing]) -> None:
    """It lasts until another branch's timer or wake-up comes."""
    race.leader = min(contenders, key=lambda standing: (standing.woken, -standing.clock))
    paused = parent.replay.paused_under(f"{position}.")
    race.next_timer = min((each.wake_at for each in paused.values() if each.wake_at), default=END_OF_TIME)
    for each in paused:
        parent.lease.interrupt_on(each)

"""A machine's states as they were declared."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from crux_cloud._errors import ConfigError, quote
from crux_cloud._util import check_label, check_name, to_millis

States = Mapping[str, Mapping[str, Mapping[Any, str]]]


class Timer(NamedTuple):
    after: int
    event: str


class State(NamedTuple):
    targets: dict[str, str]
    """By event."""
    timers: list[Timer]
    """The soonest first."""


def read_states(machine: str, initial: str, states: States) -> dict[str, State]:
    def refuse(reason: str) -> ConfigError:
        return ConfigError(f"Machine {machine!r} is refused: {reason}.", code="invalid_machine")

    if not isinstance(states, Mapping) or not states:
        raise refuse("states must be a dict of each state's name and definition")
    table = {}
    for state, definition in states.items():
        check_name(f"{machine}.{check_label(state, 'State')}", "The event name for a state,")
        if "." in state:
            raise refuse(f"the state {state!r} has a dot, and must be one segment of its event's name")
        is_a_dict = isinstance(definition, Mapping) and set(definition) <= {"on", "after"}
        if not (is_a_dict and all(isinstance(part, Mapping) for part in definition.values())):
            form = "{'on': {event: target}, 'after': {duration: event}}"
            raise refuse(f"the state {state!r} must be {{}} or {{'on': {{event: target}}}}, or with timers {form}")
        targets = {check_label(event, "A machine's event"): to for event, to in definition.get("on", {}).items()}
        timers = [Timer(to_millis(duration), event) for duration, event in definition.get("after", {}).items()]
        for timer in timers:
            if timer.event not in list(targets):
                raise refuse(f"a timer of {state!r} sends {quote(timer.event)}, which its 'on' doesn't take")
        if len({timer.after for timer in timers} - {0}) < len(timers):
            raise refuse(f"the timers of {state!r} must each have a different duration, of more than zero")
        table[state] = State(targets, sorted(timers))
    known = f"the states are {', '.join(table)}"
    if initial not in list(table):
        raise refuse(f"the initial state {quote(initial)} is unknown; {known}")
    for state, (targets, _) in table.items():
        for event, target in targets.items():
            if target not in list(table):
                raise refuse(f"{event!r} in {state!r} leads to the unknown state {quote(target)}; {known}")
    return table

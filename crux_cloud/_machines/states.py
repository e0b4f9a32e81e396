"""A machine's states as they were declared."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from crux_cloud._errors import ConfigError, quote
from crux_cloud._util import check_label, check_name, to_millis

States = Mapping[str, Mapping[str, Mapping[Any, str]]]


class Timer(NamedTuple):
    """Sends `event` once an instance has been in its state for `after` milliseconds."""

    after: int
    event: str


class State(NamedTuple):
    targets: dict[str, str]
    """The state to which each event leads."""
    timers: list[Timer]
    """The soonest comes first."""

    def timer_after(self, elapsed: int) -> Timer | None:
        """Return the first timer that is due later than this many milliseconds into the state, if any."""
        return next((timer for timer in self.timers if timer.after > elapsed), None)


def read_states(machine: str, initial: str, states: States) -> dict[str, State]:
    """Check a machine's declaration, and return its states by name."""
    if not isinstance(states, Mapping) or not states:
        raise _refusal(machine, "states must be a dict of each state's name and definition")
    table = {name: _read_state(machine, name, definition) for name, definition in states.items()}
    names = list(table)  # In a list, since what is looked up may not be hashable.
    known = f"the states are {', '.join(names)}"
    if initial not in names:
        raise _refusal(machine, f"the initial state {quote(initial)} is unknown; {known}")
    for name, state in table.items():
        for event, target in state.targets.items():
            if target not in names:
                raise _refusal(machine, f"{event!r} in {name!r} leads to the unknown state {quote(target)}; {known}")
    return table


def _read_state(machine: str, name: str, definition: Mapping[str, Mapping[Any, str]]) -> State:
    check_name(f"{machine}.{check_label(name, 'State')}", "The event name for a state,")
    if "." in name:
        raise _refusal(machine, f"the state {name!r} has a dot, and must be one segment of its event's name")
    has_known_keys = isinstance(definition, Mapping) and set(definition) <= {"on", "after"}
    if not (has_known_keys and all(isinstance(part, Mapping) for part in definition.values())):
        form = "{'on': {event: target}, 'after': {duration: event}}"
        reason = f"the state {name!r} must be {{}} or {{'on': {{event: target}}}}, or with timers {form}"
        raise _refusal(machine, reason)
    targets = {check_label(event, "A machine's event"): to for event, to in definition.get("on", {}).items()}
    timers = [Timer(to_millis(duration), event) for duration, event in definition.get("after", {}).items()]
    for timer in timers:
        if timer.event not in list(targets):
            raise _refusal(machine, f"a timer of {name!r} sends {quote(timer.event)}, which its 'on' doesn't take")
    durations = {timer.after for timer in timers}
    if 0 in durations or len(durations) < len(timers):
        raise _refusal(machine, f"the timers of {name!r} must each have a different duration, of more than zero")
    return State(targets, sorted(timers))


def _refusal(machine: str, reason: str) -> ConfigError:
    return ConfigError(f"Machine {machine!r} is refused: {reason}.", code="invalid_machine")

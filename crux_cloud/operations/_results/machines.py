"""The results of the operations on state machines."""

from typing import Any

from typing_extensions import TypedDict

from .common import Timestamp


class MachineDefinition(TypedDict):
    initial: str | None
    """It is None for a machine that the app no longer declares."""
    transitions: dict[str, dict[str, str]]
    """For each state, the state that each event leads to."""


class TransitionReport(TypedDict):
    """The fields of a `Transition`."""

    from_state: str
    to_state: str
    event: str
    event_id: str
    at: Timestamp


class PendingTimer(TypedDict):
    """The event that an instance will be sent, unless it moves first."""

    event: str
    at: Timestamp
    run: str


class InstanceDetails(MachineDefinition):
    machine: str
    id: str
    state: str
    version: int
    data: Any
    since: Timestamp | None
    timer: PendingTimer | None
    history: list[TransitionReport]
    next: int | None
    """The `before` for the next page of `history`."""


class InstanceSummary(TypedDict):
    machine: str
    id: str
    state: str
    since: Timestamp | None
    preview: str
    """The beginning of the data's JSON."""


class InstancePage(TypedDict):
    instances: list[InstanceSummary]
    next: str | None
    """The `after` for the next page."""


class RecentTransition(TypedDict):
    id: str
    """The instance's id."""
    event_id: str
    name: str
    """The name of the event that announced the transition."""
    at: Timestamp


class RecentTransitions(TypedDict):
    transitions: list[RecentTransition]

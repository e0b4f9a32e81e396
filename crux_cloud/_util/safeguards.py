"""The protocol's safeguards by name, so that a test can switch one off and show which promise then breaks."""

from enum import StrEnum


class Safeguard(StrEnum):
    RECONCILE_EVENTS = "reconcile-events"
    """The relay checks each new event against the waiters that its emit may have missed."""
    RECONCILE_WAITERS = "reconcile-waiters"
    """The relay checks each new waiter against the events that its scan may have missed."""
    SEEN_CHECK = "seen-check"
    """An emit delivers only to a waiter that has seen every earlier event."""
    SCAN_BEFORE_TIMEOUT = "scan-before-timeout"
    """A wait times out only after a scan that began past its deadline."""
    SUSPEND_GUARD = "suspend-guard"
    """A run isn't suspended if it was woken during its lease."""
    FIRST_WRITER_WINS = "first-writer-wins"
    """A step's record is stored only over the revision that its writer read."""
    WATCHDOG = "watchdog"
    """The sweeper sends a message for a run that should have moved."""
    SECOND_WALK = "second-walk"
    """The sweeper comes back to the due runs that a visit, or a timer's message, should have moved."""
    PUT_BACK = "put-back"
    """The wake-ups that a worker had taken are put back if it is cut short."""
    SAME_ID_RETRY = "same-id-retry"
    """Once a try has gone unanswered, an emit keeps its event's id."""


SWITCHED_OFF: set[Safeguard] = set()
"""Only tests add to it."""

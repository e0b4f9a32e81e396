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
    COUNT_HOLDERS = "count-holders"
    """Whoever has taken or been given a slot counts the holders before it starts."""
    CALL_ON_QUEUING = "call-on-queuing"
    """Whoever joins a line then calls up its oldest, in case a slot came free meanwhile."""
    START_ON_TIME = "start-on-time"
    """A start that has missed its reserved time under a rate reserves another."""
    AUDIT_LINES = "audit-lines"
    """The sweeper frees a slot whose holder no longer wants it."""
    BUNDLE_ONCE = "bundle-once"
    """An event that is put in a bundle after its commit is marked, so that it can't be put there again."""
    NEWEST_WINS = "newest-wins"
    """A debounce drops an event that is older than the last one that it has run."""
    ARRIVALS = "arrivals"
    """A run doesn't take a key that an older run has announced itself for."""
    SAME_ID_RETRY = "same-id-retry"
    """Once a try has gone unanswered, an emit keeps its event's id."""


SWITCHED_OFF: set[Safeguard] = set()
"""Only tests add to it."""

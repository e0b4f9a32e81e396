"""One observer of what the engine does. The log, the metrics and `crux dev` all listen to it."""

from .happenings import (
    AttemptFailed,
    CallbackFailed,
    EventDelivered,
    EventStored,
    RunCreated,
    RunEnded,
    RunRetried,
    RunStalled,
    RunTakenAway,
    StepRecorded,
    SubscriberFailed,
    SweepEnded,
    SweepFailed,
)
from .listeners import listen, tell, telling

__all__ = [
    "AttemptFailed",
    "CallbackFailed",
    "EventDelivered",
    "EventStored",
    "RunCreated",
    "RunEnded",
    "RunRetried",
    "RunStalled",
    "RunTakenAway",
    "StepRecorded",
    "SubscriberFailed",
    "SweepEnded",
    "SweepFailed",
    "listen",
    "tell",
    "telling",
]

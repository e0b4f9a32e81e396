"""One observer of what the engine does. The log, the metrics and `crux dev` all listen to it."""

from .happenings import (
    AttemptFailed,
    CallbackFailed,
    ChangeRelayed,
    EventStored,
    ProgressSet,
    RunCreated,
    RunEnded,
    RunRetried,
    RunStalled,
    RunTakenAway,
    StepRecorded,
    SubscriberFailed,
    SweepEnded,
    SweepFailed,
    WaitFoundEnded,
)
from .listeners import listen, tell, telling

__all__ = [
    "AttemptFailed",
    "CallbackFailed",
    "ChangeRelayed",
    "EventStored",
    "ProgressSet",
    "RunCreated",
    "RunEnded",
    "RunRetried",
    "RunStalled",
    "RunTakenAway",
    "StepRecorded",
    "SubscriberFailed",
    "SweepEnded",
    "SweepFailed",
    "WaitFoundEnded",
    "listen",
    "tell",
    "telling",
]

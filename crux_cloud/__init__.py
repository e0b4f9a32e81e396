"""Durable events and workflows on your own AWS account."""

from ._app import App
from ._client import Client
from ._errors import (
    ConfigError,
    CruxError,
    Issue,
    RunError,
    SignalError,
    StepError,
    StoreError,
    TransitionError,
    WriteError,
)
from ._events import Signal, View, to_eventbridge
from ._machines import Machine
from ._types import Event, Failure, InboundEvent, Receipt, Run, StepInfo, Transition, Wait
from ._user_code import NonRetryableError, RetryAfterError
from ._workflows import Step, Workflow

__all__ = [
    "App",
    "Client",
    "ConfigError",
    "CruxError",
    "Event",
    "Failure",
    "InboundEvent",
    "Issue",
    "Machine",
    "NonRetryableError",
    "Receipt",
    "RetryAfterError",
    "Run",
    "RunError",
    "Signal",
    "SignalError",
    "Step",
    "StepError",
    "StepInfo",
    "StoreError",
    "Transition",
    "TransitionError",
    "View",
    "Wait",
    "Workflow",
    "WriteError",
    "to_eventbridge",
]

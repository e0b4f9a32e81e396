"""Durable events and workflows on your own AWS account."""

from .app import App
from .client import Client
from .events._forwarding import to_eventbridge
from .events._signals import Signal, View
from .machines._machine import Machine
from .values._errors import (
    ConfigError,
    CruxError,
    Issue,
    NonRetryableError,
    RetryAfterError,
    RunError,
    SignalError,
    StepError,
    StoreError,
    TransitionError,
    WriteError,
)
from .values._records import Event, Failure, InboundEvent, Receipt, Run, StepInfo, Transition, Wait
from .workflows._step import Step
from .workflows._workflow import Workflow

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

"""Durable events and workflows on your own AWS account."""

from typing import TYPE_CHECKING

from ._app import App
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
from ._limits import Limit
from ._machines import Machine
from ._types import (
    Answer,
    AnswerReceipt,
    Attempt,
    Event,
    Failure,
    InboundEvent,
    Instance,
    Receipt,
    Run,
    StepInfo,
    Transition,
    Wait,
)
from ._user_code import NonRetryableError, RetryAfterError, current_attempt
from ._workflows import Batch, Debounce, Question, Retry, Step, Workflow

if TYPE_CHECKING:
    from ._client import AsyncClient, Client
    from ._workflows import TypedAsyncStep as AsyncStep
else:
    from ._workflows import AsyncStep

    def __getattr__(name: str) -> object:
        """Import the clients on first use, so that they add nothing to a worker's cold start."""
        if name not in ("AsyncClient", "Client"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._client import AsyncClient, Client

        return Client if name == "Client" else AsyncClient

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Answer",
    "AnswerReceipt",
    "App",
    "AsyncClient",
    "AsyncStep",
    "Attempt",
    "Batch",
    "Client",
    "ConfigError",
    "CruxError",
    "Debounce",
    "Event",
    "Failure",
    "InboundEvent",
    "Instance",
    "Issue",
    "Limit",
    "Machine",
    "NonRetryableError",
    "Question",
    "Receipt",
    "Retry",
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
    "current_attempt",
    "to_eventbridge",
]

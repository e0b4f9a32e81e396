"""Names for annotations: the types that the public API takes and returns, beyond those in `crux_cloud` itself."""

from crux_cloud._app import Events, Runs, Schedules
from crux_cloud._client import AsyncRemoteRuns, RemoteRuns
from crux_cloud._events import Callback, On, Rewrite, Writes
from crux_cloud._http import WebhookScheme
from crux_cloud._limits import LimitKey
from crux_cloud._machines import States
from crux_cloud._types import Guarantee, OmittedField, RunStatus, Schedule, StepKind, StepStatus, UpdateKind, WaitKind
from crux_cloud._util import Duration, Tags
from crux_cloud._workflows import (
    DeclaresBatchedWorkflow,
    DeclaresTriggeredWorkflow,
    DeclaresWorkflow,
    Exceptions,
    KeyOfEvent,
    OnConflict,
    RunOptions,
    Since,
    WorkflowOptions,
)

__all__ = [
    "AsyncRemoteRuns",
    "Callback",
    "DeclaresBatchedWorkflow",
    "DeclaresTriggeredWorkflow",
    "DeclaresWorkflow",
    "Duration",
    "Events",
    "Exceptions",
    "Guarantee",
    "KeyOfEvent",
    "LimitKey",
    "OmittedField",
    "On",
    "OnConflict",
    "RemoteRuns",
    "Rewrite",
    "RunOptions",
    "RunStatus",
    "Runs",
    "Schedule",
    "Schedules",
    "Since",
    "States",
    "StepKind",
    "StepStatus",
    "Tags",
    "UpdateKind",
    "WaitKind",
    "WebhookScheme",
    "WorkflowOptions",
    "Writes",
]

"""What a workflow's code is given: `Step`, `AsyncStep`, `Workflow` and the decorators' types."""

from typing import TYPE_CHECKING

from .async_step import AsyncStep
from .decorators import DeclaresBatchedWorkflow, DeclaresTriggeredWorkflow, DeclaresWorkflow, WorkflowOptions
from .step import RunOptions, Since, Step, current_step
from .step_functions import declare_step
from .workflow import Workflow, definition_of, start_run

if TYPE_CHECKING:
    from .async_signatures import TypedAsyncStep

__all__ = [
    "AsyncStep",
    "DeclaresBatchedWorkflow",
    "DeclaresTriggeredWorkflow",
    "DeclaresWorkflow",
    "RunOptions",
    "Since",
    "Step",
    "TypedAsyncStep",
    "Workflow",
    "WorkflowOptions",
    "current_step",
    "declare_step",
    "definition_of",
    "start_run",
]

"""How a replay of a run comes out."""

from __future__ import annotations

from typing import NamedTuple

from crux_cloud._store import RunRecord
from crux_cloud._types import Failure, RunStatus
from crux_cloud._workflows.declaring import Definition


class Completed(NamedTuple):
    output: str


class Continued(NamedTuple):
    """The run completes, and its successor is created."""

    definition: Definition
    input: str
    inheritance: str


class Failed(NamedTuple):
    reason: Failure
    position: str | None = None
    """The position of the step whose failure ended the run, where a retry goes on."""
    misfit: str | None = None
    """Why the code can't get through what the run has recorded, if that is the cause. It quotes no data."""


class Cancelled(NamedTuple):
    reason: Failure


class Skipped(NamedTuple):
    reason: Failure


class Suspended(NamedTuple):
    wake_at: int | None
    """The run's earliest timer."""
    open_from: str | None
    """The position of its first step that an event or a child will wake."""
    has_work_left: bool
    """Whether some branch stopped short of work that it could have done."""


Ended = Completed | Continued | Failed | Cancelled | Skipped
Outcome = Ended | Suspended

STATUS_OF: dict[type, RunStatus] = {
    Completed: "completed",
    Continued: "completed",
    Failed: "failed",
    Cancelled: "cancelled",
    Skipped: "skipped",
}


def timed_out(run: RunRecord) -> Failed:
    return Failed(Failure("timed_out", f"The run outlasted the timeout= of workflow {run.workflow!r}."))

"""A run's `stopping`: the outcome that it will have once its steps, children and undos have finished."""

from __future__ import annotations

import json

from crux_cloud._store import RunRecord
from crux_cloud._types import Failure
from crux_cloud._util import new_token

from .failures import read_failure, write_failure
from .outcomes import STATUS_OF, Cancelled, Failed

ANCESTOR_STOPPED = Failure("cancelled", "Its parent had ended, and a run above that was stopped or taken back.")
"""This is the reason that a run is given when a cancel comes to it through a parent that has ended."""


def write_stop(outcome: Failed | Cancelled, request: str | None = None) -> str:
    """Make a run's `stopping`. The token lets its writer know its own write.

    `request` names whatever asked for the stop. By default the token does.
    """
    position = outcome.position if isinstance(outcome, Failed) else None
    token = new_token()[:8]
    return json.dumps([STATUS_OF[type(outcome)], write_failure(outcome.reason), position, token, request or token])


def request_of(stopping: str) -> str:
    """Return what asked for the stop. Release 0.2 stored only the token."""
    _status, _reason, _position, token, *request = json.loads(stopping)
    return str(request[0] if request else token)


def read_stop(stopping: str) -> Failed | Cancelled:
    status, reason, position, *_ = json.loads(stopping)
    return Failed(read_failure(reason), position) if status == "failed" else Cancelled(read_failure(reason))


def request_by(parent: RunRecord) -> str:
    """Name the request under which a run cancels its children. It is new each time that the run is reopened.

    A cancelled child passes its own on, since the run that asked may come to the same descendants after its end.
    """
    if parent.parent and parent.stopping and isinstance(read_stop(parent.stopping), Cancelled):
        return request_of(parent.stopping)
    return f"{parent.id}:{parent.retries}"


def parent_stopped(parent_id: str, *, has_failed: bool) -> Failure:
    """Make the reason that a stopping run's children are given."""
    return Failure("cancelled", f"Its parent, run {parent_id}, {'failed' if has_failed else 'was cancelled'}.")


def parent_taken_back(parent_id: str) -> Failure:
    """Make the reason that the children of a repaired run's later steps are given."""
    return Failure("cancelled", f"Its parent, run {parent_id}, was taken back to an earlier step.")

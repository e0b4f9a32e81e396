"""Waiting for a run to end, from outside it."""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from crux_cloud._errors import RunError
from crux_cloud._store import RunRecord
from crux_cloud._types import Run
from crux_cloud._util import SECOND, Backoff, Duration, to_millis

AnyRun = TypeVar("AnyRun", Run, RunRecord)

BETWEEN_POLLS = Backoff(first=20, longest=SECOND, factor=1.5)


def await_end(read: Callable[[str], AnyRun], run_id: str, timeout: Duration | None) -> AnyRun:
    """The run once it has ended or, if it continues as new, the last of its successors."""
    give_up = float("inf") if timeout is None else time.monotonic() + to_millis(timeout) / 1000
    for polls in count(1):
        while (run := read(run_id)).continued_as:
            run_id = run.continued_as
        if run.finished_at if isinstance(run, Run) else run.ended:
            break
        if time.monotonic() >= give_up:
            raise RunError(f"Run {run.id} is still {run.status} at the timeout.", code="timeout", run_id=run.id)
        time.sleep(max(min(BETWEEN_POLLS.delay(polls) / 1000, give_up - time.monotonic()), 0))
    return run

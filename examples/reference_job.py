"""The job that the benchmarks measure."""

import time
import uuid
from collections.abc import Callable
from typing import Any

from crux_cloud import App, Event, Step


def install(app: App) -> None:
    @app.workflow("reference-job", on="reference.started")
    def job(step: Step, event: Event) -> int:
        total = 0
        for number in range(5):
            total = step.run(f"step-{number}", lambda n: n + 1, total)
        step.wait_for_event("release", "reference.released", match={"job": event.payload["job"]}, timeout="7d")
        return total


def run_job(app: App, until: Callable[[str, str], object], **extra: Any) -> tuple[str, list[float]]:
    """`until(run_id, status)` returns once the run is there. Gives the run's id, and each phase's seconds."""
    job, marks = str(uuid.uuid4()), [time.perf_counter()]
    (run_id,) = app.emit("reference.started", {"job": job, **extra}, idempotency_key=job).run_ids
    marks.append(time.perf_counter())
    until(run_id, "waiting")
    marks.append(time.perf_counter())
    woken = app.emit("reference.released", {"job": job, **extra}, idempotency_key=job).woken
    marks.append(time.perf_counter())
    if woken != 1:
        raise RuntimeError(f"The release woke {woken} runs.")
    until(run_id, "completed")
    marks.append(time.perf_counter())
    return run_id, [marks[n + 1] - marks[n] for n in range(4)]

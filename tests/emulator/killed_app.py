"""The app whose workers are killed. Each call of a step's function leaves a line in a file that outlives it."""

import json
import os
import time
import uuid
from pathlib import Path

from crux_cloud import App

PARTS = 3
JOBS_AT_ONCE = 8

app = App("killed")
slots, one_part = app.limit("jobs", concurrency=JOBS_AT_ONCE), app.limit("parts", concurrency=1)


def note(file, **fields):
    # One short append is atomic, so a kill leaves a whole line or none.
    with Path(os.environ["NOTES"], file).open("ab", buffering=0) as notes:
        notes.write(json.dumps(fields).encode() + b"\n")


def effect(job, name):
    """Returns what tells this call from any other, so the output shows which call was recorded."""
    call = uuid.uuid4().hex
    note("calls", job=job, step=name, call=call, began=time.monotonic())
    time.sleep(0.1)
    note("returns", call=call, at=time.monotonic())
    return call


@app.workflow("child")
def child(step, job):
    return step.run("child", effect, job, "child")


@app.workflow("job", on="job.created", limit=slots)
def job(step, event):
    job, parts = event.payload, []
    calls = {"first": step.run("first", effect, job, "first")}
    for n in range(PARTS):
        parts.append(step.wait_for_event(f"wait-{n}", "job.part", match={"job": job}, timeout="1h").payload["part"])
        calls[f"part-{n}"] = step.run(f"part-{n}", effect, job, f"part-{n}", limit=one_part.per(str(job % 2)))
        step.emit(f"emit-{n}", "job.progressed", [job, n])
    calls["child"], calls["branch"] = step.all(
        "both",
        [
            lambda step: step.invoke("child", child, job),
            lambda step: step.sleep("nap", "1s") or step.run("branch", effect, job, "branch"),
        ],
    )
    return {"job": job, "parts": parts, "calls": calls}

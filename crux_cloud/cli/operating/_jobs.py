"""Replays and erasures: showing what one would touch, asking, and following it. The stack's workers do the work."""

import sys
import time
from collections.abc import Callable

import click
from rich.console import Console

from crux_cloud._errors import RunError
from crux_cloud._types import LIVE

from ._connection import Call, Json
from ._output import json_option, print_json, remark, say

_SECONDS_BETWEEN_LOOKS = 0.5

Describe = Callable[[Json], str]
"""Gives a job's counts in words."""
Explain = Callable[[Json], None]
"""Remarks on what the counts say was left."""


def job_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        click.option("--resume", metavar="RUN", help="Go on with one that was interrupted."),
        click.option("--dry-run", is_flag=True, help="Only show what it would touch."),
        click.option("--yes", "-y", is_flag=True, help="Don't ask first."),
    ):
        command = option(command)
    return command


def carry_out(
    call: Call,
    start: Callable[..., Json],
    describe: Describe,
    explain: Explain = lambda _: None,
    *,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> Json:
    """`start` takes `dry_run`. Returns the counts."""
    if dry_run or not yes:
        preview = _follow(call, start(dry_run=True), describe, is_a_preview=True)
        if dry_run:
            print_json(preview) if as_json else say(f"It would touch {describe(preview['counts'])}.")
        else:
            remark(f"It would touch {describe(preview['counts'])}.")
        explain(preview["counts"])
        if dry_run:
            return {}
        click.confirm("Go on?", abort=True, err=True)
    return _finish(call, start(dry_run=False), describe, explain, as_json=as_json)


def resume_job(
    call: Call, run_id: str, workflow: str, describe: Describe, explain: Explain = lambda _: None, *, as_json: bool
) -> Json:
    if (found := call("job", id=run_id)["workflow"]) != workflow:
        raise RunError(f"Run {run_id} is of {found}, which this command can't resume.", code="not_found")
    return _finish(call, call("pause_job", id=run_id, paused=False), describe, explain, as_json=as_json)


def _finish(call: Call, job: Json, describe: Describe, explain: Explain, *, as_json: bool) -> Json:
    job = _follow(call, job, describe, is_a_preview=False)
    print_json(job) if as_json else say(f"Done: {describe(job['counts'])}.")
    explain(job["counts"])
    return dict(job["counts"])


def _follow(call: Call, job: Json, describe: Describe, *, is_a_preview: bool) -> Json:
    doing, console, shown = "Counting" if is_a_preview else f"Run {job['id']}", Console(stderr=True), ""
    try:
        with console.status(doing) as spinner:
            while job["status"] in LIVE:
                counts = job["counts"]
                looked_at = (
                    f", of {examined:,} looked at" if (examined := counts.get("examined", counts.get("read"))) else ""
                )
                line = f"{doing}: {describe(counts)}{looked_at}" if counts else f"{doing}: waiting for a worker"
                if line != shown:
                    spinner.update(line) if sys.stderr.isatty() else remark(line)
                shown = line
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                job = call("job", id=job["id"])
    except KeyboardInterrupt:
        if is_a_preview:
            call("cancel", id=job["id"])
        else:
            call("pause_job", id=job["id"])
            remark(f"Paused. To go on, add --resume {job['id']}. To give up: crux runs cancel {job['id']}")
        raise
    if job["status"] != "completed":
        raise RunError(f"Run {job['id']} has {job['status']}. {job['error']}", code=f"run_{job['status']}")
    return job

"""Jobs, such as erasures: showing what one would touch, asking, and following it. The stack's workers do the work."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from crux_cloud._errors import RunError
from crux_cloud._types import LIVE
from crux_cloud.cli.output import print_json, progress, remark, say

from ._options import json_option

if TYPE_CHECKING:
    from crux_cloud.operations import JobReport, Json, Operator


_SECONDS_BETWEEN_READS = 0.5

Describe = Callable[["Json"], str]
"""Returns a job's counts in words."""
Explain = Callable[["Json"], None]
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
    operator: Operator,
    start: Callable[..., JobReport],
    describe: Describe,
    explain: Explain = lambda _: None,
    *,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> Json:
    """Show what a job would touch and ask, unless `yes`. Then run the job, and return its counts.

    `start` starts the job, and takes `dry_run`. A dry run returns no counts.
    """
    if dry_run or not yes:
        preview = _follow(operator, start(dry_run=True), describe, is_a_preview=True)
        if dry_run and as_json:
            print_json(preview)
        elif dry_run:
            say(f"It would touch {describe(preview['counts'])}.")
        else:
            remark(f"It would touch {describe(preview['counts'])}.")
        explain(preview["counts"])
        if dry_run:
            return {}
        click.confirm("Go on?", abort=True, err=True)
    return _finish(operator, start(dry_run=False), describe, explain, as_json=as_json)


def resume_job(
    operator: Operator,
    run_id: str,
    workflow: str,
    describe: Describe,
    explain: Explain = lambda _: None,
    *,
    as_json: bool,
) -> Json:
    """Have a paused job of that workflow go on, follow it to its end, and return its counts."""
    found = operator.job(id=run_id)["workflow"]
    if found != workflow:
        raise RunError(f"Run {run_id} is of {found}, which this command can't resume.", code="not_found")
    return _finish(operator, operator.pause_job(id=run_id, paused=False), describe, explain, as_json=as_json)


def _finish(operator: Operator, job: JobReport, describe: Describe, explain: Explain, *, as_json: bool) -> Json:
    job = _follow(operator, job, describe, is_a_preview=False)
    if as_json:
        print_json(job)
    else:
        say(f"Done: {describe(job['counts'])}.")
    explain(job["counts"])
    return job["counts"]


def _follow(operator: Operator, job: JobReport, describe: Describe, *, is_a_preview: bool) -> JobReport:
    """Show the job's progress until it has completed. Ctrl-C cancels a preview, and pauses a real job."""
    label = "Counting" if is_a_preview else f"Job {job['id']}"
    try:
        with progress() as show:
            while job["status"] in LIVE:
                counts = job["counts"]
                show(f"{label}: {_progress(counts, describe)}", counts.get("read", 0), counts.get("total"))
                time.sleep(_SECONDS_BETWEEN_READS)
                job = operator.job(id=job["id"])
    except KeyboardInterrupt:
        if is_a_preview:
            operator.cancel(id=job["id"])
        else:
            operator.pause_job(id=job["id"])
            remark(f"Paused. To go on, add --resume {job['id']}. To give up: crux runs cancel {job['id']}")
        raise
    if job["status"] != "completed":
        raise RunError(f"Run {job['id']} has {job['status']}. {job['error']}", code=f"run_{job['status']}")
    return job


def _progress(counts: Json, describe: Describe) -> str:
    if not counts:
        return "waiting for a worker"
    examined = counts.get("examined", counts.get("read"))
    return f"{describe(counts)}, of {examined:,} looked at" if examined else describe(counts)

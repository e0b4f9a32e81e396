"""`crux erase`: removing the data of some events, some runs or an instance, and of all that came of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from crux_cloud.cli.operating import carry_out, connected, job_options, match_option, resume_job, tag_option
from crux_cloud.cli.output import remark

if TYPE_CHECKING:
    from crux_cloud.operations import JobReport, Json, Operator


_WHY_LEFT = {
    "unfinished": "They are still live. Wait for their end, or add --cancel.",
    "undos_pending": "A bug has left their undos pending. Retry or cancel them, or add --cancel.",
    "shared": "They work for other people too, and are unfinished, so no erasure cancels them.",
    "awaited": "Their parents have yet to read their outcome.",
    "outside_pattern": "Their input or tags match, which counts only under the pattern '**'. Use that, or --run.",
}


@click.command()
@click.argument("pattern", required=False)
@match_option
@click.option("--run", "run_id", metavar="RUN", help="This run, in place of events.")
@tag_option("The runs with this tag, in place of events.")
@click.option("--machine", nargs=2, metavar="NAME ID", help="This instance, in place of events.")
@click.option(
    "--cancel", is_flag=True, help="Cancel the live runs that are this person's alone. They are otherwise left."
)
@job_options
@connected
def command(
    operator: Operator,
    pattern: str | None,
    match: Json | None,
    run_id: str | None,
    tags: Json | None,
    machine: tuple[str, str] | None,
    cancel: bool,
    resume: str | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Erase the events of PATTERN that --match, and all that came of them. It can't be undone."""
    if resume:
        counts = resume_job(operator, resume, "crux.erasure", _described, _explain, as_json=as_json)
    else:
        subjects_given = sum(map(bool, (pattern, run_id, tags, machine)))
        if subjects_given != 1 or (pattern is None) != (match is None):
            raise click.UsageError("Give PATTERN with --match, or --tag, or --run, or --machine.")

        def start(dry_run: bool) -> JobReport:
            if machine:
                name, instance_id = machine
                return operator.erase_instance(name=name, id=instance_id, cancel=cancel, dry_run=dry_run)
            if tags:
                return operator.erase_tagged(tags=tags, cancel=cancel, dry_run=dry_run)
            if run_id:
                return operator.erase_run(id=run_id, cancel=cancel, dry_run=dry_run)
            assert pattern is not None and match is not None
            return operator.erase(pattern=pattern, match=match, cancel=cancel, dry_run=dry_run)

        counts = carry_out(operator, start, _described, _explain, yes=yes, dry_run=dry_run, as_json=as_json)
    if counts.get("live"):
        raise click.ClickException("Some of the data is left. Erase again once those runs have ended.")
    if counts.get("schedules_left"):
        raise click.ClickException("Some of the data is left. Erase again once those schedules no longer have it.")


def _explain(counts: Json) -> None:
    for why, left in counts.get("left", {}).items():
        unnamed = left["count"] - len(left["runs"])
        more = f", and {unnamed:,} more" if unnamed > 0 else ""
        remark(f"Left with their data: {' '.join(left['runs'])}{more}. {_WHY_LEFT.get(why, why)}")
    if left := counts.get("schedules_left"):
        named = ", ".join(map(repr, left["ids"]))
        remark(f"Schedules left, since they are other people's too: {left['count']:,} ({named}). Put or delete them.")


def _described(counts: Json) -> str:
    parts = {
        "events": "events",
        "runs": "runs",
        "shared_runs": "shared runs blanked",
        "instances": "machine instances",
        "schedules": "schedules",
        "cancelled": "runs cancelled first",
        "live": "live runs",
    }
    shown = (name for name in parts if counts.get(name) or name in ("events", "runs"))
    return ", ".join(f"{parts[name]}: {counts[name]:,}" for name in shown)

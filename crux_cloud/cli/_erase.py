"""`crux erase`: removing the data of some events, a run or an instance, and of all that came of it."""

from functools import partial

import click

from .operating import Call, Json, carry_out, connected, job_options, match_option, remark, resume_job


@click.command()
@click.argument("pattern", required=False)
@match_option
@click.option("--run", "run_id", metavar="RUN", help="This run, in place of events.")
@click.option("--machine", nargs=2, metavar="NAME ID", help="This instance, in place of events.")
@click.option("--cancel", is_flag=True, help="Cancel the live runs among it, which are otherwise left.")
@job_options
@connected
def command(
    call: Call,
    pattern: str | None,
    match: Json | None,
    run_id: str | None,
    machine: tuple[str, str] | None,
    cancel: bool,
    resume: str | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Erase the events of PATTERN that --match, and all that came of them. It can't be undone."""
    if resume:
        counts = resume_job(call, resume, "crux.erasure", _described, as_json=as_json)
    else:
        if sum(map(bool, (pattern, run_id, machine))) != 1 or (pattern is None) != (match is None):
            raise click.UsageError("Give PATTERN with --match, or --run, or --machine.")
        if machine:
            start = partial(call, "erase_instance", name=machine[0], id=machine[1])
        else:
            start = (
                partial(call, "erase_run", id=run_id)
                if run_id
                else partial(call, "erase", pattern=pattern, match=match)
            )
        counts = carry_out(call, partial(start, cancel=cancel), _described, yes=yes, dry_run=dry_run, as_json=as_json)
    if counts.get("live"):
        remark(f"Still live, and left with their data: {' '.join(counts['live_runs'])}")
        raise click.ClickException("Erase again once they have ended, or add --cancel.")


def _described(counts: Json) -> str:
    parts = {
        "events": "events",
        "runs": "runs",
        "shared_runs": "runs that keep other data",
        "instances": "machine instances",
        "live": "live runs",
    }
    shown = (name for name in parts if counts[name] or name in ("events", "runs"))
    return ", ".join(f"{parts[name]}: {counts[name]:,}" for name in shown)

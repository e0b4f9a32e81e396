"""`crux builds`: the code of each deploy, and the runs that still need it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from crux_cloud.cli.operating import connected, json_option
from crux_cloud.cli.output import heading, moment, print_json, remark, say, table

if TYPE_CHECKING:
    from crux_cloud.operations import Operator


@click.command()
@click.argument("action", type=click.Choice(["list", "prune"]), default="list")
@click.option("--dry-run", is_flag=True, help="With prune, only show what it would delete.")
@json_option
@connected
def command(operator: Operator, action: str, dry_run: bool, as_json: bool) -> None:
    """List the builds with their pinned runs, or prune those that no live or failed run may need."""
    if action == "prune":
        _prune(operator, dry_run=dry_run, as_json=as_json)
    elif dry_run:
        raise click.UsageError("--dry-run goes with prune.")
    else:
        _list(operator, as_json=as_json)


def _list(operator: Operator, *, as_json: bool) -> None:
    listed = operator.builds()
    if as_json:
        print_json(listed)
        return
    builds = listed["builds"]
    rows = (
        [each["build"], each["status"], moment(each["published_at"]), each["pinned"], each["live"], each["failed"]]
        for each in builds
    )
    table(["BUILD", "STATUS", "PUBLISHED", "PINNED", "LIVE", "FAILED"], rows)
    for build in (each for each in builds if each["pinned"]):
        runs = build["pinned_runs"]
        oldest = f", the oldest {len(runs)} of {build['pinned']:,}" if build["pinned"] > len(runs) else ""
        heading(f"Pinned to build {build['build']}{oldest}")
        pins = (
            [run["id"], run["workflow"], moment(pin["since"]), pin["reason"]] for run in runs if (pin := run["pin"])
        )
        table(["RUN", "WORKFLOW", "SINCE", "WHY THE DEPLOYED CODE DOESN'T FIT"], pins)
    if any(each["status"] == "unneeded" for each in builds):
        remark("To delete those that are unneeded: crux builds prune")


def _prune(operator: Operator, *, dry_run: bool, as_json: bool) -> None:
    result = operator.prune_builds(dry_run=dry_run)
    if as_json:
        print_json(result)
    elif result["builds"]:
        say(f"{'It would delete' if dry_run else 'Deleted'} these builds: {', '.join(result['builds'])}")
    else:
        say("Every build is deployed, or may be needed by a run.")

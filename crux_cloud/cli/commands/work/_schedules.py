"""`crux schedules`: listing, changing and deleting schedules."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import click

from crux_cloud.cli.operating import connected, json_option, limit_option, tag_option
from crux_cloud.cli.output import brief, facts, moment, print_json, remark, say, table

if TYPE_CHECKING:
    from crux_cloud.operations import Json, Operator, ScheduleSummary


@click.group()
def command() -> None:
    """List, show, change and delete schedules."""


@command.command("list")
@click.option("--workflow", help="Only this workflow's.")
@tag_option("Only those with this tag.")
@click.option("--failing", is_flag=True, help="Only those that had an error at their last tick.")
@click.option("--after", metavar="ID", help="Only those with later ids than this.")
@limit_option
@json_option
@connected
def list_schedules(
    operator: Operator,
    workflow: str | None,
    tags: Json | None,
    failing: bool,
    after: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List the schedules, in the order of their ids."""
    page = operator.schedules(workflow=workflow, tags=tags, failing=failing, after=after, limit=limit)
    if as_json:
        print_json(page)
        return
    rows = (
        [each["id"], each["workflow"], each["cron"], each["timezone"], moment(each["next_at"]), _note(each)]
        for each in page["schedules"]
    )
    is_filtered = workflow or tags or failing or after
    none = "No schedule matches." if is_filtered else "There are no schedules."
    table(["ID", "WORKFLOW", "CRON", "ZONE", "NEXT", "NOTE"], rows, none)
    if page["next"]:
        remark(f"For more, add --after {shlex.quote(page['next'])}")


def _note(schedule: ScheduleSummary) -> str:
    if schedule["error"]:
        return schedule["error"]["message"]
    return "Declared in the code." if schedule["is_declared"] else ""


@command.command()
@click.argument("id")
@json_option
@connected
def show(operator: Operator, id: str, as_json: bool) -> None:
    """Show a schedule, with its input, its next tick and its last run."""
    schedule = operator.schedule(id=id)
    if as_json:
        print_json(schedule)
        return
    say(f"{id}: {schedule['workflow']}", bold=True)
    facts(
        {
            "Cron": f"{schedule['cron']} ({schedule['timezone']})",
            "Next": moment(schedule["next_at"]),
            "Last run": schedule["last_run_id"],
            "Input": "the time of each tick" if schedule["input"] is None else brief(schedule["input"], 2000),
            "Tags": ", ".join(f"{name}={value}" for name, value in schedule["tags"].items()) or None,
            "Note": _note(schedule) or None,
        }
    )


@command.command()
@click.argument("id")
@click.option("--cron", metavar="EXPRESSION", help="The new times, such as '30 9 * * MON-FRI'.")
@click.option("--timezone", metavar="ZONE", help="The new time zone, such as Europe/Paris.")
@json_option
@connected
def change(operator: Operator, id: str, cron: str | None, timezone: str | None, as_json: bool) -> None:
    """Change when a schedule ticks."""
    if cron is None and timezone is None:
        raise click.UsageError("Give --cron, --timezone or both.")
    schedule = operator.change_schedule(id=id, cron=cron, timezone=timezone)
    if as_json:
        print_json(schedule)
    else:
        say(f"The next tick of {id} is at {moment(schedule['next_at'])}.")


@command.command()
@click.argument("id")
@json_option
@connected
def delete(operator: Operator, id: str, as_json: bool) -> None:
    """Delete a schedule. The runs that it has started go on."""
    deleted = operator.delete_schedule(id=id)
    if as_json:
        print_json(deleted)
    else:
        say(f"Deleted {id}.")

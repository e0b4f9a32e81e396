"""`crux machines`: a state machine's state and history."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

import click

from crux_cloud.cli.operating import connected, json_option, json_value, limit_option
from crux_cloud.cli.output import brief, facts, moment, print_json, remark, say, table

if TYPE_CHECKING:
    from crux_cloud.operations import Operator


@click.group()
def command() -> None:
    """List or show a machine's instances, or send one an event."""


@command.command("list")
@click.argument("name")
@click.option("--state", help="Only those in this state.")
@click.option("--after", metavar="ID", help="Only those with later ids than this.")
@limit_option
@json_option
@connected
def list_instances(
    operator: Operator, name: str, state: str | None, after: str | None, limit: int, as_json: bool
) -> None:
    """List the instances of the machine NAME, in the order of their ids."""
    page = operator.instances(name=name, state=state, after=after, limit=limit)
    if as_json:
        print_json(page)
        return
    rows = ([each["id"], each["state"], moment(each["since"]), each["preview"]] for each in page["instances"])
    table(["ID", "STATE", "SINCE", "DATA"], rows, f"No {name} is {state}." if state else f"There is no {name} yet.")
    if page["next"]:
        remark(f"For more, add --after {shlex.quote(page['next'])}")


@command.command()
@click.argument("name")
@click.argument("id")
@json_option
@connected
def show(operator: Operator, name: str, id: str, as_json: bool) -> None:
    """Show the state, the events that it takes, and the latest transitions."""
    machine = operator.machine(name=name, id=id)
    if as_json:
        print_json(machine)
        return
    say(f"{name} {id}: {machine['state']}", bold=True)
    facts(
        {"Since": moment(machine["since"]), "Data": None if machine["data"] is None else brief(machine["data"], 2000)}
    )
    if machine["state"] in machine["transitions"]:
        takes = [f"{event} (to {state})" for event, state in machine["transitions"][machine["state"]].items()]
        facts({"Takes": ", ".join(takes) or "nothing more"})
    if timer := machine["timer"]:
        facts({"Timer": f"sends {timer['event']} at {moment(timer['at'])}"})
    say()
    rows = (
        [each["event_id"], moment(each["at"]), each["from_state"], each["event"], each["to_state"]]
        for each in machine["history"]
    )
    table(["EVENT", "AT", "FROM", "SENT", "TO"], rows, "It has made no transition.")


@command.command()
@click.argument("name")
@click.argument("id")
@click.argument("event")
@click.option("--key", help="An idempotency key, which makes a repeat harmless.")
@click.option("--expect", metavar="STATE", help="Refuse unless it is in this state.")
@click.option("--data", metavar="JSON", callback=json_value, help="Store this in place of its data.")
@json_option
@connected
def send(
    operator: Operator, name: str, id: str, event: str, key: str | None, expect: str | None, data: Any, as_json: bool
) -> None:
    """Send EVENT to the machine NAME with this ID."""
    transition = operator.send(name=name, id=id, event=event, idempotency_key=key, expect=expect, data=data)
    if as_json:
        print_json(transition)
    else:
        say(f"{name} {id} went from {transition['from_state']} to {transition['to_state']}.")

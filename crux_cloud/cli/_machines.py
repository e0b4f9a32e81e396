"""`crux machines`: a state machine's state and history."""

import click

from .operating import Call, connected, facts, json_option, moment, print_json, say, table


@click.group()
def command() -> None:
    """Show a state machine, or send it an event."""


@command.command()
@click.argument("name")
@click.argument("id")
@json_option
@connected
def show(call: Call, name: str, id: str, as_json: bool) -> None:
    """Show the state, the events that it takes, and the latest transitions."""
    machine = call("machine", name=name, id=id)
    if as_json:
        print_json(machine)
        return
    say(f"{name} {id}: {machine['state']}", bold=True)
    if machine["state"] in machine["transitions"]:
        takes = [f"{event} (to {state})" for event, state in machine["transitions"][machine["state"]].items()]
        facts({"Takes": ", ".join(takes) or "nothing more"})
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
@json_option
@connected
def send(call: Call, name: str, id: str, event: str, key: str | None, as_json: bool) -> None:
    """Send EVENT to the machine NAME with this ID."""
    transition = call("send", name=name, id=id, event=event, idempotency_key=key)
    if as_json:
        print_json(transition)
    else:
        say(f"{name} {id} went from {transition['from_state']} to {transition['to_state']}.")

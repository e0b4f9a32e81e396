"""`crux dead-letters`: what subscribers, ingest and the relay gave up on."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from crux_cloud.cli.operating import connected, json_option
from crux_cloud.cli.output import moment, print_json, remark, say, table

if TYPE_CHECKING:
    from crux_cloud.operations import Operator


_KINDS = click.Choice(["subscribers", "ingest", "stream"])


@click.group()
def command() -> None:
    """List and redrive dead letters."""


@command.command("list")
@click.argument("kind", type=_KINDS, required=False)
@json_option
@connected
def list_letters(operator: Operator, kind: str | None, as_json: bool) -> None:
    """List up to 100 of each kind. --json has their bodies too."""
    listing = operator.dead_letters()
    letters = [letter for letter in listing["letters"] if kind in (None, letter["kind"])]
    counts = {each: count for each, count in listing["counts"].items() if kind in (None, each)}
    being_tried = listing["being_tried"] if kind in (None, "subscribers") else []
    if as_json:
        print_json({"counts": counts, "letters": letters, "being_tried": being_tried})
        return
    rows = ([each["kind"], each["id"], moment(each["at"]), each.get("event_id"), each["summary"]] for each in letters)
    table(["KIND", "ID", "AT", "EVENT", "WHAT"], rows, "" if any(counts.values()) else "There are no dead letters.")
    if being_tried:
        remark(f"{len(being_tried):,} that were redriven are being tried again.")
    for each, count in counts.items():
        shown = sum(letter["kind"] == each for letter in letters)
        if count > shown:
            remark(f"Only {shown} of about {count:,} of {each} are shown.")


@command.command()
@click.argument("kind", type=_KINDS)
@click.argument("id", required=False)
@click.option("--all", "everything", is_flag=True, help="Every one of this kind.")
@json_option
@connected
def redrive(operator: Operator, kind: str, id: str | None, everything: bool, as_json: bool) -> None:
    """Deliver one dead letter again, or --all of a kind."""
    if bool(id) == everything:
        raise click.UsageError("Give either a dead letter's ID, or --all.")
    result = operator.redrive(kind=kind, id=id or None)
    if as_json:
        print_json(result)
    else:
        say(f"Redrove {result['redriven']:,} of {kind}.")

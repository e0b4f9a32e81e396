"""`crux keys`: API keys, for `crux dev` or a stack whose Auth parameter is ApiKey."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from crux_cloud._http import GRANTS
from crux_cloud.cli.operating import connected, json_option, tag_option
from crux_cloud.cli.output import print_json, table

if TYPE_CHECKING:
    from crux_cloud.operations import KeySummary, Operator


@click.group()
def command() -> None:
    """Create, list and revoke API keys."""


@command.command()
@click.option("--name", required=True, help="Who it is for.")
@click.option("--allow", "patterns", required=True, multiple=True, help="A pattern of names, such as 'order.*'.")
@click.option("--grant", "grants", multiple=True, type=click.Choice(GRANTS), help="What it may do besides emit.")
@click.option("--read-only", is_flag=True, help="It can only read and follow runs.")
@tag_option("Confine it to runs with this tag, which those that it starts get.")
@connected
def create(
    operator: Operator,
    name: str,
    patterns: tuple[str, ...],
    grants: tuple[str, ...],
    read_only: bool,
    tags: dict[str, str] | None,
) -> None:
    """Make a key and print it. It is stored hashed, and can't be shown again."""
    made = operator.create_key(name=name, patterns=list(patterns), grants=list(grants), read_only=read_only, tags=tags)
    click.echo(f"Key {made['id']} was created. This is the only time that it is shown:", err=True)
    click.echo(made["key"])


@command.command("list")
@json_option
@connected
def list_keys(operator: Operator, as_json: bool) -> None:
    """Show each key's id, date, grants, patterns, tags and name."""
    listing = operator.keys()
    if as_json:
        print_json(listing)
        return
    table(["KEY", "CREATED", "GRANTS", "PATTERNS", "TAGS", "NAME"], map(_row, listing["keys"]), "There are no keys.")


def _row(key: KeySummary) -> list[str]:
    tags = ",".join(f"{name}={value}" for name, value in key["tags"].items())
    return [key["id"], key["created"], ",".join(key["grants"]), ",".join(key["patterns"]), tags, key["name"]]


@command.command()
@click.argument("key_id")
@connected
def revoke(operator: Operator, key_id: str) -> None:
    """Revoke a key by its id. It stops working at once."""
    key = operator.revoke_key(id=key_id)
    click.echo(f"Key {key['id']} ({key['name']}) is revoked.")

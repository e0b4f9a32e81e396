"""`crux keys`: API keys, for a stack whose Auth parameter is ApiKey."""

from typing import Any

import click

from crux_cloud._errors import ConfigError, quote
from crux_cloud._http import GRANTS, create_key
from crux_cloud._store import Location, connect
from crux_cloud._util import to_datetime
from crux_cloud.cli.operating import deployed_stack_option, json_option
from crux_cloud.cli.output import print_json, table


@click.group()
def command() -> None:
    """Create, list and revoke API keys."""


@command.command()
@deployed_stack_option
@click.option("--name", required=True, help="Who it is for.")
@click.option("--allow", "patterns", required=True, multiple=True, help="A pattern of names, such as 'order.*'.")
@click.option("--grant", "grants", multiple=True, type=click.Choice(GRANTS), help="What it may do besides emit.")
def create(stack: str, name: str, patterns: tuple[str, ...], grants: tuple[str, ...]) -> None:
    """Make a key and print it. It is stored hashed, and can't be shown again."""
    key_id, key = create_key(connect(Location(stack=stack)), name, patterns, grants)
    click.echo(f"Key {key_id} was created. This is the only time that it is shown:", err=True)
    click.echo(key)


@command.command("list")
@deployed_stack_option
@json_option
def list_keys(stack: str, as_json: bool) -> None:
    """Show each key's id, date, grants, patterns and name."""
    keys: list[dict[str, Any]] = [
        {
            "id": key.id,
            "created": to_datetime(key.created_at).date().isoformat(),
            "grants": sorted(key.grants),
            "patterns": sorted(key.patterns),
            "name": key.name,
        }
        for key in connect(Location(stack=stack)).api_keys.all()
    ]
    if as_json:
        print_json({"keys": keys})
        return
    rows = ([k["id"], k["created"], ",".join(k["grants"]), ",".join(k["patterns"]), k["name"]] for k in keys)
    table(["KEY", "CREATED", "GRANTS", "PATTERNS", "NAME"], rows, "There are no keys.")


@command.command()
@deployed_stack_option
@click.argument("key_id")
def revoke(stack: str, key_id: str) -> None:
    """Revoke a key by its id. It stops working at once."""
    keys = connect(Location(stack=stack)).api_keys
    key = next((key for key in keys.all() if key.id == key_id), None)
    if key is None:
        # Cut short, in case the key itself was given.
        raise ConfigError(f"There is no key with the id {quote(key_id[:16])}. See `crux keys list`.", code="not_found")
    keys.remove(key)
    click.echo(f"Key {key.id} ({key.name}) is revoked.")

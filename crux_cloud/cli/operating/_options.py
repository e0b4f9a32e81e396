"""The options that several commands have."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._util import from_datetime, id_bound, parse_tags, to_millis

from ._payloads import read_payload

if TYPE_CHECKING:
    from crux_cloud.operations import Json, Operator


COUNT = click.IntRange(1, 1_000_000_000)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
limit_option = click.option(
    "--limit", type=COUNT, default=50, show_default=True, metavar="N", help="How many to show at most."
)
deployed_stack_option = click.option("--stack", required=True, envvar="CRUX_STACK", help="The deployed stack's name.")
"""For the commands that can't work on `crux dev`. The others have `connected`."""


def json_value(_context: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else read_payload(text, f"--{option.name}")
    except SignalError as error:
        raise click.BadParameter(str(error)) from None


def _fields(context: click.Context, option: click.Parameter, text: str | None) -> Json | None:
    fields: Json | None = json_value(context, option, text)
    if text is not None and not isinstance(fields, dict):
        raise click.BadParameter('give a JSON object, such as {"customer": "c1"}.')
    return fields


match_option = click.option("--match", metavar="JSON", callback=_fields, help="Only events with these fields' values.")


def _tags(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> Json | None:
    try:
        return parse_tags(pairs, "=") or None
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


def tag_option(meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    text = f"{meaning} Repeat it for several."
    return click.option("--tag", "tags", metavar="NAME=VALUE", multiple=True, callback=_tags, help=text)


def span_options(command: Callable[..., None]) -> Callable[..., None]:
    since = click.option(
        "--since", metavar="TIME", help="From this time on: 2030-01-31T09:00 in UTC, or 2h for that long ago."
    )
    until = click.option("--until", metavar="TIME", help="Before this time.")
    return since(until(command))


def stamp_of(operator: Operator, text: str | None, option: str) -> str | None:
    """Turn a time, or a duration that says how long ago, into the beginning of an id, as `Operator` takes it.

    A duration goes by the stack's clock, which `crux dev` may have moved on.
    """
    if text is None:
        return None
    try:
        ago = to_millis(text)
    except ConfigError:
        return id_bound(_millis(text, option))
    return id_bound(_millis(operator.overview()["now"], option) - ago)


def _millis(text: str, option: str) -> int:
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(
            "give a time such as 2030-01-31T09:00, or a duration such as 2h.", param_hint=option
        ) from None
    return from_datetime(when if when.tzinfo else when.replace(tzinfo=UTC), option)

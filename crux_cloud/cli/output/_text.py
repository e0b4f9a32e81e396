"""Results go to standard output and remarks to standard error. Whatever is shown may be a stranger's text."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from crux_cloud._codec import compact_json
from crux_cloud.cli._printable import printable

if TYPE_CHECKING:
    from crux_cloud.operations import CauseLink


def print_json(document: Any) -> None:
    """Print the document on one line, and in ASCII, which also escapes every control character."""
    click.echo(json.dumps(document))


def say(text: str = "", *, bold: bool = False) -> None:
    click.secho(printable(text), bold=bold or None)


def remark(text: str) -> None:
    click.echo(printable(text), err=True)


def heading(text: str) -> None:
    say()
    say(text, bold=True)


def facts(values: Mapping[str, object]) -> None:
    """Print a line for each label whose value isn't None."""
    for label, value in values.items():
        if value is not None:
            say(f"{label:<10}{value}")


def moment(timestamp: str | None) -> str | None:
    """Cut a timestamp to whole seconds."""
    return f"{timestamp[:19]}Z" if timestamp else None


def brief(value: Any, length: int = 200) -> str:
    """Return the value as JSON, cut to that length."""
    text = compact_json(value)
    return text if len(text) <= length else f"{text[:length]}…"


def cause_in_words(link: CauseLink | None) -> str | None:
    return f"{link['kind']} {link['id']} ({link['name']})" if link else None

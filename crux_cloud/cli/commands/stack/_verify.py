"""`crux verify`: proof that a deployed stack works, in the account that it is in."""

import sys
from contextlib import closing

import click

from crux_cloud.cli._exits import Exit
from crux_cloud.cli._printable import printable
from crux_cloud.cli.operating import deployed_stack_option, json_option
from crux_cloud.cli.output import print_json, say
from crux_cloud.operations import Check, deployed, verify

_LONGEST_TIMEOUT = 86_400


def _seconds(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if not 0 < seconds <= _LONGEST_TIMEOUT:  # click's own range lets NaN through.
        raise click.BadParameter(f"give more than 0 seconds, and {_LONGEST_TIMEOUT:,} at most.")
    return seconds


@click.command()
@deployed_stack_option
@click.option("--url", help="Reach the API here, such as at your own domain.")
@click.option("--timeout", type=float, callback=_seconds, default=90, show_default=True, help="Seconds for one hop.")
@json_option
def command(stack: str, url: str | None, timeout: float, as_json: bool) -> None:
    """Take a run through every part of a deployed stack, time each hop, and remove what that made."""
    checks = []
    with closing(verify(deployed(stack), url, timeout)) as made:
        for check in made:
            checks.append(check)
            if not as_json:
                _show(check)
    failed = [check.name for check in checks if check.ok is False]
    not_tried = ", ".join(check.name for check in checks if check.ok is None)
    if as_json:
        print_json({"ok": not failed, "checks": [check._asdict() for check in checks]})
    else:
        verdict = f"Failed: {', '.join(failed)}." if failed else f"The stack {stack} works."
        if not_tried:
            verdict += f" Not proved: {not_tried}."
        say(verdict, bold=True)
    sys.exit(Exit.UNHEALTHY if failed else Exit.OK)


def _show(check: Check) -> None:
    word, colour = {True: ("ok", "green"), False: ("failed", "red"), None: ("unsure", "yellow")}[check.ok]
    status = click.style(word.ljust(6), fg=colour)
    took = "" if check.millis is None else f"{check.millis:,} ms"
    click.echo(f"{status} {check.name:<12}{took:>10}  {printable(check.detail)}")

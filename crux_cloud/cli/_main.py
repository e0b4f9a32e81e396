"""The group that holds the commands, and reports their errors."""

import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from crux_cloud._errors import CruxError

from ._exits import Exit, exit_for

# Each has a module of its name, with a click command named `command`. It is imported only when used, and not for
# --help, since moto alone takes a second.
COMMANDS = {
    "init": "Write a new project.",
    "upgrade": "Bring a project to the installed library's version.",
    "dev": "Run the whole stack on this machine, and reload on save.",
    "dashboard": "Serve a deployed stack's dashboard on loopback.",
    "emit": "Emit an event, or many.",
    "runs": "List, show, start, cancel and retry runs.",
    "events": "List, show, follow and replay events.",
    "erase": "Erase events or a run, and all that came of them.",
    "machines": "List or show a machine's instances, or send one an event.",
    "limits": "Show limits, queues and open batches, or pause a workflow.",
    "dead-letters": "List and redrive dead letters.",
    "doctor": "Check the stack's health, and list its shapes.",
    "verify": "Take a run through a deployed stack, to prove that it works.",
    "keys": "Create, list and revoke API keys.",
}


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey. A message can quote what a stranger sent."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"crux_cloud.cli._{cmd_name.replace('-', '_')}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A payload may have characters that the locale lacks.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except CruxError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            sys.exit(exit_for(error))
        except KeyboardInterrupt:
            sys.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            # Python flushes once more as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(Exit.PIPE_CLOSED)


@click.group(cls=_LazyGroup)
@click.version_option(package_name="crux-cloud")
def crux() -> None:
    """Durable events and workflows on your own AWS account."""

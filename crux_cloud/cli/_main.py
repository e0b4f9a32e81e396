"""The group that holds the commands, and reports their errors."""

import io
import os
import sys
from importlib import import_module
from typing import Any, NamedTuple

import click

from crux_cloud._errors import CruxError

from ._exits import Exit, exit_for
from ._printable import printable


class _Command(NamedTuple):
    module: str
    """The module, under `commands`, that has a click command named `command`."""
    summary: str


# A module is imported only when its command is used, and not for --help, since moto alone takes a second.
COMMANDS = {
    "init": _Command("project._init", "Start a project, in a new folder or an existing repository."),
    "build": _Command("project._build", "Build and check the package that `sam deploy` deploys."),
    "check": _Command("project._check", "Replay a stack's live runs against the local code, with no effects."),
    "upgrade": _Command("project._upgrade", "Convert a project of release 0.2."),
    "dev": _Command("project._dev", "Run the whole stack on this machine, and reload on save."),
    "dashboard": _Command("stack._dashboard", "Serve a deployed stack's dashboard on loopback."),
    "emit": _Command("work._emit", "Emit an event, or many."),
    "runs": _Command("work._runs", "List, show, start, cancel and retry runs."),
    "events": _Command("work._events", "List, show, follow and replay events."),
    "erase": _Command("work._erase", "Erase events or a run, and all that came of them."),
    "machines": _Command("work._machines", "List or show a machine's instances, or send one an event."),
    "limits": _Command("work._limits", "Show limits, queues and open batches, or pause a workflow."),
    "schedules": _Command("work._schedules", "List, show, change and delete schedules."),
    "dead-letters": _Command("work._dead_letters", "List and redrive dead letters."),
    "builds": _Command("stack._builds", "List or prune the builds that runs can be pinned to."),
    "doctor": _Command("stack._doctor", "Check the stack's health, and list its shapes."),
    "verify": _Command("stack._verify", "Take a run through a deployed stack, to prove that it works."),
    "keys": _Command("stack._keys", "Create, list and revoke API keys."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"crux_cloud.cli.commands.{COMMANDS[cmd_name].module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.summary) for name, command in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A payload may have characters that the locale lacks.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except CruxError as error:
            for line in "\n".join(getattr(error, "__notes__", ())).splitlines():
                click.echo(printable(line), err=True)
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

"""`crux upgrade`: the project's template, handlers and build script, brought to the installed library's version."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from crux_cloud._errors import ConfigError, quote
from crux_cloud.cli._exits import Exit
from crux_cloud.cli.output import say
from crux_cloud.cli.upgrading import Edit, Plan

_SIDES = ("mine", "library")


@click.command()
@click.option("--check", is_flag=True, help="Change nothing, and exit with 5 if an upgrade is due.")
@click.option(
    "--keep",
    multiple=True,
    metavar="[PART=]mine|library",
    help="Which to keep where you have edited a part that the library owns: for one part, or for all others.",
)
def command(check: bool, keep: tuple[str, ...]) -> None:
    """Bring the project in this folder to the installed library's version."""
    if check and keep:
        raise click.UsageError("--check changes nothing, so it takes no --keep.")
    plan = Plan(Path())
    if check:
        is_due = plan.is_due()
        say("An upgrade is due. Run `crux upgrade`." if is_due else "The project is up to date.")
        sys.exit(Exit.UNHEALTHY if is_due else Exit.OK)

    choices = _choices(plan, keep)
    if undecided := [edit for edit in plan.edits if edit.name not in choices]:
        _refuse(undecided)
    kept = [name for name, side in choices.items() if side == "mine"]
    changes = plan.apply(kept)
    for name, text in changes.items():
        say(f"{'Removed' if text is None else 'Updated'} {name}")
    for name in kept:
        say(f"Kept your edit of {name}. To drop it: crux upgrade --keep {name}=library")
    if changes:
        say(f"The template is version {plan.to_version}. Next: make test && sam build && sam deploy")
    else:
        say("The project is up to date.")


def _choices(plan: Plan, given: Sequence[str]) -> dict[str, str]:
    sides = {name: side for name, _, side in (each.rpartition("=") for each in given)}
    names = [edit.name for edit in plan.edits]
    for name, side in sides.items():
        if side not in _SIDES:
            raise click.UsageError(f"--keep takes mine or library, not {quote(side)}.")
        if name and name not in names:
            raise ConfigError(
                f"{quote(name)} is not a part that you have edited. Those are: {', '.join(names) or 'none'}."
            )
    default = sides.pop("", None)
    earlier = {edit.name: "mine" for edit in plan.edits if plan.was_kept(edit)}
    return (dict.fromkeys(names, default) if default else earlier) | sides


def _refuse(edits: Sequence[Edit]) -> None:
    for edit in edits:
        for line in edit.difference():
            say(line)
        say()
    raise ConfigError(
        f"You have edited what the library owns: {', '.join(edit.name for edit in edits)}. Nothing was changed. "
        f"Run this again with --keep mine or --keep library, or choose for each, as in --keep {edits[0].name}=mine. "
        "Dropping a name that you gave a table, bucket or queue would make CloudFormation replace it.",
        code="edited",
    )

"""`crux upgrade`: a project of release 0.2, converted to one that has only a crux.yaml."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from crux_cloud.cli._exits import Exit
from crux_cloud.cli.output import heading, say
from crux_cloud.cli.upgrading import Conversion, is_converted

_MOST_FILES_LISTED = 20


@click.command()
@click.option("--check", is_flag=True, help="Change nothing, and exit with 5 if the project has yet to be converted.")
def command(check: bool) -> None:
    """Convert the project in this folder from release 0.2's template.yaml to a crux.yaml."""
    if is_converted(Path()):
        say("The project is up to date. To upgrade it, install the new version of crux-cloud, and build.")
        return
    conversion = Conversion(Path())
    if check:
        say("An upgrade is due. Run `crux upgrade`.")
        sys.exit(Exit.UNHEALTHY)

    conversion.apply()
    say(f"Wrote {', '.join(map(str, conversion.written))}")
    say(f"Removed {', '.join(map(str, conversion.removed))}")
    for part, edit in conversion.carried_over():
        _show(f"Your edit of the library's {part} is carried over. To drop it, delete this from crux.yaml:", edit)
    for where, item in conversion.not_carried_over():
        advice = "The library has changed it too, so its new form applies until you !Remove that in crux.yaml:"
        _show(f"You had removed or changed this item of {where}. {advice}", item)
    if script_edit := conversion.edit_of_build_script():
        _show(
            "infra/build_function.py is no longer run. It is left for you to delete, since you edited it:", script_edit
        )
    _list(
        "Git ignores these, so they no longer ship. Name any that the app needs in .cruxignore, as !PATH:",
        conversion.no_longer_shipped,
    )
    _list(
        "These still mention template.yaml or `sam build`, where it is now crux.yaml and `crux build`:",
        conversion.outdated,
    )
    if any("kms" in edit.lower() for _, edit in conversion.carried_over()):
        heading(
            "The parameter KmsKeyArn now puts the whole stack under your key, so those edits may no longer be needed."
        )
    heading("Next: name this version of crux-cloud in your requirements, and run: crux build && sam deploy")


def _list(title: str, paths: Sequence[Path]) -> None:
    lines = [os.path.relpath(path) for path in paths[:_MOST_FILES_LISTED]]
    if len(paths) > len(lines):
        lines.append(f"and {len(paths) - len(lines)} more")
    if lines:
        _show(title, "\n".join(lines))


def _show(title: str, text: str) -> None:
    heading(title)
    for line in text.splitlines():
        say(f"  {line}")

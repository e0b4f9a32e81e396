"""`crux build`: the package and the template that `sam deploy` deploys."""

from pathlib import Path

import click

from crux_cloud._errors import ConfigError
from crux_cloud._packaging import build
from crux_cloud.cli.output import say


@click.command()
@click.option("--no-import-check", is_flag=True, help="Don't import the app, if that can work only on Lambda.")
def command(no_import_check: bool) -> None:
    """Build and check one package for all the functions, in .aws-sam/build/."""
    try:
        build(Path(), say, check_import=not no_import_check)
    except OSError as error:
        raise ConfigError(f"The build couldn't use {error.filename or 'a file'}: {error.strerror}.") from None
    say("Wrote .aws-sam/build/. Next: sam deploy")

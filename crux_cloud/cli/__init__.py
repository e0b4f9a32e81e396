"""The `crux` command. It is installed with or without the [local] extra, so this file imports none of that."""

import sys

_LOCAL_EXTRA = {"click", "localstack_client", "moto", "rich", "time_machine", "watchfiles", "werkzeug", "yaml"}


def main() -> None:
    try:
        from ._main import crux

        crux(prog_name="crux")
    except ModuleNotFoundError as error:
        if error.name not in _LOCAL_EXTRA:
            raise
        sys.exit(
            f"Error: crux needs the [local] extra ({error.name} is missing). "
            'Install it from where you got the library, as in: pip install "./crux-cloud[local]"'
        )

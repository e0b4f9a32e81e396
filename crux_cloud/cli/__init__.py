"""The `crux` command. It is installed with or without the [local] extra, so this file imports none of that."""

import sys

_LOCAL_EXTRA = {
    *("click", "elftools", "localstack_client", "moto", "packaging", "rich"),
    *("time_machine", "uv", "watchfiles", "werkzeug", "yaml"),
}


def main() -> None:
    try:
        from ._main import crux

        crux(prog_name="crux")
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in _LOCAL_EXTRA:
            raise
        sys.exit(
            f"Error: crux needs the [local] extra ({error.name} is missing). "
            'Install it from where you got the library, as in: pip install "./crux-cloud[local]"'
        )

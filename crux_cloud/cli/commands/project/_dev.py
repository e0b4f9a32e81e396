"""`crux dev`: the whole stack on this machine."""

import os
import signal
import sys
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from socket import socket
from typing import NoReturn

import click
from localstack_client.config import get_service_endpoint  # type: ignore[import-untyped]

from crux_cloud._app import App
from crux_cloud._errors import ConfigError
from crux_cloud._project import FILE_NAME, has_a_project
from crux_cloud.cli._serving import listen, serving
from crux_cloud.cli.dev import DevServer, Narrator, Project, answering, capture_logs, project_here, read_secrets, say
from crux_cloud.dashboard import Dashboard
from crux_cloud.testing import LiveCloud


def _pairs(_context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all(value.find("=") > 0 for value in values):
        raise click.BadParameter(f"write it as {option.metavar}.")
    return dict(value.split("=", 1) for value in values)


@click.command()
@click.argument("app", required=False)
@click.option("--port", type=click.IntRange(0, 65535), default=8700, show_default=True, help="0 takes a free one.")
@click.option("--localstack", is_flag=True, help="Keep the data in LocalStack, or another emulator in its place.")
@click.option(
    "--secret",
    "secrets",
    multiple=True,
    metavar="/SSM/NAME=VARIABLE",
    callback=_pairs,
    help="Give an SSM parameter the value of an environment variable.",
)
@click.option(
    "--parameter", "parameters", multiple=True, metavar="NAME=VALUE", callback=_pairs, help="A stack parameter."
)
def command(app: str | None, port: int, localstack: bool, secrets: dict[str, str], parameters: dict[str, str]) -> None:
    """Serve the API on loopback, run workflows, and reload on save.

    APP is module:attribute. The default is the App parameter of ./crux.yaml.
    """
    template = Path() if has_a_project(Path()) else None
    project = project_here(app or parameters.get("App"), "dev")
    secrets = read_secrets(secrets)
    cloud = LiveCloud(
        App("not-loaded"),
        template=template,
        endpoint_url=_localstack_url() if localstack else None,
        # The API learns of a signed caller only on IAM routes.
        parameters=parameters | {"Auth": "IAM"},
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    capture_logs(project.root)
    with suppress(KeyboardInterrupt), listen(port) as listener, ExitStack() as opened:
        cloud.serve_at("http://{}:{}".format(*listener.getsockname()))
        opened.enter_context(cloud)
        status = 1
        try:
            _serve(cloud, project, listener, secrets)
        except KeyboardInterrupt:
            status = 0
        except Exception:
            say("error", "crux dev can't go on", traceback.format_exc())
        finally:
            _leave(cloud, status)


def _localstack_url() -> str:
    try:
        return str(get_service_endpoint("dynamodb"))
    except RuntimeError as error:
        raise ConfigError(f"LOCALSTACK_HOST is wrong: {error}") from None


def _serve(cloud: LiveCloud, project: Project, listener: socket, secrets: Mapping[str, str]) -> None:
    server = DevServer(cloud)
    Narrator().start()
    for where, reason in cloud.skipped.items():
        say("warning", f"Left out {where}: {reason} can't be read locally")
    saves = project.saves()
    with cloud.intercept(answering(secrets)), cloud.running():
        server.load(project)
        server.mount(Dashboard(server.target))
        with serving(server, listener) as url:
            if cloud.endpoint_url:
                say("dev", f"Table {cloud.table_name} is in the emulator at {cloud.endpoint_url}")
            say("dev", f"Serving on {url} (Ctrl-C stops it)")
            say("dev", f"The dashboard is at {url}/_crux/")
            for paths in saves:
                if any(path.suffix == ".py" for path in paths):
                    server.load(project)
                if any(path.name == FILE_NAME for path in paths):
                    server.note_changed_template()


def _leave(cloud: LiveCloud, status: int) -> NoReturn:
    """End the process from inside the cloud. Outside it, a step that is still running would reach the real AWS."""
    try:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A supervisor may repeat it. A second Ctrl-C still works.
        cloud.release()
        say("dev", "Stopped")
        sys.stderr.flush()
    finally:
        os._exit(status)

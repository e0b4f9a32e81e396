"""`crux dashboard`: the dashboard of a deployed stack, on this machine."""

import secrets
import signal
import time
from contextlib import suppress

import click
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.utils import redirect

from crux_cloud.cli._printable import printable
from crux_cloud.cli._serving import listen, serving
from crux_cloud.cli.operating import deployed_stack_option
from crux_cloud.dashboard import Dashboard
from crux_cloud.operations import deployed


@click.command()
@deployed_stack_option
@click.option("--port", type=click.IntRange(0, 65535), default=8701, show_default=True, help="0 takes a free one.")
def command(stack: str, port: int) -> None:
    """Serve a deployed stack's dashboard on loopback, with your own AWS credentials."""
    # Other users of this machine can reach loopback too, and they don't have these credentials.
    token = secrets.token_urlsafe(32)
    with suppress(KeyboardInterrupt), listen(port) as listener:
        site = DispatcherMiddleware(redirect("/_crux/"), {"/_crux": Dashboard(deployed(stack), token)})
        with serving(site, listener) as url:
            click.echo(f"The dashboard of {printable(stack)} is at this link until Ctrl-C. Keep it private.", err=True)
            # A browser doesn't send a fragment, so the token is in no request line.
            click.echo(f"{url}/_crux/#token={token}")
            _wait_for_interrupt()


def _wait_for_interrupt() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    while True:
        time.sleep(3600)

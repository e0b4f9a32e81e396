"""Reaching an `Operator`: in this process for a stack, or over loopback in `crux dev`."""

import functools
import json
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from crux_cloud._codec import compact_json
from crux_cloud._errors import ConfigError, StoreError
from crux_cloud._http import from_problem

if TYPE_CHECKING:
    from crux_cloud.operations import Target

UNREACHED = "unreached"
"""The code of an error that came before anything was sent."""

_DEV_TIMEOUT = 120


class _OperatorProxy:
    """Stands in for an `Operator`, and passes each operation's name and arguments to a function."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        return functools.partial(self._call, operation)


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Add --stack and --port to a command, and give it an `Operator` as its first argument.

    Every argument of an operation must be given by name, since the arguments may be sent as a JSON object.
    """

    @click.option("--stack", envvar="CRUX_STACK", show_envvar=True, metavar="NAME", help="A deployed stack.")
    @click.option(
        "--port",
        type=click.IntRange(1, 65535),
        default=8700,
        envvar="CRUX_DEV_PORT",
        show_envvar=True,
        show_default=True,
        metavar="PORT",
        help="Where `crux dev` listens.",
    )
    @functools.wraps(command)
    def with_operator(stack: str | None, port: int, **options: Any) -> None:
        source = click.get_current_context().get_parameter_source
        if source("port") is ParameterSource.COMMANDLINE:
            if source("stack") is ParameterSource.COMMANDLINE:
                raise click.UsageError("Give --stack or --port, not both.")
            stack = None  # Whoever types a port doesn't mean the stack that their shell remembers.
        if stack == "":
            raise click.UsageError("--stack is empty.")
        try:
            compact_json([stack, *(value for value in options.values() if isinstance(value, str | tuple))]).encode()
        except UnicodeEncodeError:
            raise click.UsageError("An argument is not UTF-8.") from None
        call = _caller_for_stack(stack) if stack else functools.partial(_call_dev, port)
        command(_OperatorProxy(call), **options)

    return with_operator


def reach_stack(stack: str) -> "Target":
    # These are imported only here, so that a command for `crux dev` doesn't wait for what it won't use.
    from botocore.exceptions import BotoCoreError

    from crux_cloud.operations import deployed

    try:
        target = deployed(stack)
        target.output("TableName")
    except (BotoCoreError, ConfigError, StoreError, ValueError) as error:
        raise StoreError(f"Stack {stack} can't be reached. {error}", code=UNREACHED, transient=False) from None
    return target


def _caller_for_stack(stack: str) -> Callable[..., Any]:
    """Return a function that carries out operations in this process. It reaches the stack when first called."""
    from crux_cloud.operations import Operator

    operator = functools.cache(lambda: Operator(reach_stack(stack)))
    return lambda operation, **arguments: getattr(operator(), operation)(**arguments)


def _call_dev(port: int, operation: str, **arguments: Any) -> dict[str, Any]:
    # http.client heeds no proxy and follows no redirect, so nothing leaves this machine.
    with closing(HTTPConnection("127.0.0.1", port, timeout=_DEV_TIMEOUT)) as connection:
        try:
            connection.connect()
        except OSError:
            message = f"Nothing answers on port {port}. Start `crux dev`, or give --port or --stack."
            raise StoreError(message, code=UNREACHED, transient=False) from None
        try:
            body = compact_json(arguments).encode()
            connection.request("POST", f"/_crux/api/{operation}", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
        except (OSError, HTTPException) as error:
            raise StoreError(f"The server on port {port} gave no answer: {error}", maybe_written=True) from None
    try:
        document = dict(json.loads(answer))
        if response.status != 200:
            raise from_problem(document)
    except (ValueError, KeyError, TypeError):
        message = f"What answers on port {port} is not `crux dev`. Give --port or --stack."
        raise StoreError(message, code=UNREACHED, transient=False) from None
    return document

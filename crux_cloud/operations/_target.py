"""A stack to operate on, without its app's code."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

from crux_cloud._app import App, runtime_of
from crux_cloud._codec import compact_json
from crux_cloud._errors import ConfigError
from crux_cloud._http import from_problem
from crux_cloud._release import WORKER_ALIAS
from crux_cloud._runtime import Runtime
from crux_cloud._services import invoke_function, is_being_deployed, stack_outputs
from crux_cloud._store import Location, connect
from crux_cloud._util import Duration

from ._results import Json

_FUNCTION_OUTPUTS = {"api": "ApiFunctionName", "ingest": "IngestFunctionArn", "relay": "RelayFunctionName"}


class Outdated(NamedTuple):
    """Why a local stack isn't running what was last saved."""

    reason: str
    detail: str = ""


@dataclass(frozen=True)
class Target:
    name: str
    outputs: Mapping[str, str]
    invoke: Callable[[str, Json], Any]
    """Calls the function `api`, `ingest` or `relay` with a Lambda event."""
    manifest: Callable[[], Json | None]
    """Returns what the app declares."""
    skip: Callable[[Duration], None] | None = None
    """Moves the clock. Only a local stack has this."""
    outdated: Callable[[], list[Outdated]] = list
    is_being_deployed: Callable[[], bool] = bool

    def output(self, name: str) -> str:
        return _output(self.outputs, name)

    def as_mapped(self, output: str) -> str:
        """Return the function of this output as its event source mapping names it. The worker's is on an alias."""
        return f"{self.output(output)}:{WORKER_ALIAS}" if output == "WorkerFunctionName" else self.output(output)

    def runtime(self) -> Runtime:
        """Return a runtime with nothing declared, which is all that reading, cancelling and retrying need."""
        return runtime_of(App("operator", table=self.output("TableName"), bucket=self.output("BucketName")))

    def call_api(
        self, method: str, path: str, body: Any = None, key: str | None = None, query: Sequence[tuple[str, str]] = ()
    ) -> Any:
        """Make a request of the stack's HTTP API, for what only the app's code can check, and return its JSON.

        The function is invoked directly, which works whichever way its routes are closed.
        """
        event = {
            "version": "2.0",
            "rawPath": path,
            "rawQueryString": urlencode(query),
            "queryStringParameters": dict(query),
            "headers": {} if key is None else {"idempotency-key": key},
            "requestContext": {
                "stage": "$default",
                "http": {"method": method},
                "authorizer": {"iam": {"via": "invoke"}},
            },
            "body": compact_json(body),
        }
        answer = self.invoke("api", event)
        document = json.loads(answer["body"])
        if answer["statusCode"] >= 400:
            raise from_problem(document)
        return document


def deployed(stack: str) -> Target:
    """Return the target for the CloudFormation stack of this name."""
    outputs = stack_outputs(stack)
    return Target(
        stack,
        outputs,
        invoke=lambda function, event: invoke_function(_output(outputs, _FUNCTION_OUTPUTS[function]), event),
        manifest=lambda: connect(Location(stack=stack)).catalog.manifest(),
        is_being_deployed=lambda: is_being_deployed(stack),
    )


def _output(outputs: Mapping[str, str], name: str) -> str:
    if name not in outputs:
        raise ConfigError(
            f"The stack has no output {name}. Run `crux build` with this version, and deploy.", code="old_stack"
        )
    return outputs[name]

"""A deployed stack's outputs and status."""

from __future__ import annotations

import functools
import re
from typing import Any

from crux_cloud._errors import ConfigError, quote
from crux_cloud._util import well_formed

from .aws import call_aws


def stack_output(stack: str, name: str) -> str:
    outputs = stack_outputs(stack)
    if name not in outputs:
        raise ConfigError(f"Stack {quote(stack)} has no output {name}. Was it made from crux-cloud's template?")
    return outputs[name]


@functools.cache
def stack_outputs(stack: str) -> dict[str, str]:
    """`stack` is a stack's name. For one of several apps in a CDK stack, it is `STACK/APP`."""
    name, app = _name_and_app(stack)
    outputs = {output["OutputKey"]: output["OutputValue"] for output in _describe(name).get("Outputs", ())}
    prefix = _prefix_of_outputs(name, app, outputs)
    return {key.removeprefix(prefix): value for key, value in outputs.items() if key.startswith(prefix)}


def is_being_deployed(stack: str) -> bool:
    """Return whether a deploy is under way, or has stopped half-way, so that it may yet be rolled back."""
    name, _ = _name_and_app(stack)
    return not _describe(name)["StackStatus"].endswith("_COMPLETE")


def _name_and_app(stack: str) -> tuple[str, str]:
    name, app = re.fullmatch(r"(?s)(arn:.*|[^/]*)/?(.*)", stack).groups()  # type: ignore[union-attr]
    return name, app


def _describe(name: str) -> dict[str, Any]:
    request = {"StackName": well_formed(name)}
    reply = call_aws("cloudformation", "describe_stacks", request, expected=("ValidationError",))
    if "Error" in reply:
        raise ConfigError(f"There is no stack {quote(name)} in this account and region. Check AWS_PROFILE too.")
    described: dict[str, Any] = reply["Stacks"][0]
    return described


def _prefix_of_outputs(stack: str, app: str, outputs: dict[str, str]) -> str:
    """In a CDK stack, each output of an app begins with the app's name."""
    prefixes = (key.removesuffix("StackVersion") for key in outputs if key.endswith("StackVersion"))
    apps = sorted(prefix for prefix in prefixes if f"{prefix}IngestFunctionArn" in outputs)
    if app in apps or not (app or apps):
        return app
    if len(apps) == 1 and not app:
        return apps[0]
    names = " or ".join(f"{stack}/{each}".removesuffix("/") for each in apps) or "none"
    raise ConfigError(f"Name one of the apps in the stack {quote(stack)}: {names}.")

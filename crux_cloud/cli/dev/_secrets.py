"""SSM parameters for one `crux dev`. They stay in this process, so a shared emulator never holds them."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from crux_cloud._errors import ConfigError, quote
from crux_cloud.testing import Request

Json = dict[str, Any]


def read_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    for parameter, variable in variables.items():
        if not os.environ.get(variable):
            # The variable goes unnamed, in case the secret itself was typed there.
            raise ConfigError(f"--secret {quote(parameter)} must name an environment variable that is set.")
    return {parameter: os.environ[variable] for parameter, variable in variables.items()}


def answering(secrets: Mapping[str, str]) -> Callable[[Request, Callable[[], Json]], Json]:
    """Return an interceptor that answers requests for these parameters, and passes on all others."""

    def answer(request: Request, send: Callable[[], Json]) -> Json:
        if (request.service, request.operation) == ("ssm", "GetParameter") and request.params.get("Name") in secrets:
            name = request.params["Name"]
            return {"Parameter": {"Name": name, "Type": "SecureString", "Value": secrets[name], "Version": 1}}
        return send()

    return answer

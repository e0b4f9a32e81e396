"""Secrets in SSM Parameter Store."""

from __future__ import annotations

from crux_cloud._errors import StoreError
from crux_cloud._util import MINUTE, now_millis

from .aws import call_aws


class Secrets:
    """Reads secrets. Each is cached for a minute, so a rotation takes that long at most."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[str, int]] = {}

    def get(self, parameter: str) -> str:
        secret, fresh_until = self._known.get(parameter, ("", 0))
        if now_millis() >= fresh_until:
            request = {"Name": parameter, "WithDecryption": True}
            reply = call_aws("ssm", "get_parameter", request, expected=("ParameterNotFound",))
            if "Error" in reply:
                raise StoreError(f"There is no SSM parameter {parameter}. Put the sender's secret there.")
            secret = reply["Parameter"]["Value"]
            self._known[parameter] = (secret, now_millis() + MINUTE)
        return secret

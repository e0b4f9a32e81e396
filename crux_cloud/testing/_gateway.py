"""API Gateway's part: the template's routes, their authorization, and payload format 2.0."""

import base64
import json
import re
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from threading import Condition, RLock, local
from typing import Any
from urllib.parse import parse_qs, unquote

from crux_cloud._http import key_in, was_made_for_dev
from crux_cloud._project import ACCOUNT, Json

from ._cloudformation import Template
from ._lambda import Function

MAX_EVENT_BYTES = 6 * 2**20
_CALLER = {
    "accessKey": "testing",
    "accountId": ACCOUNT,
    "callerId": "local",
    "userArn": f"arn:aws:iam::{ACCOUNT}:user/local",
    "userId": "local",
}


class Headers(dict[str, str]):
    """Held in lower case, as an HTTP API sends them, and found in any case."""

    def __getitem__(self, name: str) -> str:
        return super().__getitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)


@dataclass(frozen=True)
class Response:
    """The API's answer to `cloud.http` or `cloud.webhook`."""

    status_code: int
    """The HTTP status."""
    headers: Headers
    """The headers, whose names are found in any case."""
    text: str
    """The body."""

    def json(self) -> Any:
        """Return the body, parsed as JSON."""
        return json.loads(self.text)


@dataclass(frozen=True)
class _Route:
    key: str
    needs_identity: bool
    function: Function

    def match(self, method: str, path: str) -> re.Match[str] | None:
        pattern = ".*" if self.key == "$default" else re.sub("^ANY", r"\\w+", self.key.replace(".", r"\."))
        pattern = re.sub(r"\{(\w+)\+\}", r"(?P<\1>.+)", re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern))
        return re.fullmatch(pattern, f"{method} {path}")

    def vagueness(self) -> tuple[bool, bool, int, bool]:
        return self.key == "$default", "+}" in self.key, self.key.count("{"), self.key.startswith("ANY")


class Gateway:
    def __init__(self, template: Template, functions: Iterable[Function]) -> None:
        targets = {
            f"integrations/{integration.ref}": function
            for function in functions
            for integration in template.of_type("ApiGatewayV2::Integration")
            if function.resource.arn in integration.properties.get("IntegrationUri", "")
        }
        routes = [
            _Route(route["RouteKey"], route.get("AuthorizationType") == "AWS_IAM", targets[route["Target"]])
            for route in (resource.properties for resource in template.of_type("ApiGatewayV2::Route"))
            if route.get("Target") in targets and "RouteKey" in route
        ]
        self._routes = sorted(routes, key=_Route.vagueness)
        self.takes_keys = not any(route.needs_identity for route in routes if route.key == "GET /runs")
        # An instance of a function has one request at a time, and Powertools' router relies on that.
        self.one_at_a_time = RLock()
        self._turn = Condition(self.one_at_a_time)
        self._this_thread = local()
        self._host = template.outputs.get("ApiUrl", "localhost").removeprefix("https://")

    def request(
        self, method: str, target: str, body: bytes, headers: Mapping[str, str], signed: bool, now: datetime
    ) -> Response:
        raw_path, _, query = target.partition("?")
        path = unquote(raw_path)
        if "?" in path or "%" in path:
            return _refusal(400, "API Gateway would cut this path at its %3F, or decode its %25 twice")
        for route in self._routes:
            if found := route.match(method, path):
                break
        else:
            return _refusal(404, "Not Found")
        if route.needs_identity and not signed:
            return _refusal(403, "Forbidden")
        encoded = _encode(body)
        if len(encoded.get("body", "").encode()) > MAX_EVENT_BYTES:
            return _refusal(413, "Request Entity Too Large")

        context: Json = {
            "accountId": ACCOUNT,
            "apiId": self._host.partition(".")[0],
            "domainName": self._host,
            "domainPrefix": self._host.partition(".")[0],
            "http": {
                "method": method,
                "path": path,
                "protocol": "HTTP/1.1",
                "sourceIp": "127.0.0.1",
                "userAgent": "LocalCloud",
            },
            "requestId": str(uuid.uuid4()),
            "routeKey": route.key,
            "stage": "$default",
            "time": now.strftime("%d/%b/%Y:%H:%M:%S %z"),
            "timeEpoch": round(now.timestamp() * 1000),
        }
        # An open route never learns who signed. `crux dev` signs every request, but its own keys are to be checked.
        if route.needs_identity and not was_made_for_dev(key_in(_lower(headers))):
            context["authorizer"] = {"iam": _CALLER}
        event = {
            "version": "2.0",
            "routeKey": route.key,
            "rawPath": path,
            "rawQueryString": query,
            "headers": {"host": self._host, "content-length": str(len(body)), **_lower(headers)},
            "requestContext": context,
            **encoded,
        }
        if parameters := found.groupdict():
            event["pathParameters"] = parameters
        if values := parse_qs(query, keep_blank_values=True):
            event["queryStringParameters"] = {name: ",".join(each) for name, each in values.items()}
        with self.one_at_a_time:
            self._this_thread.is_in_a_request = True
            try:
                return _response(route.function.invoke(event))
            finally:
                self._this_thread.is_in_a_request = False

    def pause(self, seconds: float) -> None:
        """Sleep. A request that waits for a run lets the others have their turns meanwhile."""
        if getattr(self._this_thread, "is_in_a_request", False):
            self._turn.wait(seconds)
        else:
            time.sleep(seconds)


def _lower(headers: Mapping[str, str]) -> Headers:
    return Headers({name.lower(): str(value) for name, value in headers.items()})


def _encode(body: bytes) -> Json:
    try:
        return {"isBase64Encoded": False} | ({"body": body.decode()} if body else {})
    except UnicodeDecodeError:
        return {"isBase64Encoded": True, "body": base64.b64encode(body).decode()}


def _response(result: Any) -> Response:
    if not isinstance(result, dict) or "statusCode" not in result:
        return Response(200, Headers({"content-type": "application/json"}), json.dumps(result))
    text = result.get("body") or ""
    if result.get("isBase64Encoded"):
        text = base64.b64decode(text).decode(errors="replace")
    return Response(result["statusCode"], _lower(result.get("headers") or {}), text)


def _refusal(status: int, message: str) -> Response:
    return Response(status, Headers({"content-type": "application/json"}), json.dumps({"message": message}))

"""Reaching the emulator, and nothing else."""

import re
import secrets
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import URLLib3Session

from crux_cloud._errors import ConfigError, quote
from crux_cloud._project import REGION, Json, Place

# Taken before a cloud patches them. The cloud's own requests are none of an interceptor's business.
_call = BaseClient._make_api_call
_send = URLLib3Session.send

_AWS = re.compile(r"(.*\.)?(amazonaws\.(com|com\.cn|eu)|aws)\.?")
_BUCKET_HOST = re.compile(r"(.+)\.s3[.-]([\w-]+\.)*amazonaws\.com")
_CONFIG = Config(
    connect_timeout=2, read_timeout=30, retries={"total_max_attempts": 1}, proxies={}, s3={"addressing_style": "path"}
)


def place_at(endpoint_url: str) -> Place:
    """A stack name of its own, in the account that emulators give to dummy credentials."""
    try:
        url = urlsplit(endpoint_url)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username
    except ValueError:
        is_valid = False
    if not is_valid or url.path.strip("/"):
        message = f"{quote(endpoint_url)} isn't an emulator's address. Give one such as http://localhost:4566."
        raise ConfigError(message, code="invalid_endpoint")
    if _AWS.fullmatch(url.hostname or ""):
        raise ConfigError(f"{url.hostname} is AWS itself. Give an emulator's address.", code="invalid_endpoint")
    return Place(f"crux-{secrets.token_hex(5)}", "000000000000", f"{url.scheme}://{url.netloc}", shared=True)


class Connection:
    def __init__(self, endpoint_url: str) -> None:
        self.url = endpoint_url
        self._http = URLLib3Session(timeout=30, max_pool_connections=64)
        self._session = boto3.Session("testing", "testing", region_name=REGION)
        self._client = cache(lambda service: self._new_client(service, _CONFIG))

    def check(self) -> None:
        try:
            _call(self._new_client("dynamodb", _CONFIG.merge(Config(read_timeout=5))), "ListTables", {"Limit": 1})
        except (BotoCoreError, ClientError) as error:
            message = f"No emulator answers at {self.url}. Is it running? ({error})"
            raise ConfigError(message, code="no_emulator") from None

    def call(self, service: str, operation: str, **params: Any) -> Json:
        reply: Json = _call(self._client(service), operation, params)
        return reply

    def forward(self, request: Any) -> Any:
        """Send a request here, whichever endpoint its client was made for."""
        url, endpoint = urlsplit(request.url), urlsplit(self.url)
        path = f"/{bucket[1]}{url.path}" if (bucket := _BUCKET_HOST.fullmatch(url.netloc)) else url.path
        request.url = url._replace(scheme=endpoint.scheme, netloc=endpoint.netloc, path=path).geturl()
        response = _send(self._http, request)
        # The engine would set its clock by this header, and undo every `advance`.
        response.headers.pop("date", None)
        return response

    def close(self) -> None:
        self._http.close()

    def _new_client(self, service: str, config: Any) -> Any:
        return self._session.client(service, endpoint_url=self.url, config=config)

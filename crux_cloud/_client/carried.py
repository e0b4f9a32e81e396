"""Clients whose requests go to a function, and not to a socket."""

from __future__ import annotations

from .async_client import AsyncClient
from .client import Client
from .transport import Send, Transport

_URL = "http://localhost"  # Nothing is signed for loopback, so no credentials are looked for.


def client_over(send: Send, api_key: str | None) -> Client:
    client = Client(url=_URL)
    client._transport = Transport(_URL, api_key, send)  # noqa: SLF001
    return client


def async_client_over(send: Send, api_key: str | None) -> AsyncClient:
    client = AsyncClient(url=_URL)
    client._client._transport = Transport(_URL, api_key, send)  # noqa: SLF001
    return client

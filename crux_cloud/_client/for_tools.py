"""Clients for the library's own tools, which send or sign their requests differently from a user's."""

from __future__ import annotations

from .async_client import AsyncClient
from .client import Client
from .transport import Send, Transport

_URL = "http://localhost"  # Nothing is signed for loopback, so no credentials are looked for.


def client_over(send: Send, api_key: str | None) -> Client:
    """Return a client that hands its requests to `send`, and not to the network."""
    client = Client(url=_URL)
    client._transport = Transport(_URL, api_key, send)  # noqa: SLF001
    return client


def async_client_over(send: Send, api_key: str | None) -> AsyncClient:
    """Return an async client that hands its requests to `send`, and not to the network."""
    client = AsyncClient(url=_URL)
    client._client._transport = Transport(_URL, api_key, send)  # noqa: SLF001
    return client


def signing_client(url: str, api_key: str | None = None) -> Client:
    """Return a client that signs its requests on loopback too, where an emulator of a deployed stack may be."""
    client = Client(url=url)
    client._transport = Transport(url, api_key, always_signs=True)  # noqa: SLF001
    return client

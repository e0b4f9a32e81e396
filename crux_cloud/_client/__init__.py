"""The HTTPS clients, for services that don't have the app's code."""

from .async_client import AsyncClient, AsyncRemoteRuns
from .client import Client, RemoteRuns
from .for_tools import async_client_over, client_over, signing_client

__all__ = [
    "AsyncClient",
    "AsyncRemoteRuns",
    "Client",
    "RemoteRuns",
    "async_client_over",
    "client_over",
    "signing_client",
]

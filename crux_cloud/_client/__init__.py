"""The HTTPS clients, for services that don't have the app's code."""

from .async_client import AsyncClient
from .carried import async_client_over, client_over, signing_client
from .client import Client

__all__ = ["AsyncClient", "Client", "async_client_over", "client_over", "signing_client"]

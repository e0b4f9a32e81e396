"""The HTTPS client, for services that don't have the app's code."""

from .client import Client

__all__ = ["Client"]

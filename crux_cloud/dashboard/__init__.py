"""The operator's pages, and the operations behind them over HTTP. A deployed function carries none of it."""

from ._server import Dashboard, read_body

__all__ = ["Dashboard", "read_body"]

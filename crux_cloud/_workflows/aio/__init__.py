"""The driver and the event loop of an async body. It imports asyncio, so it is loaded only for such a body."""

from .async_driver import AsyncDriver

__all__ = ["AsyncDriver"]

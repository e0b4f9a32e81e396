"""For a library that runs in an async body. It is apart from the body's loop, whose asyncio is slow to import."""

from contextvars import ContextVar

stand_ins: ContextVar[object] = ContextVar("stand_ins", default=None)
"""An object with durable versions of methods that the body's loop would refuse. Users' own calls don't get them."""

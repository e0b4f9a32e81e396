"""Libraries whose own code runs in an async body, such as an agent framework.

Such a library creates tasks for its own purposes, and how many may differ between replays. So those tasks are no
branches. Its integration may also give it durable versions of what the body's loop refuses, such as timers.

This is apart from `aio/`, whose asyncio is slow to import.
"""

from contextvars import ContextVar

# This mustn't depend on whether an integration has been imported, or the positions of tasks would.
_LIBRARIES = ("anyio.", "pydantic_ai.", "pydantic_ai_harness.", "pydantic_graph.")

loop_stand_ins: ContextVar[object] = ContextVar("loop_stand_ins", default=None)
"""An object with durable versions of methods that the body's loop would refuse. Users' own calls don't get them."""


def is_library_module(name: str) -> bool:
    return name.startswith(_LIBRARIES)

"""Libraries whose own code runs in an async body, such as an agent framework.

Such a library creates tasks for its own purposes, and how many may differ between replays. So those tasks are no
branches. Its integration may also give it durable versions of what the body's loop refuses, such as timers.

This is apart from `aio/`, whose asyncio is slow to import.
"""

from contextvars import ContextVar

# anyio needs no integration. Graphs of pydantic_graph start their tasks through it, so they need none either.
_packages = {"anyio"}

loop_stand_ins: ContextVar[object] = ContextVar("loop_stand_ins", default=None)
"""An object with durable versions of methods that the body's loop would refuse. Users' own calls don't get them."""


def register_library(*packages: str) -> None:
    """Declare top-level packages whose code is a library's. An integration calls this as it is imported."""
    _packages.update(packages)


def is_library_module(name: str) -> bool:
    package, _, module = name.partition(".")
    return bool(module) and package in _packages

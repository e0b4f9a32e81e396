"""Passing each happening to those that listen for its kind, on the thread where it happened."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from crux_cloud._store import Write

from .logs import LOGGED, logger

Happening = TypeVar("Happening")

# They are the process's, as its loggers are: one process may hold several apps that act on the same stack.
_listeners: dict[type, tuple[Callable[[Any], None], ...]] = {kind: (log,) for kind, log in LOGGED.items()}


def listen(kind: type[Happening], listener: Callable[[Happening], None]) -> None:
    """The listener must be quick. Adding it again changes nothing."""
    if listener not in (known := _listeners.get(kind, ())):
        _listeners[kind] = (*known, listener)


def tell(happening: object) -> None:
    for listener in _listeners.get(type(happening), ()):
        try:
            listener(happening)
        except Exception:  # What it was told of has happened, so the engine must go on.
            logger.exception("A listener of the observer failed")


def telling(happening: object, write: Write) -> Write:
    """The write, which tells of this once it is confirmed. If its answer is lost, nothing is told."""
    return replace(write, on_commit=partial(tell, happening)) if type(happening) in _listeners else write

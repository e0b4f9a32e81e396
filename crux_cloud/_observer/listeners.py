"""Passing each happening to those that listen for its kind, on the thread where it happened."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from crux_cloud._store import Write

from .logs import LOGGED, logger

Happening = TypeVar("Happening")

# Listeners belong to the process, as its loggers do: one process may hold several apps that act on the same stack.
_listeners: dict[type, tuple[Callable[[Any], None], ...]] = {kind: (log,) for kind, log in LOGGED.items()}


def listen(kind: type[Happening], listener: Callable[[Happening], None]) -> None:
    """Have `listener` called with each happening of this kind. It must be quick. Adding it again changes nothing."""
    known = _listeners.get(kind, ())
    if listener not in known:
        _listeners[kind] = (*known, listener)


def tell(happening: object) -> None:
    """Pass a happening to the listeners for its kind."""
    for listener in _listeners.get(type(happening), ()):
        try:
            listener(happening)
        except Exception:  # The happening can't be taken back, so the engine must go on.
            logger.exception("A listener of the observer failed")


def telling(happening: object, write: Write) -> Write:
    """Return the write, set to `tell` the happening once it is confirmed. If its answer is lost, nothing is told."""
    if type(happening) not in _listeners:
        return write
    return replace(write, on_commit=partial(tell, happening))

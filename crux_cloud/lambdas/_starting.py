"""What the handlers call. Only these functions import the engine, so the collector can be paused first."""

from __future__ import annotations

import gc
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crux_cloud._app import App


def make_handler(function: str) -> Callable[[Any, Any], Any]:
    """Load the app, and return the handler of one of the stack's functions, such as "worker"."""
    gc.disable()  # Starting makes little garbage, and looking for it would take an eighth of the time.
    try:
        module = import_module(f"crux_cloud.lambdas.{function}")
        handler_class = getattr(module, f"{function.capitalize()}Handler")
        handler: Callable[[Any, Any], Any] = handler_class(load_app())
        gc.freeze()
    finally:
        gc.enable()
    return handler


def load_app(reference: str | None = None) -> App:
    """Return the app at `module:attribute`, or else the one that `CRUX_APP` names, as this function's stack runs it."""
    from ._setup import find_app

    return find_app(reference)

"""Listeners in this process, called after a commit."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

from crux_cloud.values._raised import as_raised
from crux_cloud.values._records import Event

from ._listeners import Listener
from ._sources import Source

logger = logging.getLogger("crux_cloud")

Callback = Callable[[Event[Any]], object]


class Callbacks:
    def __init__(self) -> None:
        self._listeners: dict[Listener, None] = {}

    def add(self, source: Source, fn: Callback, scope: Mapping[str, Any] | None = None) -> Callable[[], None]:
        listener = Listener(f"a callback on {source.pattern.text!r}", [source], fn, scope)
        self._listeners[listener] = None

        def off() -> None:
            self._listeners.pop(listener, None)

        return off

    def notify(self, name: str, copy_of_event: Callable[[], Event[Any]]) -> None:
        """Each gets its own copy, so that none can change what the next one sees."""
        for listener in self._listeners.copy():
            if listener.listens_to(name):
                event = copy_of_event()
                try:
                    listener(event)
                except Exception as error:
                    raised, context = as_raised(error), {"event_id": event.id, "event_name": name}
                    logger.error(
                        "A callback failed", exc_info=(type(raised), raised, raised.__traceback__), extra=context
                    )

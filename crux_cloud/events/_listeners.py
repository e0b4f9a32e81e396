"""A user's function of one event: a subscriber, a callback or an `@app.source`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from crux_cloud.values._calling import call, check_function
from crux_cloud.values._records import Event

from ._payload_types import PayloadType
from ._sources import Source, as_seen_by


class Listener:
    def __init__(
        self, role: str, sources: Sequence[Source], fn: Callable[[Any], object], scope: Mapping[str, Any] | None
    ) -> None:
        """`scope` has the local names where `fn` was handed over, which its annotation may use."""
        self.sources = sources
        self._what = f"The function of {role}"
        self._fn = fn
        check_function(fn, self._what)
        self._payload_type = PayloadType(role, fn, 0, scope)
        self._payload_type.check_takes_event()

    def listens_to(self, name: str) -> bool:
        return any(source.pattern.matches(name) for source in self.sources)

    def typed(self, event: Event[Any]) -> Event[Any]:
        return as_seen_by(self.sources, event, self._payload_type)

    def __call__(self, event: Event[Any]) -> Any:
        return call(self._what, self._fn, self.typed(event))

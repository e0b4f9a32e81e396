"""The way to the tracer, which is imported only once the app has set up OpenTelemetry."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from .happenings import RunEnded
from .listeners import listen

if TYPE_CHECKING:
    from .spans import Spans


_NO_SPAN = nullcontext()


def _spans() -> Spans | None:
    if "opentelemetry.trace" not in sys.modules:
        return None
    from .spans import spans_if_set_up

    return spans_if_set_up()


def during(happening: object) -> AbstractContextManager[object]:
    """Return a context to be in for as long as the happening lasts. It does nothing unless the app is traced."""
    spans = _spans()
    return spans.during(happening) if spans else _NO_SPAN


def current_trace() -> str | None:
    """Return the `traceparent` to store with whatever is caused here."""
    spans = _spans()
    return spans.current() if spans else None


def _run_ended(ended: RunEnded) -> None:
    if spans := _spans():
        spans.run_ended(ended)


listen(RunEnded, _run_ended)

"""Happenings as OpenTelemetry's spans. They have names and ids, and never a payload or an exception's message.

A run outlives any process, so its span is made when it ends. Its ids follow from the run's, by which the spans of its
attempts can name their parent long before.
"""

from __future__ import annotations

import functools
import hashlib
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from crux_cloud._store import RunRecord
from crux_cloud._user_code import decisive
from crux_cloud._util import RESERVED, SECOND, time_of

from .happenings import Attempting, Delivering, Emitting, Invoked, RunEnded, Working
from .logs import logger

_W3C = TraceContextTextMapPropagator()
_SECONDS_TO_FLUSH = 2
_NANOSECONDS_A_MILLISECOND = 1_000_000

_ids_of_the_run: ContextVar[SpanContext | None] = ContextVar("ids_of_the_run", default=None)


def spans_if_set_up() -> Spans | None:
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return _spans_of(provider)


class _IdGenerator:
    """Gives the provider's own ids, except while a run's span is being made."""

    def __init__(self, usual: Any) -> None:
        self._usual = usual

    def generate_span_id(self) -> int:
        ids = _ids_of_the_run.get()
        return ids.span_id if ids else int(self._usual.generate_span_id())

    def generate_trace_id(self) -> int:
        ids = _ids_of_the_run.get()
        return ids.trace_id if ids else int(self._usual.generate_trace_id())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)


class Spans:
    """Makes the library's spans with one tracer provider."""

    def __init__(self, provider: trace.TracerProvider) -> None:
        self._provider = provider
        self._tracer: Any = provider.get_tracer("crux_cloud")
        self._flushes = threading.Semaphore(2)  # One that is exporting, and one for the spans that have ended since.
        if hasattr(self._tracer, "id_generator"):  # The API has no way to choose a span's id, but the SDK has.
            self._tracer.id_generator = _IdGenerator(self._tracer.id_generator)

    def current(self) -> str | None:
        headers: dict[str, str] = {}
        _W3C.inject(headers)
        return headers.get("traceparent")

    def during(self, happening: object) -> ExitStack:
        scope = ExitStack()  # Not @contextmanager, which assigns to an exception: a user's may be frozen.
        match happening:
            case Invoked(headers):
                scope.callback(self._flush)  # Lambda freezes the process after it, and any thread that exports.
                if headers and not trace.get_current_span().get_span_context().is_valid:
                    _attach(scope, _W3C.extract(headers))
            case Working(run) if not run.workflow.startswith(RESERVED):
                _attach(scope, trace.set_span_in_context(NonRecordingSpan(self._ids_of(run))))
            case Emitting(name):
                self._open(scope, f"emit {name}", SpanKind.PRODUCER, {"crux.event.name": name})
            case Attempting(run, step, number) if not run.workflow.startswith(RESERVED):
                attributes = _attributes_of(run) | {"crux.step": step, "crux.attempt": number}
                self._open(scope, f"step {step}", SpanKind.INTERNAL, attributes)
            case Delivering(subscriber, event):
                attributes = {"crux.subscriber": subscriber, "crux.event.name": event.name, "crux.event.id": event.id}
                self._open(scope, f"subscriber {subscriber}", SpanKind.CONSUMER, attributes, _context_of(event.trace))
        return scope

    def run_ended(self, ended: RunEnded) -> None:
        run = ended.run
        reason = ended.reason
        if run.workflow.startswith(RESERVED):
            return
        attributes = _attributes_of(run) | {"crux.run.status": run.status}
        if run.event:
            attributes["crux.event.id"] = run.event
        token = _ids_of_the_run.set(self._ids_of(run))
        try:
            span = self._tracer.start_span(
                _name_of(run),
                _context_of(run.trace),
                SpanKind.CONSUMER,
                attributes,
                start_time=run.created_at * _NANOSECONDS_A_MILLISECOND,
            )
        finally:
            _ids_of_the_run.reset(token)
        if reason and run.status == "failed":
            _mark_failed(span, reason.cause_type or reason.code)
        span.end(time_of(run.ended or run.id) * _NANOSECONDS_A_MILLISECOND)

    def _flush(self) -> None:
        """Wait a short time for the spans to be exported. The SDK ignores a timeout, so a thread does the work."""
        if hasattr(self._provider, "force_flush") and self._flushes.acquire(blocking=False):
            thread = threading.Thread(target=self._export, args=[self._provider.force_flush], daemon=True)
            thread.start()
            thread.join(_SECONDS_TO_FLUSH)

    def _export(self, force_flush: Callable[[int], object]) -> None:
        try:
            force_flush(_SECONDS_TO_FLUSH * SECOND)
        except Exception:
            logger.exception("Spans could not be exported")
        finally:
            self._flushes.release()

    def _open(
        self, scope: ExitStack, name: str, kind: SpanKind, attributes: Mapping[str, Any], parent: Any = None
    ) -> None:
        """Start a span that is the current one until `scope` closes."""
        span = self._tracer.start_span(name, parent, kind, attributes)

        def end(_kind: object, error: BaseException | None, _traceback: object) -> None:
            if isinstance(error, Exception):
                _mark_failed(span, type(decisive(error)).__name__)
            span.end()

        scope.push(end)
        _attach(scope, trace.set_span_in_context(span))

    def _ids_of(self, run: RunRecord) -> SpanContext:
        """Work out the ids of a run's span. Each retry of a run has a span of its own, in the same trace."""
        parent = trace.get_current_span(_context_of(run.trace)).get_span_context()
        trace_id = parent.trace_id if parent.is_valid else _hashed_id(run.first or run.id, 16)
        is_sampled = True
        if sampler := getattr(self._tracer, "sampler", None):
            is_sampled = sampler.should_sample(_context_of(run.trace), trace_id, _name_of(run)).decision.is_sampled()
        flags = TraceFlags(TraceFlags.SAMPLED if is_sampled else TraceFlags.DEFAULT)
        return SpanContext(trace_id, _hashed_id(f"{run.id} {run.retries}", 8), is_remote=True, trace_flags=flags)


_spans_of = functools.cache(Spans)


def _name_of(run: RunRecord) -> str:
    return f"run {run.workflow}"


def _attributes_of(run: RunRecord) -> dict[str, Any]:
    return {"crux.workflow": run.workflow, "crux.run.id": run.id}


def _context_of(traceparent: str | None) -> context.Context:
    return _W3C.extract({"traceparent": traceparent} if traceparent else {})


def _attach(scope: ExitStack, trace_context: context.Context) -> None:
    """Make a context the current one until `scope` closes."""
    scope.callback(context.detach, context.attach(trace_context))


def _hashed_id(text: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size])


def _mark_failed(span: Span, kind: str) -> None:
    span.set_status(StatusCode.ERROR)
    span.set_attribute("error.type", kind)

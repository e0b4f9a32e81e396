"""A workflow's definition, and starting a run of it."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from crux_cloud.events import _origin
from crux_cloud.events._bus import Bus
from crux_cloud.events._emission import rejection, replayed
from crux_cloud.events._payload_types import PayloadType
from crux_cloud.events._sources import Source, as_seen_by
from crux_cloud.store import KeyRecord, RefusedError, RunRecord, Store, deadline
from crux_cloud.values import _clock, _json, _results
from crux_cloud.values._annotations import annotation_of, needs_schema, schema_for
from crux_cloud.values._calling import check_function
from crux_cloud.values._durations import Duration, to_millis
from crux_cloud.values._errors import ConfigError, SignalError, StoreError
from crux_cloud.values._inputs import encode_input, input_digest, is_exact
from crux_cloud.values._names import hash_key
from crux_cloud.values._records import Event, Run

from ._attempts import check_retries
from ._cron import Schedule
from ._report import Typing, report

if TYPE_CHECKING:
    from crux_cloud.values._schema import Schema

Output = TypeVar("Output")


@dataclass(frozen=True, eq=False)
class Workflow(Generic[Output]):
    name: str
    fn: Callable[[Any, Any], Output]
    _bus: Bus
    sources: Sequence[Source] = ()
    retries: int = 2
    version: int = 1
    schedule: Schedule | None = None
    cancel_on: Callable[[Any], object] | None = None
    key: Callable[[Any], str | Awaitable[str]] | None = None
    on_conflict: str = "skip"
    scope: Mapping[str, Any] | None = None
    """The local names where it was declared, which its annotations may use."""

    def __post_init__(self) -> None:
        check_retries(self.retries)
        if type(self.version) is not int or not 0 <= self.version < 2**63:
            raise ConfigError(f"The version of workflow {self.name!r} must be a whole number, 0 or more.")
        if self.on_conflict not in ("skip", "replace"):
            raise ConfigError(f"on_conflict must be 'skip' or 'replace', not {self.on_conflict!r}.")
        for option, fn in (("key=", self.key), ("cancel_on=", self.cancel_on)):
            if fn is not None:
                check_function(fn, f"The {option} of workflow {self.name!r}")
        check_function(self.fn, f"Workflow {self.name!r}", may_be_async=False)
        try:
            inspect.signature(self.fn).bind("step", "input")
        except TypeError:
            raise ConfigError(f"Workflow {self.name!r} must be a function of (step, input).") from None
        if self.sources:
            self._payload_types[id(self.fn)].check_takes_event()

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r}>"

    def trigger(self, input: Any = None, *, idempotency_key: str | None = None, delay: Duration | None = None) -> Run:
        """Start a run. A repeated key gives the same run."""
        return self._trigger(input, idempotency_key, delay, self)[0]

    def _trigger(
        self, given: Any, idempotency_key: str | None, delay: Duration | None, types: Typing | None
    ) -> tuple[Run, bool]:
        """The run, and whether this call started it."""
        _origin.refuse_in_body("Triggering a workflow", "step.invoke(name, workflow, input)")
        key_hash = hash_key(idempotency_key, "run", self.name)
        millis = 0 if delay is None else to_millis(delay)
        text, digests = self._accept(given, keyed=key_hash is not None)
        store = self._bus.store
        try:
            with deadline():
                store.table.calibrate()
                run = self._delayed(replace(self._new_run(text, _origin.current()), key_hash=key_hash), millis)
                existing = _start(store, run, digests, exact_input=is_exact(text))
        except StoreError as error:
            raise rejection(f"The start of {self.name!r}", error, maybe_written=error.maybe_written) from error
        if existing:
            return report(store, existing, types), False
        return report(store, run, types, steps=(), input_text=text), True

    def _delayed(self, run: RunRecord, millis: int) -> RunRecord:
        if not millis:
            return run
        run = replace(run, not_before=run.created_at + millis)
        if self.key or self.cancel_on:  # Those two hold from now, so a worker must see to them.
            return run
        return replace(run, status="waiting", wake_at=run.not_before)

    def _accept(self, given: Any, *, keyed: bool) -> tuple[str, frozenset[str]]:
        """The input to store, and the digests by which a repeat of its key is known."""
        what = f"The input of {self.name!r}"
        if self._input_schema:
            value, digests = self._input_schema.accept(given, what)
            return _json.checked_text(value, what), digests
        text = encode_input(given, what)
        return text, frozenset([input_digest(given, text)] if keyed else ())

    def _fits(self, given: Any) -> bool:
        try:
            if self._input_schema:
                self._input_schema.accept(given, "The input")
        except SignalError:
            return False
        return True

    def _new_run(self, input_text: str, origin: _origin.Origin) -> RunRecord:
        store = self._bus.store
        _origin.check_depth(store, origin, self._bus.max_depth, f"workflow {self.name}")
        stored = store.values.keep(input_text)
        return RunRecord(
            _clock.new_id(), self.name, "queued", self.version, stored, depth=origin.depth, cause=origin.cause
        )

    @functools.cached_property
    def _input_schema(self) -> Schema | None:
        annotation = annotation_of(self.fn, 1, self.scope)
        is_event = Event in (annotation, typing.get_origin(annotation))
        return schema_for(annotation) if needs_schema(annotation) and not is_event else None

    @functools.cached_property
    def _payload_types(self) -> dict[int, PayloadType]:
        """By the id of each function that is given the input."""
        takers = [(self.key, 0), (self.cancel_on, 0), (self.fn, 1)]
        return {id(fn): PayloadType(f"workflow {self.name!r}", fn, at, self.scope) for fn, at in takers if fn}

    def typed_input(self, plain: Any, option: Callable[[Any], object] | None = None) -> Any:
        """A stored input as the body takes it. The function of an `option` gets the same, unless it declares a type."""
        if isinstance(plain, Event):
            own = self._payload_types.get(id(option))
            return as_seen_by(self.sources, plain, own if own and own.is_declared else self._payload_types[id(self.fn)])
        if self._input_schema is None or isinstance(plain, datetime):
            return plain
        return self._input_schema.load(plain, "The run's input no longer fits its type, and")

    def output_type(self) -> Any:
        return annotation_of(self.fn, scope=self.scope)

    def output_text(self, output: Any) -> str:
        return _results.encode(output, f"The output of {self.name!r}", self.output_type)


def _start(store: Store, run: RunRecord, digests: frozenset[str], *, exact_input: bool) -> RunRecord | None:
    """Store the run, or return the one that its key has already started."""
    key = [store.events.add(KeyRecord(run.key_hash, run.id, digests))] if run.key_hash else []
    try:
        store.table.commit(*store.runs.create(run, exact_input=exact_input), *key)
    except RefusedError as refusal:
        first = refusal.found(key[0], KeyRecord) if key else None
        # Otherwise, what stood in the way was an unanswered try of this very call.
        if first and first.answer != run.id:
            store.values.discard(run.input)
            return store.runs.require(replayed(first, digests, f"workflow {run.workflow!r}"))
    return None

"""A workflow as it was declared, and its input and output as their annotations have them."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from crux_cloud._codec import (
    annotation_of,
    checked_text,
    encode_input,
    encode_result,
    input_digest,
    needs_schema,
    schema_for,
    signature_of,
)
from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._events import PayloadType, Selector, as_seen_by
from crux_cloud._limits import Limit, key_functions
from crux_cloud._types import Event
from crux_cloud._user_code import check_function, is_async

from .bundle_options import Batch, Debounce
from .schedule import Schedule
from .step_options import Retry, check_retries

if TYPE_CHECKING:
    from crux_cloud._codec import Schema


@dataclass(eq=False)
class Definition:
    """All that `@app.workflow` was given."""

    name: str
    body: Callable[[Any, Any], Any]
    selectors: Sequence[Selector] = ()
    retries: int | Retry = 2
    version: int = 1
    schedule: Schedule | None = None
    cancel_on: Callable[[Any], object] | None = None
    key: Callable[[Any], object] | None = None
    on_conflict: str = "skip"
    scope: Mapping[str, Any] | None = None
    """The local names where it was declared, which its annotations may use."""
    timeout: int | None = None
    limits: Sequence[Limit] = ()
    bundling: Batch | Debounce | None = None
    tags: Callable[[Any], object] | None = None

    def __post_init__(self) -> None:
        self.is_async = is_async(self.body)
        self.retry = check_retries(self.retries)
        if self.timeout == 0:
            raise ConfigError(f"Workflow {self.name!r} needs a timeout of more than zero.")
        if type(self.version) is not int or not 0 <= self.version < 2**63:
            raise ConfigError(f"The version of workflow {self.name!r} must be a whole number, 0 or more.")
        if self.on_conflict not in ("skip", "replace", "queue"):
            raise ConfigError(f"on_conflict must be 'skip', 'replace' or 'queue', not {self.on_conflict!r}.")
        if self.on_conflict == "queue" and self.key is None:
            raise ConfigError(
                f"Workflow {self.name!r} needs a key= to queue by. For one queue, use key=lambda _: 'all'."
            )
        if self.bundling and (self.schedule or not self.selectors):
            raise ConfigError(
                f"The {self.bundling.kind}= of workflow {self.name!r} needs an on=, and can't have a cron=."
            )
        for option, fn in (("key=", self.key), ("cancel_on=", self.cancel_on), ("tags=", self.tags)):
            if fn is not None:
                check_function(fn, f"The {option} of workflow {self.name!r}")
        check_function(self.body, f"Workflow {self.name!r}")
        try:
            signature_of(self.body).bind("step", "input")
        except TypeError:
            raise ConfigError(f"Workflow {self.name!r} must be a function of (step, input).") from None
        if self.selectors:
            self._payload_types[id(self.body)].check_takes_event()

    def accept_input(self, given: Any, *, keyed: bool) -> tuple[str, frozenset[str]]:
        """The input to store, and the digests by which a repeat of its key is known."""
        what = f"The input of {self.name!r}"
        if self._input_schema:
            value, digests = self._input_schema.accept(given, what)
            return checked_text(value, what), digests
        text = encode_input(given, what)
        return text, frozenset([input_digest(given, text)] if keyed else ())

    def fits(self, given: Any) -> bool:
        try:
            if self._input_schema:
                self._input_schema.accept(given, "The input")
        except SignalError:
            return False
        return True

    @functools.cached_property
    def _input_schema(self) -> Schema | None:
        annotation = annotation_of(self.body, 1, self.scope)
        is_event = self.bundling or Event in (annotation, typing.get_origin(annotation))
        return schema_for(annotation) if needs_schema(annotation) and not is_event else None

    @functools.cached_property
    def _payload_types(self) -> dict[int, PayloadType]:
        """By the id of each function that is given the input."""
        bundle_key = self.bundling.key if self.bundling else None
        options = [self.key, self.cancel_on, self.tags, bundle_key, *key_functions(self.limits)]
        takers = [*((fn, 0) for fn in options), (self.body, 1)]
        return {id(fn): PayloadType(f"workflow {self.name!r}", fn, at, self.scope) for fn, at in takers if fn}

    def typed_input(self, plain: Any, option: Callable[[Any], object] | None = None) -> Any:
        """A stored input as the body takes it. The function of an `option` gets the same, unless it declares a type."""
        if isinstance(self.bundling, Batch) and isinstance(plain, list):
            return [self.typed_input(each, option) for each in plain]
        if isinstance(plain, Event):
            own = self._payload_types.get(id(option))
            return as_seen_by(
                self.selectors, plain, own if own and own.is_declared else self._payload_types[id(self.body)]
            )
        if self._input_schema is None or isinstance(plain, datetime):
            return plain
        return self._input_schema.load(plain, "The run's input no longer fits its type, and")

    def output_type(self) -> Any:
        return annotation_of(self.body, scope=self.scope)

    def output_text(self, output: Any) -> str:
        return encode_result(output, f"The output of {self.name!r}", self.output_type)

"""A workflow as it was declared, and its input and output as their annotations have them."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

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
from .cron import Cron
from .option_checks import check_function_of_one
from .step_options import Retry, check_retries

if TYPE_CHECKING:
    from crux_cloud._codec import Schema

OnConflict = Literal["skip", "replace", "queue"]


@dataclass(eq=False)
class Definition:
    """All that `@app.workflow` was given."""

    name: str
    body: Callable[[Any, Any], Any]
    selectors: Sequence[Selector] = ()
    retries: int | Retry = 2
    version: int = 1
    schedule: Cron | None = None
    cancel_on: Callable[[Any], object] | None = None
    key: Callable[[Any], object] | None = None
    on_conflict: OnConflict = "skip"
    scope: Mapping[str, Any] | None = None
    """The local names where it was declared, which its annotations may use."""
    timeout: int | None = None
    """In milliseconds."""
    limits: Sequence[Limit] = ()
    bundling: Batch | Debounce | None = None
    tags: Callable[[Any], object] | None = None
    priority: int | Callable[[Any], object] | None = None
    """In milliseconds, unless it is a function."""

    def __post_init__(self) -> None:
        self.is_async = is_async(self.body)
        self.retry = check_retries(self.retries)
        self._check_options()
        self._check_functions()

    def _check_options(self) -> None:
        if self.timeout == 0:
            raise ConfigError(f"Workflow {self.name!r} needs a timeout of more than zero.")
        if type(self.version) is not int or not 0 <= self.version < 2**63:
            raise ConfigError(f"The version of workflow {self.name!r} must be a whole number, 0 or more.")
        if self.on_conflict not in typing.get_args(OnConflict):
            raise ConfigError(f"on_conflict must be 'skip', 'replace' or 'queue', not {self.on_conflict!r}.")
        if self.on_conflict == "queue" and self.key is None:
            raise ConfigError(
                f"Workflow {self.name!r} needs a key= to queue by. For one queue, use key=lambda _: 'all'."
            )
        if self.bundling and (self.schedule or not self.selectors):
            raise ConfigError(
                f"The {self.bundling.kind}= of workflow {self.name!r} needs an on=, and can't have a cron=."
            )

    def _check_functions(self) -> None:
        for option, fn, example in (
            ("key=", self.key, "lambda input: input['user']"),
            ("cancel_on=", self.cancel_on, "lambda input: cancelled.when(id=input['id'])"),
            ("tags=", self.tags, "lambda input: {'user': input['user']}"),
        ):
            if fn is not None:
                check_function_of_one(fn, f"The {option} of workflow {self.name!r}", example)
        if not callable(self.body):
            raise ConfigError(
                f"Workflow {self.name!r} must be a function, not {type(self.body).__name__}. Put one @app.workflow on "
                "a function of (step, input). To call another workflow from it, use step.invoke."
            )
        check_function(self.body, f"Workflow {self.name!r}")
        try:
            signature_of(self.body).bind("step", "input")
        except TypeError:
            raise ConfigError(f"Workflow {self.name!r} must be a function of (step, input).") from None
        if self.selectors:
            self._payload_type_of_body.check_takes_event()

    def accept_input(self, given: Any, *, keyed: bool) -> tuple[str, frozenset[str]]:
        """Check a run's input. Return it as text to store, with the digests by which a repeat is known.

        The digests are needed only if the call is `keyed`, by an idempotency key.
        """
        what = f"The input of {self.name!r}"
        if self.input_schema:
            value, digests = self.input_schema.accept(given, what)
            return checked_text(value, what), digests
        text = encode_input(given, what)
        if not keyed:
            return text, frozenset()
        return text, frozenset([input_digest(given, text)])

    def fits(self, given: Any) -> bool:
        """Return whether `given` is of the input's declared type, if there is one."""
        try:
            if self.input_schema:
                self.input_schema.accept(given, "The input")
        except SignalError:
            return False
        return True

    @functools.cached_property
    def input_schema(self) -> Schema | None:
        """The schema of the body's input. It is None if the input needs no validation, or is an event."""
        annotation = annotation_of(self.body, 1, self.scope)
        is_event = self.bundling or Event in (annotation, typing.get_origin(annotation))
        return schema_for(annotation) if needs_schema(annotation) and not is_event else None

    @functools.cached_property
    def _payload_types(self) -> dict[int, PayloadType]:
        """The payload type that each function of the run's input declares, by the function's `id`."""
        owner = f"workflow {self.name!r}"
        bundle_key = self.bundling.key if self.bundling else None
        options = [self.key, self.cancel_on, self.tags, self.priority, bundle_key, *key_functions(self.limits)]
        declared = {id(fn): PayloadType(owner, fn, 0, self.scope) for fn in options if callable(fn)}
        declared[id(self.body)] = PayloadType(owner, self.body, 1, self.scope)
        return declared

    @property
    def _payload_type_of_body(self) -> PayloadType:
        return self._payload_types[id(self.body)]

    def typed_input(self, plain: Any, option: Callable[[Any], object] | None = None) -> Any:
        """Return a stored input as the body takes it, or as `option`, a function such as that of `key=`, does.

        That function gets the same type as the body, unless it declares one of its own.
        """
        if isinstance(self.bundling, Batch) and isinstance(plain, list):
            return [self.typed_input(each, option) for each in plain]
        if isinstance(plain, Event):
            payload_type = self._payload_types.get(id(option))
            if payload_type is None or not payload_type.is_declared:
                payload_type = self._payload_type_of_body
            return as_seen_by(self.selectors, plain, payload_type)
        if self.input_schema is None or isinstance(plain, datetime):
            return plain
        return self.input_schema.load(plain, "The run's input no longer fits its type, and")

    def output_type(self) -> Any:
        return annotation_of(self.body, scope=self.scope)

    def output_text(self, output: Any) -> str:
        return encode_result(output, f"The output of {self.name!r}", self.output_type)

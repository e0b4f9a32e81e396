"""`Workflow`: what `@app.workflow` gives, and starting a run from outside."""

from __future__ import annotations

from collections.abc import Sequence
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, overload

from crux_cloud._errors import StoreError, unconfirmed
from crux_cloud._events import (
    Bus,
    NewRun,
    check_origin,
    first_answer,
    hash_idempotency_key,
    origin_for,
    refuse_in_body,
)
from crux_cloud._services import deadline
from crux_cloud._store import IdempotencyRecord, RefusedError, RunRecord, Store, Write
from crux_cloud._types import Run
from crux_cloud._util import Duration, Tags, check_tags, namespace_of, to_millis
from crux_cloud._workflows.declaring import Definition, explains_wrong_arguments
from crux_cloud._workflows.reading import report_run
from crux_cloud._workflows.starting import new_run

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Input_contra = TypeVar("Input_contra", contravariant=True, default=Any)
else:
    from typing import TypeVar

    Input_contra = TypeVar("Input_contra", contravariant=True)

Output = TypeVar("Output")


class Workflow(Generic[Output, Input_contra]):
    """A declared workflow, which `@app.workflow` puts in its function's place.

    Start it with `trigger` or, from another workflow, with `step.invoke`.
    """

    # `Workflow[Output]` may leave the input out, which `Generic` allows only from Python 3.13.
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(self, bus: Bus, definition: Definition) -> None:
        self.name = definition.name
        """The name that it was declared with."""
        self._bus = bus
        self._definition = definition

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r}>"

    @overload
    def trigger(
        self: Workflow[Any, None],
        *,
        idempotency_key: str | None = None,
        delay: Duration | None = None,
        tags: Tags | None = None,
    ) -> Run: ...
    @overload
    def trigger(
        self,
        input: Input_contra,
        *,
        idempotency_key: str | None = None,
        delay: Duration | None = None,
        tags: Tags | None = None,
    ) -> Run: ...
    @explains_wrong_arguments("trigger", "Give the input as one value, such as a dict or a model.")
    def trigger(
        self,
        input: Any = None,
        *,
        idempotency_key: str | None = None,
        delay: Duration | None = None,
        tags: Tags | None = None,
    ) -> Run:
        """Start a run, now or after `delay`, and return without waiting for it.

        A repeated `idempotency_key` gives the same run. `tags` are added to those of the workflow's `tags=`.
        """
        run, _ = start_run(self._bus, self._definition, input, idempotency_key, delay, tags, typed=True)
        return run


def definition_of(workflow: Workflow[Any]) -> Definition:
    return workflow._definition  # noqa: SLF001


def start_run(
    bus: Bus,
    definition: Definition,
    given: Any,
    idempotency_key: str | None,
    delay: Duration | None,
    tags: Tags | None,
    *,
    typed: bool,
) -> tuple[Run, bool]:
    """Start a run with the input `given`. Return the run, and whether this call has started it.

    Unless `typed`, the run's values are returned as they are stored, and not as their declared types.
    """
    refuse_in_body("Triggering a workflow", "step.invoke(name, workflow, input)")
    origin = origin_for("Triggering a workflow")
    idempotency_hash = hash_idempotency_key(idempotency_key, "run", definition.name, *namespace_of(origin.confinement))
    delay_millis = 0 if delay is None else to_millis(delay)
    given_tags = {} if tags is None else check_tags(tags)
    text, digests = definition.accept_input(given, keyed=idempotency_hash is not None)
    store = bus.store
    try:
        with deadline():
            store.calibrate()
            check_origin(store, origin, bus.max_depth, f"workflow {definition.name}")
            run = new_run(
                store,
                definition,
                origin,
                input_text=text,
                idempotency_hash=idempotency_hash,
                delay=delay_millis,
                given_tags=given_tags,
            )
            existing = _commit(store, run, digests, origin.link_to(store, run.record.id))
    except StoreError as error:
        raise unconfirmed(f"The start of {definition.name!r}", error, maybe_written=error.maybe_written) from error
    typed_by = definition if typed else None
    if existing:
        return report_run(store, existing, typed_by), False
    return report_run(store, run.record, typed_by, steps=(), input_text=text), True


def _commit(store: Store, new: NewRun, digests: frozenset[str], links: Sequence[Write]) -> RunRecord | None:
    """Store the run, or return the one that its idempotency key has already started."""
    run = new.record
    writes = [*new.writes, *links]
    put_key = None
    if run.idempotency_hash:
        put_key = store.events.add(IdempotencyRecord(run.idempotency_hash, run.id, digests))
        writes.append(put_key)
    try:
        store.commit(*writes)
    except RefusedError as refusal:
        first = refusal.found(put_key, IdempotencyRecord) if put_key else None
        if first is None or first.answer == run.id:  # An unanswered try of this very call stood in the way.
            return None
        store.values.discard(run.input)
        return store.runs.require(first_answer(first, digests, f"workflow {run.workflow!r}"))
    return None

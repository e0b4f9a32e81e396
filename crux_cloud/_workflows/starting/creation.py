"""The one constructor of runs. A run is created in whatever transaction causes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._codec import decode_input, is_exact
from crux_cloud._events import NewRun, Origin, wanted
from crux_cloud._limits import Place, QueueState
from crux_cloud._observer import RunCreated, current_trace, telling
from crux_cloud._store import UNCAUSED_INPUTS, QueueKind, RunRecord, StepRecord, Store, WaitQueue, Write, shown_key
from crux_cloud._types import Event
from crux_cloud._user_code import try_briefly
from crux_cloud._util import HOUR, RESERVED, id_bound, new_id, now_millis, time_of, to_datetime
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import Continued

from .run_keys import key_of, lock_of
from .tags import lacks_own_tags, with_given_tags, with_own_tags


def new_run(
    store: Store,
    definition: Definition,
    origin: Origin,
    *,
    id: str | None = None,
    input_text: str | None = None,
    event: Callable[[], Event[Any]] | None = None,
    event_id: str | None = None,
    needs_predicate: bool = False,
    tick: int | None = None,
    parent: StepRecord | None = None,
    loan: Loan | None = None,
    idempotency_hash: str | None = None,
    delay: int = 0,
    window_from: str | None = None,
    succeeds: tuple[RunRecord, str] | None = None,
    heir_of: RunRecord | None = None,
    bundle: str | None = None,
    replayed_at: str | None = None,
    has_worklist: bool = False,
    trace: str | None = None,
    inherited_tags: Mapping[str, str] | None = None,
    given_tags: Mapping[str, str] | None = None,
    defers_tags: bool = False,
) -> NewRun:
    """Its input is one of `input_text`, `event_id` and `tick`. `event` gives a copy of that event.

    `parent` is the step that invokes it, which may make it a `loan` of keys.

    `succeeds` is the run that continues as this one, with the inheritance that it leaves. `replayed_at` is the
    present, as a place among ids, for a run that a replay starts. `heir_of` is the run that has ended and left this
    one its key, and the event. With `defers_tags`, the workflow's `tags=` is left to the run's worker.
    """
    id = id or new_id()
    owner = succeeds[0].id if succeeds else origin.cause or UNCAUSED_INPUTS
    stored_input, inheritance = input_text and store.values.keep(input_text, owner), None
    read_input = event or (partial(to_datetime, tick) if tick else partial(decode_input, input_text or "null"))
    run = RunRecord(
        id=id,
        workflow=definition.name,
        status="queued",
        version=definition.version,
        input=stored_input,
        event=event_id,
        bundle=bundle,
        collected=replayed_at,
        is_replay=replayed_at is not None,
        has_worklist=has_worklist,
        trace=None if bundle or definition.name.startswith(RESERVED) else trace or current_trace(),
        needs_predicate=needs_predicate,
        tick=tick,
        parent=parent.run if parent else None,
        parent_position=parent.position if parent else "",
        depth=origin.depth,
        cause=origin.cause,
        is_linked=origin.is_linked,
        idempotency_hash=idempotency_hash,
        window_from=window_from,
    )
    if definition.timeout and not bundle:
        run = replace(run, deadline=time_of(run.arrived) + delay + definition.timeout)
    if loan:
        run = replace(run, lenders=loan.lenders, heard_until=loan.heard_until)
    if succeeds:
        run, inheritance = _taking_over(run, succeeds[0]), store.values.keep(succeeds[1], owner)
    if heir_of:  # Its id is as old as its event, but it wasn't due to start until now.
        run = replace(_with_key_of(run, heir_of), deadline=definition.timeout and now_millis() + definition.timeout)
    if inherited_tags or given_tags:
        run = with_given_tags(run, inherited_tags or {}, given_tags or {})
    if lacks_own_tags(run, definition) and not (defers_tags or bundle or _is_to_join_a_bundle(definition, run)):
        # If the function fails here, the run's worker tries again, and any failure is then that run's.
        run = next(iter(try_briefly(partial(with_own_tags, run, definition, read_input))), run)
    if delay:
        run = replace(run, not_before=run.created_at + delay)
        # These hold from the run's creation.
        needs_worker_now = definition.key or definition.cancel_on or lacks_own_tags(run, definition)
        if not needs_worker_now:
            run = replace(run, status="waiting", wake_at=run.not_before)
    announcement: list[Write] = []
    if definition.key and definition.on_conflict != "replace" and not (succeeds or heir_of or bundle):
        run, announcement = _announced(store, definition, run, read_input)
    put_run, *others = store.runs.create(run, exact_input=is_exact(input_text or ""), inheritance=inheritance)
    return NewRun(run, [telling(RunCreated(run), put_run), *others, *announcement])


def _is_to_join_a_bundle(definition: Definition, run: RunRecord) -> bool:
    """Whether the run only stands in for its event, which its worker will put in a batch or a debounce."""
    return bool(definition.bundling and (run.event or run.is_replay))


def _announced(
    store: Store, definition: Definition, run: RunRecord, read_input: Callable[[], Any]
) -> tuple[RunRecord, list[Write]]:
    """Workers get runs in any order, so a run's place among those of its key commits with it.

    If the key can't be had here, its worker asks again, and any failure is then that run's.
    """

    def find_key() -> str | None:
        is_wanted = not run.needs_predicate or wanted(definition.selectors, read_input())
        return key_of(definition, read_input()) if is_wanted else None

    key = None if _is_to_join_a_bundle(definition, run) else next(iter(try_briefly(find_key)), None)
    if key is None:
        return run, []
    run = replace(run, key_shown=shown_key(key))
    if definition.on_conflict == "skip" and run.is_replay:  # Its id doesn't say which of two came first.
        return run, []
    if definition.on_conflict == "skip":
        lock = lock_of(definition.name, key)
        return replace(run, arrival=lock), [store.locks.announce(lock, run.id)]
    if run.parent:  # Its place depends on whether an ancestor has the key.
        return run, []
    place = Place.new(WaitQueue.of(QueueKind.KEY, definition.name, key), run.arrived)
    queue_state = QueueState(queue_age(run, run.arrived), (place,), waits_at=place.queue)
    return replace(run, queue_state=queue_state.write()), [store.wait_queues.enqueue(place.ticket(run.id))]


def queue_age(run: RunRecord, since: str) -> str:
    """What a replay has started lets an hour's live traffic go first."""
    return id_bound(time_of(since) + HOUR * run.is_replay) + since[12:16]


def _with_key_of(run: RunRecord, holder: RunRecord) -> RunRecord:
    return replace(run, key_lock=holder.key_lock, key_shown=holder.key_shown, awaited=holder.awaited)


def _taking_over(run: RunRecord, predecessor: RunRecord) -> RunRecord:
    return replace(
        _with_key_of(run, predecessor),
        first=predecessor.first or predecessor.id,
        window_from=predecessor.window_start,
        deadline=predecessor.deadline,
        trace=predecessor.trace,
        had_undos=predecessor.had_undos,
        queue_state=QueueState(run.id[:16], QueueState.places_in(predecessor.queue_state), has_started=True).write()
        if predecessor.queue_state
        else None,
        parent=predecessor.parent,
        parent_position=predecessor.parent_position,
        lenders=predecessor.lenders,
        heard_until=predecessor.heard_until,
    )


def successor_of(store: Store, run: RunRecord, outcome: Continued) -> NewRun:
    """Its writes must commit with the end of `run`."""
    origin, succeeds = Origin(run.cause, run.depth, is_linked=run.is_linked), (run, outcome.inheritance)
    successor = new_run(
        store,
        outcome.definition,
        origin,
        id=new_id(after=run.id),
        input_text=outcome.input,
        succeeds=succeeds,
        inherited_tags=run.tags,
    )
    hand_over = [store.locks.take(store.locks.get(run.key_lock), successor.record.id)] if run.key_lock else []
    hand_over += [
        store.wait_queues.pass_on(place.ticket(successor.record.id)) for place in QueueState.places_in(run.queue_state)
    ]
    return NewRun(successor.record, [*successor.writes, *hand_over])


class Loan(NamedTuple):
    """What such a descendant is told at its creation."""

    lenders: frozenset[str]
    heard_until: str

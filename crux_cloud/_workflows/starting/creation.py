"""The one constructor of runs. A run is created in whatever transaction causes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._codec import decode_input, is_exact
from crux_cloud._events import NewRun, Origin, wanted
from crux_cloud._limits import Place, QueueState, checked_key, key_functions, order_key, queue_age
from crux_cloud._observer import RunCreated, current_trace, telling
from crux_cloud._store import (
    UNCAUSED_INPUTS,
    QueueKind,
    RunRecord,
    StepRecord,
    Store,
    WaitQueue,
    Write,
    copy_with,
    short_digest,
    shown_key,
)
from crux_cloud._types import Event
from crux_cloud._user_code import call_user, try_briefly
from crux_cloud._util import RESERVED, new_id, now_millis, time_of, to_datetime
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import Continued

from .priority import first_priority
from .run_keys import key_of, lock_of
from .scheduled import Scheduled, as_scheduled
from .tags import lacks_own_tags, with_given_tags, with_own_tags


class Loan(NamedTuple):
    """What a child is told of the ancestors whose keys it works under: see `keys/lending.py`."""

    lenders: frozenset[str]
    heard_until: str
    """The stamp after which its parent had received none of the events that trigger those ancestors."""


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
    handed_over_by: RunRecord | None = None,
    bundle: str | None = None,
    replayed_at: str | None = None,
    has_worklist: bool = False,
    trace: str | None = None,
    inherited_tags: Mapping[str, str] | None = None,
    given_tags: Mapping[str, str] | None = None,
    inherited_limit_key: str | None = None,
    inherited_priority: int | None = None,
    defers_tags: bool = False,
    repeats: str | None = None,
    scheduled: Scheduled | None = None,
    mapped_by: str | None = None,
    map_terms: str | None = None,
) -> NewRun:
    """Build a run, and the writes that create it, for the caller to commit.

    Its input is one of these:
    - `input_text`, as JSON.
    - `event_id`. `event` gives a copy of that event, which the trigger's predicate has yet to accept if
      `needs_predicate`.
    - `tick`, the time of a schedule.

    These say what kind of run it is:
    - `parent` is the step that invokes it, which may make it a `loan` of keys.
    - `succeeds` is the run that continues as this one, with the inheritance that it leaves.
    - `handed_over_by` is a run that has ended, and has left this one its key and the event.
    - `bundle` is the wait queue, as JSON, whose events it is to collect.
    - `replayed_at` is the present, as a stamp, if an event replay starts it.
    - `has_worklist` says that it is one of the library's jobs.
    - `repeats` is the run whose work it does again, after a repair.
    - `scheduled` says that a schedule starts it.
    - `mapped_by` is the run whose `step.map` it is part of. A root or a page has `map_terms`.

    With `defers_tags`, the workflow's `tags=` is left to the run's worker.
    """
    id = id or new_id()
    predecessor, inheritance = succeeds or (None, None)
    values_owner = predecessor.id if predecessor else origin.cause or UNCAUSED_INPUTS
    stored_input = store.values.keep(input_text, values_owner) if input_text else input_text
    read_input = event or _input_reader(input_text, tick)
    is_traced = not (bundle or definition.name.startswith(RESERVED))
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
        trace=(trace or current_trace()) if is_traced else None,
        needs_predicate=needs_predicate,
        tick=tick,
        parent=parent.run if parent else None,
        parent_position=parent.position if parent else "",
        depth=origin.depth,
        cause=origin.cause,
        is_linked=origin.is_linked,
        confinement=origin.confinement,
        idempotency_hash=idempotency_hash,
        window_from=window_from,
        builds=frozenset([origin.build] if origin.build else []),
        repeats=repeats,
        mapped_by=mapped_by,
        map_terms=map_terms,
    )
    if scheduled:
        run = as_scheduled(run, scheduled)
    if definition.timeout and not bundle:  # A collector's timeout starts once it has its events.
        run = copy_with(run, deadline=deadline_from(definition, time_of(run.arrived) + delay))

    # What it gets from another run.
    if loan:
        run = copy_with(run, lenders=loan.lenders, heard_until=loan.heard_until)
    if predecessor:
        run = _as_successor(run, predecessor)
    if inheritance:
        inheritance = store.values.keep(inheritance, values_owner)
    if handed_over_by:  # Its id is as old as its event, but it wasn't due to start until now.
        run = copy_with(_with_key_of(run, handed_over_by), deadline=deadline_from(definition, now_millis()))

    # What admission needs of it.
    if inherited_tags or given_tags or run.confinement:
        run = with_given_tags(run, inherited_tags or {}, given_tags or {})
    if not (defers_tags or bundle):
        run = _try_own_tags(run, definition, read_input)
    own_limit_key = None if bundle or is_to_join_a_bundle(definition, run) else _try_limit_key(definition, read_input)
    if limit_key := own_limit_key or inherited_limit_key:
        run = copy_with(run, limit_key=limit_key)
    run = copy_with(run, priority=first_priority(run, definition, inherited_priority))
    if delay:
        run = _delayed(run, definition, delay)
    key_writes: list[Write] = []
    has_its_key = predecessor or handed_over_by
    # A collector has no input yet to get a key from, and an early run mustn't hold up those that come before its tick.
    if not (has_its_key or bundle or run.superseded_at):
        run, key_writes = _with_place_for_key(store, definition, run, read_input)

    put_run, *other_writes = store.runs.create(run, exact_input=is_exact(input_text or ""), inheritance=inheritance)
    return NewRun(run, [telling(RunCreated(run), put_run), *other_writes, *key_writes])


def successor_of(store: Store, run: RunRecord, outcome: Continued) -> NewRun:
    """Build the run that `run` continues as, which gets its key and its slots. Commit it with the end of `run`."""
    successor = new_run(
        store,
        outcome.definition,
        Origin(run.cause, run.depth, is_linked=run.is_linked, build=run.last_build, confinement=run.confinement),
        id=new_id(after=run.id),
        input_text=outcome.input,
        succeeds=(run, outcome.inheritance),
        inherited_tags=run.tags,
        inherited_limit_key=run.limit_key,
        inherited_priority=run.priority,
        repeats=_successor_to_repeat(store, run),
    )
    writes = list(successor.writes)
    if run.key_lock:
        writes.append(store.locks.take(store.locks.get(run.key_lock), successor.record.id))
    places = QueueState.places_in(run.queue_state)
    writes += [store.wait_queues.pass_on(place.ticket(successor.record.id)) for place in places]
    return NewRun(successor.record, writes)


def _successor_to_repeat(store: Store, run: RunRecord) -> str | None:
    return next((earlier.continued_as for earlier in store.runs.repeated_by(run) if earlier.continued_as), None)


def deadline_from(definition: Definition, start: int) -> int | None:
    """Return when the workflow's `timeout=` ends, if it has one, for a run whose time counts from `start`."""
    return None if definition.timeout is None else start + definition.timeout


def is_to_join_a_bundle(definition: Definition, run: RunRecord) -> bool:
    """Return whether the run only stands in for its event, which its worker will put in a batch or a debounce."""
    return bool(definition.bundling and (run.event or run.is_replay))


def _input_reader(input_text: str | None, tick: int | None) -> Callable[[], Any]:
    if tick:
        return partial(to_datetime, tick)
    return partial(decode_input, input_text or "null")


def _with_key_of(run: RunRecord, holder: RunRecord) -> RunRecord:
    return copy_with(run, key_lock=holder.key_lock, key_shown=holder.key_shown, awaited=holder.awaited)


def _as_successor(run: RunRecord, predecessor: RunRecord) -> RunRecord:
    queue_state = None
    if predecessor.queue_state:
        places = QueueState.places_in(predecessor.queue_state)
        queue_state = QueueState(queue_age(run.id), places, has_started=True).write()
    return copy_with(
        _with_key_of(run, predecessor),
        first=predecessor.first or predecessor.id,
        window_from=predecessor.window_start,
        deadline=predecessor.deadline,
        trace=predecessor.trace,
        had_undos=predecessor.had_undos,
        queue_state=queue_state,
        parent=predecessor.parent,
        parent_position=predecessor.parent_position,
        mapped_by=predecessor.mapped_by,
        lenders=predecessor.lenders,
        heard_until=predecessor.heard_until,
    )


def _try_own_tags(run: RunRecord, definition: Definition, read_input: Callable[[], Any]) -> RunRecord:
    """Apply the workflow's `tags=`. If that fails here, the run's worker tries again, and any failure is the run's."""
    if not lacks_own_tags(run, definition) or is_to_join_a_bundle(definition, run):
        return run
    tagged = try_briefly(partial(with_own_tags, run, definition, read_input))
    return tagged[0] if tagged else run


_SLOW_FOR_A_KEY = 250
_slow_key_functions: dict[int, object] = {}
"""They are kept by their ids, since a user's callable needn't be hashable."""


def _try_limit_key(definition: Definition, read_input: Callable[[], Any]) -> str | None:
    """Return a digest of the run's first key in its workflow's `limit=`. It only orders the run queue."""
    functions = key_functions(definition.limits)
    if not functions or id(functions[0]) in _slow_key_functions:
        return None

    def find_key() -> str:
        given = definition.typed_input(read_input(), functions[0])
        return checked_key(call_user("A limit's key", functions[0], given), "a limit")

    began_at = now_millis()
    found = try_briefly(find_key)
    if now_millis() - began_at > _SLOW_FOR_A_KEY:  # Fairness isn't worth holding up every emit.
        _slow_key_functions[id(functions[0])] = functions[0]
    return short_digest(found[0]) if found else None


def _delayed(run: RunRecord, definition: Definition, delay: int) -> RunRecord:
    not_before = run.created_at + delay
    # These options apply from the run's creation.
    needs_worker_now = definition.key or definition.cancel_on or lacks_own_tags(run, definition)
    if needs_worker_now:
        return copy_with(run, not_before=not_before)
    return copy_with(run, not_before=not_before, status="waiting", wake_at=not_before)


def _with_place_for_key(
    store: Store, definition: Definition, run: RunRecord, read_input: Callable[[], Any]
) -> tuple[RunRecord, list[Write]]:
    """Put the run in order among those that want its `key=`. Return it with the writes that do so.

    Workers get runs in any order, so this commits with the run. Under "queue" it gets a ticket. Under "skip" it gets
    an *arrival*: an item beside the key's lock, which says that the run wants the key and that no worker has seen it.
    """
    if not definition.key or definition.on_conflict == "replace":
        return run, []
    key = _try_key(definition, run, read_input)
    if key is None:
        return run, []
    run = copy_with(run, key_shown=shown_key(key))

    if definition.on_conflict == "skip":
        if run.is_replay:  # Its id doesn't say which of two runs came first.
            return run, []
        lock = lock_of(definition.name, key, run.confinement)
        return copy_with(run, arrival=lock), [store.locks.announce(lock, run.id)]

    if run.parent:  # Its place depends on whether an ancestor has the key.
        return run, []
    queue = WaitQueue.of(QueueKind.KEY, definition.name, key, run.confinement)
    place = Place(queue, order_key(age=run.arrived))
    queue_state = QueueState(queue_age(run.arrived), places=(place,), waits_at=queue)
    return copy_with(run, queue_state=queue_state.write()), [store.wait_queues.enqueue(place.ticket(run.id))]


def _try_key(definition: Definition, run: RunRecord, read_input: Callable[[], Any]) -> str | None:
    """Return the key that the run will want, if any.

    If users' code fails here, the run's worker asks again, and any failure is then the run's.
    """

    def find_key() -> str | None:
        is_wanted = not run.needs_predicate or wanted(definition.selectors, read_input())
        return key_of(definition, read_input()) if is_wanted else None

    if is_to_join_a_bundle(definition, run):
        return None
    found = try_briefly(find_key)
    return found[0] if found else None

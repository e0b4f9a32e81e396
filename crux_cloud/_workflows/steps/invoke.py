"""`step.invoke`: start a child run, and wait for its end."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import copy_context
from functools import partial
from typing import Any, cast

from crux_cloud._errors import CruxError, RunError, SignalError
from crux_cloud._events import Bus, NewRun, check_origin
from crux_cloud._store import ERASED_JSON, MapTerms, RunRecord, StepRecord, copy_with
from crux_cloud._util import observe_id
from crux_cloud._workflows.declaring import Definition, StepOptions
from crux_cloud._workflows.journal import CANCELLED_BY_ERASURE, CallDigests, Undo, error_for, read_failure, refused
from crux_cloud._workflows.keys import loan_from, with_what_its_child_took
from crux_cloud._workflows.replay import (
    Begin,
    Branch,
    Defer,
    Pause,
    Plan,
    Save,
    StoreValue,
    StoreWork,
    precedent_of,
    reach,
    with_its_key,
)
from crux_cloud._workflows.starting import new_run

from .results import recorded_result, with_its_call


def plan_invoke(
    branch: Branch, bus: Bus, name: str, child: Definition, input: Any, options: StepOptions, tags: Mapping[str, str]
) -> Plan[Any]:
    digests = CallDigests.of(workflow=child.name, input=input)
    undo = Undo(options, child.output_type, copy_context()) if options.undo else None
    record = reach(branch, name, "invoke", digests, undo)
    while not record.finished:
        if record.child is None:
            record = with_its_call(branch, record, digests, undo)
            record = yield from _start(branch, bus, record, child, input, tags)
            if record.child:
                yield Pause(record, until_woken=True)
        elif record.position in branch.lease.wakeups:
            record = yield from _look_at_child(branch, bus, record)
        else:  # The child's end will wake this step, so until then there is nothing to look at.
            yield Pause(record, until_woken=True)
    go_on_after_child(branch, record)
    return (yield from recorded_result(branch, record, child.output_type))


def go_on_after_child(branch: Branch, record: StepRecord) -> None:
    branch.inbox.receive_from_child(record)
    branch.woke(record.after)
    observe_id(record.after)  # Undos go by these stamps, so the next step's must be later.


def _start(
    branch: Branch, bus: Bus, record: StepRecord, definition: Definition, input: Any, tags: Mapping[str, str]
) -> Plan[StepRecord]:
    """Create the child, and return the step's record. The step fails if the child's input is refused."""
    store, lease = branch.store, branch.lease
    yield Begin(has_effects=True)
    record = with_its_key(branch, record)
    try:
        text, _ = definition.accept_input(input, keyed=False)
        yield StoreWork(partial(check_origin, store, lease.origin, bus.max_depth, f"workflow {definition.name}"))
    except SignalError as error:
        return cast(StepRecord, (yield Save(refused(record, error))))
    repeats = yield from child_to_repeat(branch, record)
    started, child = yield from start_child(branch, bus, record, definition, text, tags=tags, repeats=repeats)
    yield Defer(started, child.writes)
    return started


def start_child(
    branch: Branch,
    bus: Bus,
    record: StepRecord,
    definition: Definition,
    text: str,
    *,
    tags: Mapping[str, str] | None = None,
    repeats: str | None = None,
    map_terms: MapTerms | None = None,
) -> Plan[tuple[StepRecord, NewRun]]:
    """Build a step's child and the record that waits for it, which must commit together."""
    lease = branch.lease
    origin, mapped_by = lease.origin, lease.run.id if map_terms else None
    if lease.run.map_terms:  # A map is one link in a chain of causes, however many runs carry it out.
        origin, mapped_by = origin._replace(depth=lease.run.depth), lease.run.mapped_by
    loan = loan_from(bus.consumers, lease, branch.inbox)
    child: NewRun = yield StoreWork(
        partial(
            new_run,
            branch.store,
            definition,
            origin,
            input_text=text,
            parent=record,
            loan=loan,
            window_from=branch.woken,
            inherited_tags=lease.run.tags,
            given_tags=tags,
            inherited_limit_key=lease.run.limit_key,
            inherited_priority=lease.run.priority,
            repeats=repeats,
            mapped_by=mapped_by,
            map_terms=map_terms.write() if map_terms else None,
        )
    )
    return record.revised(status="waiting", child=child.record.id, lends_key=loan is not None), child


def child_to_repeat(branch: Branch, record: StepRecord) -> Plan[str | None]:
    """Find the child that the step had started before it was taken back, unless its work has been undone."""
    precedent = precedent_of(branch, record)
    child_id = record.repeats or (precedent and (precedent.child or precedent.repeats))
    if not child_id:
        return None
    child: RunRecord | None = yield StoreWork(partial(branch.store.runs.get, child_id))
    if child is None:  # Retention has removed it. Unless it had completed, its steps may have been undone.
        return child_id if precedent and precedent.child == child_id and precedent.has_result else None
    return child.first or child.id


def _look_at_child(branch: Branch, bus: Bus, record: StepRecord) -> Plan[StepRecord]:
    """Read the child, and record its outcome if it has ended."""
    record, child = yield from read_child(branch, record)
    if child.live or record.finished:
        return record
    ended = yield from with_outcome(branch, bus, record, child)
    return cast(StepRecord, (yield Save(ended)))


def read_child(branch: Branch, record: StepRecord) -> Plan[tuple[StepRecord, RunRecord]]:
    """Read a step's child, or its last successor. The record that is returned names that run, unless it is finished."""
    while True:
        yield Begin()
        child: RunRecord = yield StoreWork(partial(branch.store.runs.require, record.child or ""))
        branch.lease.wakeups.handled(record.position)
        if not child.continued_as or record.finished:
            return record, child
        record = yield Save(record.revised(child=child.continued_as))
        branch.lease.wakeups.add(record.position)  # The successor may have ended already.


def with_outcome(
    branch: Branch,
    bus: Bus,
    record: StepRecord,
    child: RunRecord,
    error: CruxError | None = None,
    *,
    most_inline: int | None = None,
) -> Plan[StepRecord]:
    """Make the revision of a step that has its ended child's outcome. `error` replaces the usual one for a failure."""
    values = branch.store.values
    observe_id(child.ended)
    if record.lends_key:
        record = yield StoreWork(partial(with_what_its_child_took, bus.consumers, branch.lease, record))
    if child.erased_by and child.output == ERASED_JSON:  # This is a bug, so that it undoes nothing of other people's.
        message = f"Run {child.id} of {child.workflow!r} completed, but its output has been erased."
        ended = refused(record, RunError(message, code="erased", run_id=child.id), is_bug=True)
        ended = copy_with(ended, child_had_undos=child.had_undos)
    elif child.status == "completed":  # Its output is copied, so that the child can be removed before its parent.
        output = yield StoreWork(partial(values.read_once, child.output or "null"))
        if most_inline is None:
            result = yield StoreValue(output)
        else:
            result = yield StoreWork(partial(values.keep, output, record.run, most_inline))
        ended = record.revised(status="completed", result=result, child_had_undos=child.had_undos)
    else:
        reason = read_failure(child.error or "{}")
        # One person's erasure must not have this run cancel and undo what it does for others.
        is_bug = reason.is_bug or reason.code == CANCELLED_BY_ERASURE
        ended = refused(record, error or error_for(child), is_bug=is_bug)
        ended = copy_with(ended, child_had_undos=child.has_kept_work)
    return copy_with(ended, after=child.ended or "")

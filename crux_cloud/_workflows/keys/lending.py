"""A child does its parent's work under its parent's key, so its waits count as those of the key's holder.

This concerns only a holder whose workflow is triggered by events: see `awaited.py`. It *lends* its key to its
descendants. They note on its item which channels they await, and take such events only while it is live. What a child
took is stored with the step that invoked it, and from then on counts as if that step's branch had received it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

from crux_cloud._events import Consumers
from crux_cloud._store import RunRecord, StepRecord, Store
from crux_cloud._util import id_bound, in_parallel, time_of
from crux_cloud._workflows.journal import MAIN, Inbox, Journal, body_of, branch_below, branch_of, children_to_cancel
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import Loan

from .shared_events import Lender, lenders_of, mark_of

_MAX_LISTED = 200  # In a step's record. Any older events are marked as the child's, which keeps every wait from them.

IsShared = Callable[[str], bool]
"""Whether events of this name trigger the holder's workflow."""


class Taken(NamedTuple):
    """The ids of the shared events that a run and its descendants have received."""

    kept: frozenset[str]
    """They are the run's, whatever becomes of it."""
    pending: frozenset[str]
    """It hasn't acted on them, so they count only if its result is used."""


def loan_from(consumers: Consumers, lease: Lease, inbox: Inbox) -> Loan | None:
    """For a child of the branch that has this inbox."""
    run = lease.run
    if not (lenders := _lenders_to_children(consumers, run)):
        return None
    is_shared = _triggers_any(consumers, lenders)
    others = {each.event for each in lease.journal.under(MAIN) if each.event_name and not is_shared(each.event_name)}
    inherited = map(id_bound, inbox.inheritance.waited_until.values()) if inbox.inheritance else ()
    heard = [run.heard_until or run.window_start, *inherited, *(id_ for id_ in inbox.events if id_ not in others)]
    return Loan(frozenset(lender.write() for lender in lenders), max(heard))


def with_what_its_child_took(consumers: Consumers, lease: Lease, record: StepRecord) -> StepRecord:
    """The record of a step whose child has ended, or has been told to stop."""
    store, run = lease.store, lease.run
    lenders = _lenders_to_children(consumers, run)
    child = store.runs.require(record.child or "")
    taken = _taken_by_child(store, child, _triggers_any(consumers, lenders))
    unlisted = {id_ for ids in taken for id_ in sorted(ids)[:-_MAX_LISTED]}
    marks = [store.events.note_taken(id_, mark_of(lender.lock, child)) for id_, lender in product(unlisted, lenders)]
    in_parallel(store.commit_if, marks)
    if run.key_lock:  # The child may have noted its channels since this run was claimed.
        lease.run = replace(lease.run, awaited=store.runs.require(run.id).awaited)
    return replace(record, child_kept=taken.kept - unlisted, child_passed_up=taken.pending - unlisted)


def taken_by_holder(store: Store, ended: RunRecord, is_shared: IsShared) -> frozenset[str]:
    """The events that a run which has ended, or a descendant, acted on or would be given on a retry."""
    taken = _taken_in(store, ended, is_shared)
    return taken.kept | taken.pending if _may_be_retried(ended) else taken.kept


def _lenders_to_children(consumers: Consumers, run: RunRecord) -> list[Lender]:
    own = [Lender(run.id, run.workflow, run.key_lock)] if run.key_lock else []
    return [lender for lender in (*lenders_of(run), *own) if lender.workflow in consumers.taking_turns]


def _triggers_any(consumers: Consumers, lenders: list[Lender]) -> IsShared:
    triggers = [each for lender in lenders for each in consumers.taking_turns[lender.workflow]]
    return cache(lambda name: any(each.pattern.matches(name) for each in triggers))


def _may_be_retried(run: RunRecord) -> bool:
    return run.status == "failed" and not run.is_past_deadline(time_of(run.ended or ""))


def _taken_by_child(store: Store, child: RunRecord, is_shared: IsShared) -> Taken:
    """Its predecessors and successors included."""
    kept: set[str] = set()
    run = (child.first and store.runs.get(child.first)) or child
    while run.continued_as:
        kept.update(*_taken_in(store, run, is_shared))
        run = store.runs.require(run.continued_as)
    last = _taken_in(store, run, is_shared)
    may_yet_act = _may_be_retried(run) or (run.live and not run.stopping)
    kept |= last.kept | last.pending if may_yet_act else last.kept
    return Taken(frozenset(kept), last.pending if run.live or run.status == "completed" else frozenset())


def _taken_in(store: Store, run: RunRecord, is_shared: IsShared) -> Taken:
    journal = Journal.read(store, run.id)
    kept: set[str] = set()
    pending: set[str] = set()

    @cache
    def last_effect(branch: str) -> str:
        return max((record.position for record in journal.under(branch) if record.has_acted), default="")

    for record, taken in _receipts(store, journal, is_shared):
        kept |= taken.kept
        branch = _outermost_receiver(journal, branch_of(record.position))
        if record.finished and record.position < last_effect(branch):
            kept |= taken.pending
        elif branch == MAIN or (run.status == "completed" and _is_of_the_main_body(journal, record.position)):
            pending |= taken.pending
    return Taken(frozenset(kept), frozenset(pending))


def _receipts(store: Store, journal: Journal, is_shared: IsShared) -> Iterator[tuple[StepRecord, Taken]]:
    """The steps by which shared events have come."""
    unsettled = {record.position for record in children_to_cancel(journal)}
    for record in journal.under(MAIN):
        if record.method == "wait_for_event" and record.event and is_shared(record.event_name or ""):
            yield record, Taken(frozenset(), frozenset([record.event]))
        elif record.lends_key:
            child = store.runs.get(record.child or "") if record.position in unsettled else None
            taken = _taken_by_child(store, child, is_shared) if child else None
            taken = taken or Taken(record.child_kept, record.child_passed_up)
            if child and store.runs.latest(child).live:  # Nobody can tell yet whether it will act on them.
                taken = Taken(taken.kept | taken.pending, frozenset())
            yield record, taken._replace(pending=frozenset()) if record.status == "cancelled" else taken


def _outermost_receiver(journal: Journal, branch: str) -> str:
    """The branch up to which this one's events are passed: as far as a race that it hasn't won, or a task."""
    while group := journal.records.get(branch.rsplit(".", 2)[0]):
        if group.winner is None and group.method == "race":
            break
        if group.winner is not None and branch != branch_below(group.position, group.winner):
            break
        branch = branch_of(group.position)
    return branch


def _is_of_the_main_body(journal: Journal, position: str) -> bool:
    """Whether the step's events reach the body, if its tasks are taken to pass theirs up."""
    branch = _outermost_receiver(journal, body_of(position))
    is_a_task = body_of(step := journal.next_position(branch)) != branch
    return _is_of_the_main_body(journal, step) if is_a_task else branch == MAIN

"""Lending a key: a child does its parent's work under its parent's key, so its waits count as the holder's.

This concerns only a holder whose workflow is triggered by events: see `shared_events.py`. Such a holder is a *lender*
to its descendants. They note on its item which channels they await, and take shared events only while it is live. What
a child took is stored with the step that invoked it, and from then on counts as if that step's branch had received it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from crux_cloud._events import Consumers
from crux_cloud._store import RunRecord, StepRecord, Store, copy_with
from crux_cloud._util import id_bound, in_parallel, time_of
from crux_cloud._workflows.journal import MAIN, Inbox, Journal, body_of, branch_below, branch_of, children_to_cancel
from crux_cloud._workflows.lease import Lease
from crux_cloud._workflows.starting import Loan

from .shared_events import Lender, lenders_of, taker_name

_MAX_LISTED = 200  # In a step's record. Older events are noted as taken by the child, so no wait gets them.

IsShared = Callable[[str], bool]
"""Whether events of this name trigger the holder's workflow."""


class Taken(NamedTuple):
    """The ids of the shared events that a run and its descendants have received."""

    kept: frozenset[str] = frozenset()
    """These are the run's, whatever becomes of it."""
    pending: frozenset[str] = frozenset()
    """The run hasn't acted on these, so they count only if its result is used."""

    @property
    def all(self) -> frozenset[str]:
        return self.kept | self.pending


def loan_from(consumers: Consumers, lease: Lease, inbox: Inbox) -> Loan | None:
    """Return what a child of the branch with this inbox must know of its lenders, or None if it has none."""
    run = lease.run
    lenders = _lenders_to_children(consumers, run)
    if not lenders:
        return None
    is_shared = _shared_with_any(consumers, lenders)
    records = lease.journal.under(MAIN)
    unshared = {record.event for record in records if record.event_name and not is_shared(record.event_name)}
    stamps = [run.heard_until or run.window_start]
    if inbox.inheritance:
        stamps += map(id_bound, inbox.inheritance.waited_until.values())
    stamps += [event_id for event_id in inbox.events if event_id not in unshared]
    return Loan(lenders=frozenset(lender.write() for lender in lenders), heard_until=max(stamps))


def with_what_its_child_took(consumers: Consumers, lease: Lease, record: StepRecord) -> StepRecord:
    """Add to a step's record the shared events that its child took. The child has ended, or has been told to stop."""
    store = lease.store
    run = lease.run
    lenders = _lenders_to_children(consumers, run)
    child = store.runs.require(record.child or "")
    taken = _taken_by_child(store, child, _shared_with_any(consumers, lenders))
    unlisted = {*_too_old_to_list(taken.kept), *_too_old_to_list(taken.pending)}
    notes = [
        store.events.note_taken(event_id, taker_name(lender.lock, child))
        for event_id, lender in product(unlisted, lenders)
    ]
    in_parallel(store.commit_if, notes)
    if run.key_lock:  # The child may have noted its channels since this run was claimed.
        lease.run = copy_with(lease.run, awaited=store.runs.require(run.id).awaited)
    return copy_with(record, child_kept=taken.kept - unlisted, child_passed_up=taken.pending - unlisted)


def taken_by_holder(store: Store, ended: RunRecord, is_shared: IsShared) -> frozenset[str]:
    """Return the events that an ended run, or a descendant, may have acted on or would be given on a retry."""
    taken = _taken_in_journal(store, ended, is_shared)
    return taken.all if _may_be_retried(ended) else taken.kept


def _too_old_to_list(event_ids: frozenset[str]) -> list[str]:
    return sorted(event_ids)[:-_MAX_LISTED]


def _lenders_to_children(consumers: Consumers, run: RunRecord) -> list[Lender]:
    """Return the run's own lenders, and the run itself if it is one."""
    lenders = lenders_of(run)
    if run.key_lock:
        lenders.append(Lender(run.id, run.workflow, run.key_lock))
    return [lender for lender in lenders if lender.workflow in consumers.keyed_triggers]


def _shared_with_any(consumers: Consumers, lenders: list[Lender]) -> IsShared:
    selectors = [selector for lender in lenders for selector in consumers.keyed_triggers[lender.workflow]]
    return cache(lambda name: any(selector.pattern.matches(name) for selector in selectors))


def _may_be_retried(run: RunRecord) -> bool:
    return run.status == "failed" and not run.is_past_deadline(time_of(run.ended or ""))


def _taken_by_child(store: Store, child: RunRecord, is_shared: IsShared) -> Taken:
    """Return what a child took, together with its predecessors and successors."""
    first = store.runs.get(child.first) if child.first else None
    run = first or child
    kept: frozenset[str] = frozenset()
    while run.continued_as:
        kept |= _taken_in_journal(store, run, is_shared).all
        run = store.runs.require(run.continued_as)
    last = _taken_in_journal(store, run, is_shared)
    may_yet_act = _may_be_retried(run) or (run.live and not run.stopping)
    kept |= last.all if may_yet_act else last.kept
    result_may_be_used = run.live or run.status == "completed"
    return Taken(kept, last.pending) if result_may_be_used else Taken(kept)


def _taken_in_journal(store: Store, run: RunRecord, is_shared: IsShared) -> Taken:
    """Return what one run took, by its waits and through its children."""
    journal = Journal.read(store, run)
    kept: set[str] = set()
    pending: set[str] = set()

    @cache
    def last_effect(branch: str) -> str:
        # A step that has lost an attempt keeps its `deaths`, also once it waits for a slot or is cancelled.
        acted = (record for record in journal.under(branch) if record.has_acted or record.deaths)
        return max((record.position for record in acted), default="")

    for record, taken in _taken_by_steps(store, journal, is_shared):
        kept |= taken.kept
        branch = _outermost_receiver(journal, branch_of(record.position))
        if record.finished and record.position < last_effect(branch):
            kept |= taken.pending
        elif branch == MAIN or (run.status == "completed" and _reaches_the_body(journal, record.position)):
            pending |= taken.pending
    return Taken(frozenset(kept), frozenset(pending))


def _taken_by_steps(store: Store, journal: Journal, is_shared: IsShared) -> Iterator[tuple[StepRecord, Taken]]:
    """Yield each step by which shared events may have come, with those events."""
    with_open_children = {record.position for record in children_to_cancel(journal)}
    for record in journal.under(MAIN):
        if record.method == "wait_for_event" and record.event and is_shared(record.event_name or ""):
            yield record, Taken(pending=frozenset([record.event]))
        elif record.lends_key:
            is_open = record.position in with_open_children
            taken = _taken_by_open_child(store, record, is_shared) if is_open else None
            if taken is None:
                taken = Taken(record.child_kept, record.child_passed_up)
            if record.status == "cancelled":  # The child's result isn't used.
                taken = Taken(taken.kept)
            yield record, taken


def _taken_by_open_child(store: Store, record: StepRecord, is_shared: IsShared) -> Taken | None:
    """Read what a step's child took, for a step that hasn't stored that. Return None if the child is gone."""
    child = store.runs.get(record.child or "")
    if child is None:
        return None
    taken = _taken_by_child(store, child, is_shared)
    if store.runs.latest(child).live:  # Nobody can tell yet whether it will act on the pending ones.
        return Taken(kept=taken.all)
    return taken


def _outermost_receiver(journal: Journal, branch: str) -> str:
    """Return the branch up to which this one's events are passed: as far as a race that it hasn't won, or a task."""
    while group := _group_around(journal, branch):
        is_undecided_race = group.winner is None and group.method == "race"
        has_lost = group.winner is not None and branch != branch_below(group.position, group.winner)
        if is_undecided_race or has_lost:
            break
        branch = branch_of(group.position)
    return branch


def _group_around(journal: Journal, branch: str) -> StepRecord | None:
    """Return the group that has this branch. A body has none, and nor has a task."""
    group_position, *_branch_number = branch.rsplit(".", 2)
    return journal.records.get(group_position)


def _reaches_the_body(journal: Journal, position: str) -> bool:
    """Return whether the step's events reach the workflow's body, if tasks are taken to pass theirs up."""
    branch = _outermost_receiver(journal, body_of(position))
    step_in_branch = journal.next_position(branch)
    is_a_task = body_of(step_in_branch) != branch
    if is_a_task:
        return _reaches_the_body(journal, step_in_branch)
    return branch == MAIN

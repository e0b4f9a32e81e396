"""A *loose* run is one that may be live, or may have undos to run, although no parent waits for it any longer.

A child becomes one when it is retried by itself, when a bug fails one of its undos, or when its parent completes
without having seen it stop. The journals above it don't show that, so it is noted on each of its ancestors. A cancel
or a repair follows those notes down, also through runs that have ended, and costs nothing more where there are none.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from crux_cloud._store import RunRecord, StepRecord, Store, copy_with
from crux_cloud._workflows.journal import MAIN, Journal, children_to_cancel
from crux_cloud._workflows.keys import ancestors


def note_loose_run_below(store: Store, runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Give these runs the note, and return them with it. It is never taken away, since a needless one does no harm."""
    for run in runs:
        if run.has_loose_runs:
            continue
        if run.parent and run.first:  # Only the note of a chain's first run has the whole chain read.
            store.commit_if(store.runs.note_loose_runs(run.first))
        store.commit_if(store.runs.note_loose_runs(run.id))
    return [copy_with(run, has_loose_runs=True) for run in runs]


def children_of_a_cancel(store: Store, run: RunRecord, journal: Journal) -> list[StepRecord]:
    """List the steps whose children a cancel of this run goes on to."""
    if not run.has_loose_runs:
        return children_to_cancel(journal)
    return with_children_to_end(store, run, journal, journal.under(MAIN))


def with_children_to_end(
    store: Store, run: RunRecord, journal: Journal, records: Sequence[StepRecord]
) -> list[StepRecord]:
    """List those of these steps whose children may not have stopped, are loose, or have loose runs below them."""
    positions = {record.position for record in children_to_cancel(journal)}
    # Release 0.2 retried children without a note.
    may_lead_to_one = (each for each in records if run.has_loose_runs or each.status == "failed")
    step_of_child = {each.child: each for each in may_lead_to_one if each.child and each.position not in positions}
    for child in store.runs.get_many(step_of_child):
        record = step_of_child[child.id]
        if _is_loose(store.runs.latest(child), record) or any(_noted_in_chain(store, child)):
            positions.add(record.position)
    return [record for record in records if record.position in positions]


def children_of_ended(store: Store, child: RunRecord) -> list[StepRecord]:
    """List the steps whose children a cancel goes on to, when it finds that this child has ended for good."""
    noted = (run for run in _noted_in_chain(store, child) if not (run.live or run.left_by_bug))
    records = [record for run in noted for record in children_of_a_cancel(store, run, Journal.read(store, run))]
    # Retention keeps a child for its parent only while that may go on.
    stored = {each.id for each in store.runs.get_many(record.child or "" for record in records)}
    return [record for record in records if record.child in stored]


def unfinished_run(store: Store, child: RunRecord) -> RunRecord | None:
    """Find a run that may yet act or undo under this child's attempt keys: the child itself, or a loose one below."""
    latest = store.runs.latest(child)
    if latest.live or (latest.left_by_bug and not latest.erased_by):
        return latest
    below = store.runs.get_many(record.child or "" for record in children_of_ended(store, child))
    return next(filter(None, (unfinished_run(store, each) for each in below)), None)


def wake_whoever_waits(store: Store, ended: RunRecord) -> None:
    """Wake an ended child's parent or, for a loose run, its nearest live ancestor, which may be cancelling it."""
    # In a transaction, children that end together would conflict on their parent's item.
    if store.commit_if(store.runs.wake(ended.parent or "", [ended.parent_position])):
        return
    for run in ancestors(store, ended):
        if not (run.has_loose_runs and run.parent):
            return
        if store.commit_if(store.runs.wake(run.parent, [run.parent_position])):
            return


def _is_loose(child: RunRecord, record: StepRecord) -> bool:
    """One that has completed since its step had its outcome counts too, since the step's undo may be needed."""
    return child.live or child.left_by_bug or (child.status == "completed" and child.ended != record.after)


def _noted_in_chain(store: Store, run: RunRecord) -> Iterator[RunRecord]:
    """Read those that have the note, of the run and its predecessors and successors."""
    each: RunRecord | None = (store.runs.get(run.first) if run.parent and run.first else None) or run
    if not (each and each.has_loose_runs):
        return
    while each:
        if each.has_loose_runs:
            yield each
        each = store.runs.get(each.continued_as) if each.continued_as else None

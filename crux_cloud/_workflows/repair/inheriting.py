"""Reading the precedents of a run's steps: from its journal's earlier editions, and from the runs that it repeats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from crux_cloud._store import Repair, RunRecord, StepRecord, Store
from crux_cloud._workflows.journal import Identity, Journal, Precedent, Precedents

from .finding import steps_of_the_body


def read_precedents(store: Store, run: RunRecord, journal: Journal) -> Precedents | None:
    """Return None for a run that no repair has touched."""
    if not (run.edition or run.repeats):
        return None
    repeated = list(store.runs.repeated_by(run))
    first = repeated[-1] if repeated else run
    by_identity: dict[Identity, Precedent] = {}  # The latest comes last, and stays.
    for earlier in reversed(repeated):
        its_journal = Journal.read(store, earlier)
        by_identity.update(_precedents_in(earlier, its_journal, [*its_journal.earlier, its_journal]))
    by_identity.update(_precedents_in(run, journal, journal.earlier))
    return Precedents(first.repeats or first.id, by_identity)


def _precedents_in(
    run: RunRecord, journal: Journal, editions: Sequence[Journal]
) -> Iterator[tuple[Identity, Precedent]]:
    for edition in editions:
        repairs_since = run.repairs[edition.id.edition : run.edition]
        for record in filter(_has_something_to_pass_on, steps_of_the_body(edition)):
            undos = (
                [*filter(None, [edition.undo_of(record)]), *journal.later_undos_of(record)] if record.can_undo else []
            )
            yield edition.identity(record), Precedent(record, _is_void(record, undos, repairs_since))


def _has_something_to_pass_on(record: StepRecord) -> bool:
    if record.method in ("emit", "send"):
        return record.status == "completed"
    return record.method in ("run", "wait_for_event") or record.child is not None


def _is_void(record: StepRecord, undos: Sequence[StepRecord], repairs_since: Sequence[Repair]) -> bool:
    if undos:
        return any(undo.status == "completed" for undo in undos)
    # Nothing has undone a child's charge, or one that may have been made, so those must not be made anew.
    may_still_stand = record.child is not None or record.is_uncertain(has_ended=True)
    return any(repair.undo for repair in repairs_since) and not may_still_stand

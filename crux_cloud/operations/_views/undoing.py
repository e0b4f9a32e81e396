"""What a run has left behind, and what a cancel would do about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

from crux_cloud._store import RunRecord, StepRecord, Store
from crux_cloud._util import Cache, in_parallel
from crux_cloud._workflows import (
    Journal,
    children_of_a_cancel,
    children_of_ended,
    owes_undos,
    undo_summary,
    undos_failed_by_bugs,
)
from crux_cloud.operations._results import BulkCancelEffects, CancelEffects, UndoReport

_reports_of_ended_runs: Cache[UndoReport] = Cache(10_000)


def undo_report(journal: Journal, run: RunRecord) -> UndoReport:
    report = cast(UndoReport, undo_summary(journal, run))
    is_being_given_up = run.stopping or run.status in ("failed", "cancelled")
    return report if is_being_given_up else {**report, "kept": []}


def cached_undo_report(store: Store, run: RunRecord) -> UndoReport | None:
    """Return the report of a run that has failed or been cancelled, and None for any other.

    Lists of runs are polled, so each run's steps are read only once.
    """
    if run.status not in ("failed", "cancelled"):
        return None
    key = f"{run.id} {run.ended} {run.erased_by}"
    report = _reports_of_ended_runs.get(key)
    if report is None:
        report = undo_report(Journal.read(store, run), run)
        _reports_of_ended_runs.put(key, report, 1)
    return report


def awaits_cancel(store: Store, run: RunRecord) -> bool:
    """Return whether the run has ended with undos or children that a cancel would see to."""
    if run.live or run.erased_by:
        return False
    return run.left_by_bug or owes_undos(store, run)


def cancel_effects(store: Store, journal: Journal, run: RunRecord) -> CancelEffects | None:
    """Return what a cancel would do for a run that awaits one, and None for any other."""
    if not awaits_cancel(store, run):
        return None
    tried_again = [record.name.removeprefix("undo ") for record in undos_failed_by_bugs(journal)]
    return {
        "undos": [*tried_again, *undo_summary(journal, run)["pending"]],
        "children": count_children(store, children_of_a_cancel(store, run, journal)),
    }


def count_children(store: Store, records: Iterable[StepRecord]) -> int:
    """Count the children of these steps that a cancel would stop. A map counts for the children of its items."""
    count = 0
    for child in store.runs.get_many(record.child or "" for record in records):
        latest = store.runs.latest(child)
        if not (latest.live or awaits_cancel(store, latest)):
            count += count_children(store, children_of_ended(store, child))
        elif latest.map_terms:
            count += count_children(store, children_of_a_cancel(store, latest, Journal.read(store, latest)))
        else:
            count += 1
    return count


def bulk_cancel_effects(store: Store, runs: Sequence[RunRecord]) -> BulkCancelEffects:
    """Add up what a cancel would do for those of the runs that have ended."""
    ended = [run for run in runs if not run.live]
    of_each_run = in_parallel(lambda run: cancel_effects(store, Journal.read(store, run), run), ended)
    effects = [each for each in of_each_run if each]
    undos = Counter(name for each in effects for name in each["undos"])
    return {"undos": dict(undos.most_common()), "children": sum(each["children"] for each in effects)}

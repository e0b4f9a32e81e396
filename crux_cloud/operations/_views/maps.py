"""How far a `step.map` has got, and which of its children have failed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from crux_cloud._store import MapTally, MapTerms, RunRecord, StepRecord, Store
from crux_cloud._workflows import MAIN, Journal, step_number
from crux_cloud.operations._results import FailedItem, MapProgress

from .runs import summarize_run

_FAILURES_SHOWN = 20


def describe_map(store: Store, root: RunRecord) -> MapProgress:
    total = MapTerms.read(root.map_terms).total
    records = [record for record in Journal.read(store, root).under(MAIN) if record.child]
    to_read = {each.child: each for each in records if each.status != "completed" or _tally_in(each).failed}
    settled = [record for record in records if record.child not in to_read]
    pages = sorted(store.runs.get_many(filter(None, to_read)), key=lambda page: page.parent_position)
    tallies = {page.id: _tally_of(page, to_read[page.id], root) for page in pages}
    counts = [*map(_tally_in, settled), *tallies.values()]
    with_failures = (page for page in pages if tallies[page.id].failed)
    return {
        "total": total,
        "done": sum(tally.done for tally in counts),
        "failed": sum(tally.failed for tally in counts),
        "running": sum(tally.running for tally in counts),
        "failures": _failed_items(store, with_failures),
    }


def _tally_in(record: StepRecord) -> MapTally:
    return MapTally.read(record.tally, size=0)


def _tally_of(page: RunRecord, record: StepRecord, root: RunRecord) -> MapTally:
    tally = MapTally.read(page.progress, size=0)
    awaits_its_retry = record.status == "failed" and record.round < root.retries and root.live and not root.stopping
    if awaits_its_retry:
        return tally.after_a_retry()
    return tally._replace(running=0) if page.status == "cancelled" else tally


def _failed_items(store: Store, pages: Iterable[RunRecord]) -> list[FailedItem]:
    index_of_child = dict(islice(_failed_children(store, pages), _FAILURES_SHOWN))
    children = sorted(store.runs.get_many(index_of_child), key=lambda child: index_of_child[child.id])
    return [{**summarize_run(child), "item": index_of_child[child.id]} for child in children]


def _failed_children(store: Store, pages: Iterable[RunRecord]) -> Iterator[tuple[str, int]]:
    """Yield each one's id and the index of its item."""
    for page in pages:
        first = MapTerms.read(page.map_terms).first
        for record in Journal.read(store, page).under(MAIN):
            if record.status == "failed" and record.child:
                yield record.child, first + step_number(record.position) - 1

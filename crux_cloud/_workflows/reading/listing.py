"""Finding runs by workflow, status and tags."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import RunRecord, Store, is_run
from crux_cloud._types import LIVE, STATUSES
from crux_cloud._util import RESERVED, check_name, check_tags, is_id, tags_of
from crux_cloud._workflows.lifecycle import status_of
from crux_cloud._workflows.registry import Workflows

_EXAMINED_FOR_A_PAGE = 1000
_PAGE = 50
_ENTRIES_FOR_A_RUN = 10
"""How many entries of an index take as long to read as one run's item."""


class RunFilter(NamedTuple):
    """Which runs are wanted. The library's own are left out, unless they are asked for by name."""

    workflow: str | None
    status: str | None
    tags: Mapping[str, str]
    confinement: str | None = None
    """No run outside it may show in a page, in its length or in its cursor."""

    @classmethod
    def of(cls, workflow: str | None = None, status: str | None = None, tags: object = None) -> RunFilter:
        """Check what a user has asked for, and return it as a filter."""
        if workflow is not None:
            check_name(workflow, "Workflow name", reserved=True)
        if status is not None and status not in STATUSES:
            raise ConfigError(f"{quote(status)} is not a status. Use one of: {', '.join(STATUSES)}.")
        return cls(workflow, status, {} if tags is None else check_tags(tags))

    def takes_workflow(self, name: str) -> bool:
        return name == self.workflow if self.workflow else not name.startswith(RESERVED)

    def takes(self, run: RunRecord) -> bool:
        has_the_tags = run.has_tags(self.tags)
        has_the_status = self.status in (None, status_of(run))
        is_shown = not (run.expiring or run.is_before_its_tick)
        return has_the_tags and has_the_status and self.takes_workflow(run.workflow) and is_shown


def all_runs(workflows: Workflows, wanted: RunFilter, known: Iterable[str] = ()) -> Iterator[RunRecord]:
    """Iterate over the wanted runs, newest first. `known` names the workflows, if the caller has read them."""
    return filter(wanted.takes, _candidates(workflows, wanted, known=known))


def page_of_runs(
    workflows: Workflows, wanted: RunFilter, before: str | None, limit: int, known: Iterable[str] = ()
) -> tuple[list[RunRecord], str | None]:
    """Return up to `limit` runs, and the `before` for the next page, which is None after the last.

    Only a bounded number of runs is examined, so a page may come short.
    """
    if before is not None and not (isinstance(before, str) and is_id(before)):
        raise ConfigError("before must be the `next` of the page before.")
    found: list[RunRecord] = []
    for examined, run in enumerate(_candidates(workflows, wanted, before, known), 1):
        if wanted.takes(run):
            found.append(run)
        if len(found) >= limit or examined == _EXAMINED_FOR_A_PAGE:
            return found, run.id
    return found, None


def _candidates(
    workflows: Workflows, wanted: RunFilter, before: str | None = None, known: Iterable[str] = ()
) -> Iterator[RunRecord]:
    """Read the runs that the most fitting index gives, newest first. Not all of them are wanted."""
    store = workflows.bus.store
    if own_tags := tags_of(wanted.confinement):
        runs = store.runs.get_many(store.tags.candidates(own_tags, before))
        return (run for run in runs if run.has_tags(own_tags))
    if wanted.tags:
        return store.runs.get_many(store.tags.candidates(wanted.tags, before))
    names = sorted(filter(wanted.takes_workflow, _workflow_names(workflows, wanted, known)))
    by_age = store.indexes.listed(names, only_failed=wanted.status == "failed", before=before, page=_PAGE)
    if wanted.status in LIVE:
        return _live_runs(store, by_age, wanted.takes_workflow, before)
    return store.runs.get_many(by_age)


def _workflow_names(workflows: Workflows, wanted: RunFilter, known: Iterable[str]) -> set[str]:
    if wanted.workflow:
        return {wanted.workflow}
    return set(known) or {*workflows.definitions, *workflows.bus.store.catalog.names("workflows")}


def _live_runs(
    store: Store, by_age: Iterator[str], is_wanted: Callable[[str], bool], before: str | None
) -> Iterator[RunRecord]:
    """Yield the live runs, newest first, from whichever of two indexes finds them sooner.

    `by_age` is in that order, but has the finished runs too. The index of due runs has only live ones, but must be
    read to its end to be sorted. So the due index is read further only in step with the finished runs that `by_age`
    gives, and takes over once its end is reached.
    """
    due = store.indexes.due(page=_PAGE)
    due_ids: set[str] = set()
    entries_to_read = _PAGE
    while True:
        entries = list(islice(due, entries_to_read))
        due_ids.update(entry.id for entry in entries if is_run(entry.id) and is_wanted(entry.workflow))
        has_read_all_due = len(entries) < entries_to_read
        if has_read_all_due:
            break
        ids = list(islice(by_age, _PAGE))
        if not ids:
            return
        live = [run for run in store.runs.get_many(ids) if run.live]
        yield from live
        before = ids[-1]
        read_in_vain = len(ids) - len(live)
        entries_to_read = read_in_vain * _ENTRIES_FOR_A_RUN
    remaining = [id_ for id_ in due_ids if before is None or id_ < before]
    yield from store.runs.get_many(sorted(remaining, reverse=True))

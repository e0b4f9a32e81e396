"""Finding runs by workflow, status and tags."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import RunRecord, Store, is_run
from crux_cloud._types import LIVE, STATUSES
from crux_cloud._util import RESERVED, check_name, check_tags, is_id
from crux_cloud._workflows.lifecycle import status_of
from crux_cloud._workflows.registry import Workflows

_EXAMINED_FOR_A_PAGE = 1000
_PAGE = 50
_ENTRIES_FOR_A_RUN = 10  # As long to read as one run's item.


class RunFilter(NamedTuple):
    """Which runs are wanted. The library's own are left out, unless they are asked for by name."""

    workflow: str | None
    status: str | None
    tags: Mapping[str, str]

    @classmethod
    def of(cls, workflow: str | None = None, status: str | None = None, tags: object = None) -> RunFilter:
        if workflow is not None:
            check_name(workflow, "Workflow name", reserved=True)
        if status is not None and status not in STATUSES:
            raise ConfigError(f"{quote(status)} is not a status. Use one of: {', '.join(STATUSES)}.")
        return cls(workflow, status, {} if tags is None else check_tags(tags))

    def takes_workflow(self, name: str) -> bool:
        return name == self.workflow if self.workflow else not name.startswith(RESERVED)

    def takes(self, run: RunRecord) -> bool:
        has_the_tags = self.tags.items() <= run.tags.items()
        has_the_status = self.status in (None, status_of(run))
        return has_the_tags and has_the_status and self.takes_workflow(run.workflow) and not run.expiring


def all_runs(workflows: Workflows, wanted: RunFilter, known: Iterable[str] = ()) -> Iterator[RunRecord]:
    return filter(wanted.takes, _listed(workflows, wanted, known=known))


def page_of_runs(
    workflows: Workflows, wanted: RunFilter, before: str | None, limit: int, known: Iterable[str] = ()
) -> tuple[list[RunRecord], str | None]:
    """Some runs, and the `before` for the next page. It reads a bounded number, so a page may come short."""
    if before is not None and not (isinstance(before, str) and is_id(before)):
        raise ConfigError("before must be the `next` of the page before.")
    found: list[RunRecord] = []
    for examined, run in enumerate(_listed(workflows, wanted, before, known), 1):
        if wanted.takes(run):
            found.append(run)
        if len(found) >= limit or examined == _EXAMINED_FOR_A_PAGE:
            return found, run.id
    return found, None


def _listed(
    workflows: Workflows, wanted: RunFilter, before: str | None = None, known: Iterable[str] = ()
) -> Iterator[RunRecord]:
    """Read the runs that the most fitting index gives, newest first. Not all of them are wanted."""
    store = workflows.bus.store
    if wanted.tags:
        return store.runs.get_many(store.tags.candidates(wanted.tags, before))
    names = {wanted.workflow} if wanted.workflow else set(known)
    names = names or {*workflows.definitions, *store.catalog.names("workflows")}
    by_age = store.indexes.listed(
        sorted(filter(wanted.takes_workflow, names)), only_failed=wanted.status == "failed", before=before, page=_PAGE
    )
    if wanted.status in LIVE:
        return _live(store, by_age, wanted.takes_workflow, before)
    return store.runs.get_many(by_age)


def _live(
    store: Store, by_age: Iterator[str], is_wanted: Callable[[str], bool], before: str | None
) -> Iterator[RunRecord]:
    """The live runs, newest first, from whichever index finds them sooner.

    The listing is in that order, but has the finished runs too. The index of due runs has only live ones, but must be
    read to its end to be sorted. So that one is read further only as the listing gives runs in vain.
    """
    due = store.indexes.due(page=_PAGE)
    live: set[str] = set()
    to_read = _PAGE
    while len(entries := list(islice(due, to_read))) == to_read:
        live.update(entry.id for entry in entries if is_run(entry.id) and is_wanted(entry.workflow))
        ids = list(islice(by_age, _PAGE))
        if not ids:
            return
        runs = [run for run in store.runs.get_many(ids) if run.live]
        yield from runs
        before, to_read = ids[-1], (len(ids) - len(runs)) * _ENTRIES_FOR_A_RUN
    live.update(entry.id for entry in entries if is_run(entry.id) and is_wanted(entry.workflow))
    yield from store.runs.get_many(sorted((id_ for id_ in live if before is None or id_ < before), reverse=True))

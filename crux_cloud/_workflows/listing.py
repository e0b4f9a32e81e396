"""Finding runs by workflow and status."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import RunRecord
from crux_cloud._types import LIVE, STATUSES
from crux_cloud._util import RESERVED, check_name, is_id

from .registry import Workflows
from .report import status_of

_EXAMINED_FOR_A_PAGE = 1000


def all_runs(workflows: Workflows, workflow: str | None, status: str | None) -> Iterator[RunRecord]:
    return (run for run in _listed(workflows, workflow, status) if _has_status(run, status))


def page_of_runs(
    workflows: Workflows,
    workflow: str | None,
    status: str | None,
    before: str | None,
    limit: int,
    known: Iterable[str] = (),
) -> tuple[list[RunRecord], str | None]:
    """Some runs, and the `before` for the next page. It reads a bounded number, so a page may come short."""
    if before is not None and not (isinstance(before, str) and is_id(before)):
        raise ConfigError("before must be the `next` of the page before.")
    found: list[RunRecord] = []
    for examined, run in enumerate(_listed(workflows, workflow, status, before, known), 1):
        if _has_status(run, status):
            found.append(run)
        if len(found) >= limit or examined == _EXAMINED_FOR_A_PAGE:
            return found, run.id
    return found, None


def _has_status(run: RunRecord, status: str | None) -> bool:
    return status in (None, status_of(run)) and not run.expiring


def _listed(
    workflows: Workflows, workflow: str | None, status: str | None, before: str | None = None, known: Iterable[str] = ()
) -> Iterator[RunRecord]:
    """The library's own runs are left out, unless they are asked for by name."""
    if workflow is not None:
        check_name(workflow, "Workflow name", reserved=True)
    if status is not None and status not in STATUSES:
        raise ConfigError(f"{quote(status)} is not a status. Use one of: {', '.join(STATUSES)}.")
    store = workflows.bus.store

    def is_wanted(name: str) -> bool:
        return name == workflow if workflow else not name.startswith(RESERVED)

    ids: Iterable[str]
    if status in LIVE:
        # Every live run is due at some time, so that index finds one among any number of finished ones.
        live = {id_ for id_, name in store.runs.due() if is_wanted(name) and (before is None or id_ < before)}
        ids = sorted(live, reverse=True)
    else:
        names = {workflow} if workflow else set(known) or {*workflows.definitions, *store.catalog.names("workflows")}
        ids = store.runs.listed(sorted(filter(is_wanted, names)), only_failed=status == "failed", before=before)
    return store.runs.get_many(ids)

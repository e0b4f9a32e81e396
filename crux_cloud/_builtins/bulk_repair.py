"""The job that takes many runs back to a step, the oldest first.

Only a few of them wait for a worker at a time, so live traffic never stands behind many.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from crux_cloud._errors import RunError
from crux_cloud._store import RunRecord
from crux_cloud._util import MINUTE, SECOND, Backoff, in_parallel
from crux_cloud._workflows import (
    NoSuchStep,
    Page,
    RunFilter,
    Workflows,
    ask_for_repair,
    misfit_finder,
    plan_repair,
    status_of,
)

_RUNS_A_PAGE = 25
_IDS_COUNTED_A_PAGE = 10_000
_REFUSALS_NAMED = 10
_BETWEEN_CHECKS = Backoff(first=SECOND, longest=MINUTE)


@dataclass
class _State:
    """What one page hands to the next. The fields are stored under these names."""

    counted_until: str | None = ""
    """The id of the last run that `total` includes, or None once all are counted."""
    total: int = 0
    after: str = ""
    """The id of the last run that has been dealt with."""
    waiting: list[str] = field(default_factory=list)
    """The runs that it has asked to be repaired, and that a worker has yet to take as far as they can go."""
    checks_in_vain: int = 0
    read: int = 0
    repaired: int = 0
    first_repaired: str | None = None
    without_the_step: int = 0
    first_without_the_step: str | None = None
    refused: int = 0
    refused_runs: list[str] = field(default_factory=list)

    def page(self, *, is_last: bool = False, wait: int | None = None) -> Page:
        counts = ("total", "read", "repaired", "without_the_step", "refused")
        examples = ("first_repaired", "first_without_the_step", "refused_runs")
        return Page(asdict(self), {name: getattr(self, name) for name in (*counts, *examples)}, is_last, wait)


def repair_a_page(workflows: Workflows, job: str, arguments: dict[str, Any], stored: dict[str, Any]) -> Page:
    store, state = workflows.bus.store, _State(**stored)
    repair = _BulkRepair(workflows, job, arguments)
    if state.counted_until is not None:
        ids = list(islice(repair.ids(state.counted_until), _IDS_COUNTED_A_PAGE))
        state.total += len(ids)
        state.counted_until = ids[-1] if len(ids) == _IDS_COUNTED_A_PAGE else None
        return state.page()

    waiting = [run for run in store.runs.get_many(state.waiting) if run.status in ("queued", "running")]
    state.waiting = [run.id for run in waiting]
    ids = list(islice(repair.ids(state.after), _RUNS_A_PAGE))
    if not (ids or waiting):
        return state.page(is_last=True)
    if ids and len(waiting) <= _RUNS_A_PAGE and repair.go_on(state, ids, waiting):
        state.checks_in_vain = 0
        return state.page(wait=0 if state.waiting else None)
    state.checks_in_vain += 1
    return state.page(wait=int(_BETWEEN_CHECKS.delay(state.checks_in_vain)))


class _BulkRepair:
    def __init__(self, workflows: Workflows, job: str, arguments: dict[str, Any]) -> None:
        self._store = workflows.bus.store
        self._find_misfit = misfit_finder(workflows)
        self._job = job
        self._wanted = RunFilter(arguments["workflow"], arguments["status"], arguments["tags"])
        self._after, before = arguments["span"]
        self._before = min(before, job)  # Runs that start after the job aren't included.
        self._from_step = arguments["from_step"]
        self._undo = arguments["undo"]
        self._dry_run = arguments["dry_run"]

    def ids(self, after: str) -> Iterator[str]:
        """Read the ids of the runs that may be wanted, the oldest first."""
        store, wanted = self._store, self._wanted
        after = max(after, self._after)
        if wanted.tags:
            return store.tags.oldest_first(wanted.tags, after, self._before)
        names = (
            [wanted.workflow] if wanted.workflow else filter(wanted.takes_workflow, store.catalog.names("workflows"))
        )
        return store.indexes.listed(names, after=after, before=self._before, descending=False)

    def go_on(self, state: _State, ids: list[str], waiting: list[RunRecord]) -> bool:
        """Deal with as many of these runs as may go ahead now. Returns whether there were any."""
        found = {run.id: run for run in self._store.runs.get_many(ids)}
        # The runs of one key must join its queue in their order, or an older one's work would overwrite a newer one's.
        busy_keys = {(run.workflow, run.key_shown) for run in waiting}
        chosen = []
        for run_id in ids:
            run = found.get(run_id)
            if run and self._is_selected(run):
                if run.key_shown and (run.workflow, run.key_shown) in busy_keys and not self._dry_run:
                    break
                busy_keys.add((run.workflow, run.key_shown))
                chosen.append(run)
            state.read += 1
            state.after = run_id
        for run, refusal in zip(chosen, in_parallel(self._repair, chosen), strict=True):
            self._count(state, run, refusal)
        return state.after >= ids[0]

    def _is_selected(self, run: RunRecord) -> bool:
        if any(repair.job == self._job for repair in run.repairs):  # This page is being repeated.
            return True
        return self._wanted.takes(run) and status_of(run) not in ("cancelled", "skipped")

    def _repair(self, run: RunRecord) -> RunError | None:
        act = plan_repair if self._dry_run else partial(ask_for_repair, job=self._job)
        try:
            act(self._store, run, self._find_misfit, self._from_step, undo=self._undo)
        except RunError as refusal:
            return refusal
        return None

    def _count(self, state: _State, run: RunRecord, refusal: RunError | None) -> None:
        if isinstance(refusal, NoSuchStep):
            state.without_the_step += 1
            state.first_without_the_step = state.first_without_the_step or run.id
        elif refusal:
            state.refused += 1
            state.refused_runs = [*state.refused_runs, run.id][:_REFUSALS_NAMED]
        else:
            state.repaired += 1
            state.first_repaired = state.first_repaired or run.id
            state.waiting += [] if self._dry_run else [run.id]

"""A repair's scope: the steps that it takes back, and the groups around them, which it reopens.

Other branches of those groups keep their steps. Only what had stopped or failed them is taken back too, so that the run
doesn't end again at once.
"""

from __future__ import annotations

from collections.abc import Iterator

from crux_cloud._store import Repair, RunRecord, StepRecord, Store
from crux_cloud._workflows.journal import (
    UNDO_ALL,
    Journal,
    in_sibling_branches,
    own_position,
    parent_stopped,
    parent_taken_back,
    undo_all_for,
)
from crux_cloud._workflows.lifecycle import failed_steps_to_retry, groups_around, later_step, reason_of

from .finding import steps_of_the_body
from .later_steps import LaterSteps


class Scope:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._steps = steps_of_the_body(journal)
        self._later_steps = LaterSteps(journal, self._steps)
        self._taken_back: set[str] = set()
        self._reopened: set[str] = set()

    def take_back(self, record: StepRecord) -> None:
        """Add a step and all that may have come of it, and reopen the groups around it."""
        self._take_with_later([record])
        for group in groups_around(self._journal, record.position):
            self._reopen_one(group)

    def take_up_again(self, record: StepRecord) -> None:
        """Have a step that failed or was stopped go on. A group keeps what its branches have done."""
        if not record.branches:
            self.take_back(record)
            return
        for group in [record, *groups_around(self._journal, record.position)]:
            self._reopen_one(group)

    def take_up_stopped_branches(self) -> None:
        """Take up the steps that were cancelled by the end of a group that is now open again, or by a stop."""
        for record in self.kept:
            if record.status != "cancelled" or record.order or record.position in self._taken_back:
                continue
            groups = (
                each for each in groups_around(self._journal, record.position) if each.position not in self._reopened
            )
            if not any(group.finished or group.winner is not None for group in groups):
                self.take_up_again(record)

    def _reopen_one(self, group: StepRecord) -> None:
        if group.position not in self._reopened:
            self._reopened.add(group.position)
            self._take_with_later(list(self._later_steps.straight_after(group)))

    def _take_with_later(self, records: list[StepRecord]) -> None:
        while records:
            record = records.pop()
            if record.position not in self._taken_back:
                inside = self._journal.under(f"{record.position}.") if record.branches else []
                self._taken_back.update(each.position for each in [record, *inside])
                records += self._later_steps.straight_after(record)

    @property
    def taken_back(self) -> list[StepRecord]:
        return [self._journal.records[position] for position in sorted(self._taken_back)]

    @property
    def kept(self) -> list[StepRecord]:
        return [self._journal.records[each.position] for each in self._steps if each.position not in self._taken_back]

    def undone_but_kept(self) -> list[StepRecord]:
        """List the steps that would stay although they have been undone, and not by a `step.undo` that stays."""
        kept = self.kept
        undo_alls = [record for record in kept if record.method == UNDO_ALL]
        undone = (record for record in kept if record.can_undo and self._journal.undo_of(record))
        return [record for record in undone if not undo_all_for(record, undo_alls)]

    def to_undo(self, repair: Repair) -> list[StepRecord]:
        """List the steps that the repair has yet to undo, the last first. An undo that has begun is always finished."""
        kept = {record.position for record in self.kept}
        later = (record for record in self._journal.to_undo() if record.has_result and record.position not in kept)
        return [record for record in later if self._is_to_be_undone(record, repair) or self._journal.undo_of(record)]

    def _is_to_be_undone(self, record: StepRecord, repair: Repair) -> bool:
        """Return whether the repair undoes a step that it takes back, or that an earlier repair has."""
        is_beside_it = in_sibling_branches(own_position(record.position), repair.position)
        return repair.undo and (record.position in self._taken_back or not is_beside_it)

    def failed_undos(self) -> list[StepRecord]:
        """List the failed undos of the steps that are taken back, now or by an earlier repair."""
        of_kept_steps = {undo.position for undo in self._undos_of_kept_steps()}
        return [undo for undo in self._journal.failed_undos() if undo.position not in of_kept_steps]

    def next_edition(self) -> Iterator[StepRecord]:
        """Yield the body's records that stay, and their undos, as they are to go on."""
        for record in self.kept:
            yield _as_open(record) if record.position in self._reopened else record
        yield from self._undos_of_kept_steps()

    def _undos_of_kept_steps(self) -> Iterator[StepRecord]:
        return filter(None, (self._journal.undo_of(record) for record in self.kept if record.can_undo))


def scope_of(store: Store, run: RunRecord, journal: Journal, repair: Repair) -> Scope:
    scope = Scope(journal)
    scope.take_back(journal.records[repair.position])
    body_went_on = repair.failed_at is not None and later_step(journal, repair.failed_at) is not None
    for position in failed_steps_to_retry(journal, None if body_went_on else repair.failed_at):
        scope.take_up_again(journal.records[position])
    for record in _with_stopped_children(store, run, scope.kept):
        scope.take_back(record)
    scope.take_up_stopped_branches()
    return scope


def _with_stopped_children(store: Store, run: RunRecord, records: list[StepRecord]) -> Iterator[StepRecord]:
    """Yield the open steps whose children the run's failure has cancelled, or a repair that then failed."""
    step_of_child = {record.child: record for record in records if record.child and not record.finished}
    reasons = (parent_stopped(run.id, has_failed=True), parent_taken_back(run.id))
    for child in store.runs.get_many(step_of_child):
        if reason_of(store.runs.latest(child)) in reasons:
            yield step_of_child[child.id]


def _as_open(group: StepRecord) -> StepRecord:
    return group.revised(status="running", winner=None, error=None, result=None, raised=None, finished_at=None, order=0)

"""Looking ahead in a repaired run, to tell a new item of a loop from one whose amount has changed.

Both come with a call that no precedent has. The item is new if a later step will make the precedent's very call. So a
replay without effects goes on past the run's records, and gives each new step an earlier result as a *stand-in*.
"""

from __future__ import annotations

from collections import defaultdict

from crux_cloud._store import StepRecord, copy_with
from crux_cloud._util import new_id
from crux_cloud._workflows.journal import ACTING_METHODS, Foreseen, Journal, Precedents, branch_of, unnumbered
from crux_cloud._workflows.unwinding import HasWork


class LookAhead:
    def __init__(self, precedents: Precedents, journal: Journal) -> None:
        """The stand-ins are added to `journal`, so it must be a copy."""
        self.foreseen: list[Foreseen] = []
        self.with_unknown_results: set[str] = set()
        """The positions of the steps that act, and for which no result can stand in."""
        self._precedents = precedents.copy()
        self._journal = journal
        self._branches: dict[str, _BranchState] = defaultdict(_BranchState)

    def stand_in(self, record: StepRecord, given: str | None, order: int) -> StepRecord:
        """Return a new step's record as if the step had completed. Raises `HasWork` if nothing can stand in for it."""
        branch = self._branches[branch_of(record.position)]
        example = self._precedents.examples.get((record.method, unnumbered(record.name)))
        if example:
            branch.come_to(example)
        identity, precedent = self._journal.identity(record), None
        if not branch.has_a_borrowed_result:
            precedent = self._precedents.claim(identity, record, given)
            branch.has_a_borrowed_result = bool(example) and precedent is None and record.method in ACTING_METHODS
        self.foreseen.append(Foreseen(identity, given, precedent))

        if precedent and precedent.status == "completed":
            example = precedent
        else:
            example = self._precedents.result_in_place_of(identity, record.method) or example
        if record.method == "question":
            branch.last_question = record.position
        if example is None and record.method in ACTING_METHODS:
            self.with_unknown_results.add(record.position)
        stand_in = copy_with(
            example or _made_up(record),
            position=record.position,
            name=record.name,
            question=branch.last_question if record.method == "wait_for_answer" else None,
            order=order,
            given=None,
            can_undo=False,
        )
        return self._journal.add(stand_in)


def _made_up(record: StepRecord) -> StepRecord:
    """Complete a step that the run has never had. A wait can't be, since the body may go by whether it timed out."""
    if record.method not in ("sleep", "now", "all", *ACTING_METHODS):
        raise HasWork
    return record.revised(status="completed", after=new_id())


class _BranchState:
    def __init__(self) -> None:
        self.has_a_borrowed_result = False
        """Whether a step in this round of its loop got another item's result. Later calls seem to be that one's."""
        self.last_question: str | None = None
        self._last_example = ""

    def come_to(self, example: StepRecord) -> None:
        begins_a_round = example.position <= self._last_example
        if begins_a_round:
            self.has_a_borrowed_result = False
        self._last_example = example.position

"""The order of an erasure's phases.

In a round, the erasure gathers leads, judges them wave by wave until none is left, and erases what it has found. A
further round then confirms that nothing more has come of that data meanwhile.
"""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from crux_cloud._store import Store

from .incomplete import incomplete_error
from .removing import Counts
from .state import ErasureState, Phase
from .worklist import Topic, Worklist

_ERASINGS_BESIDE_A_LIVE_RUN = 3  # The run can go on causing things for ever, and is left to the next erasure anyway.
_MOST_ERASINGS = 10

USUAL_ORDER = (
    Phase.TAKE_OVER_LEFTOVERS,
    Phase.TAKE_OVER_LEFTOVERS_OF_0_2,
    Phase.TAKE_OVER_WORKLIST_OF_0_2,
    Phase.TAG_SCHEDULES,
    # A round begins here.
    Phase.WAIT_FOR_SUBSCRIBERS,
    Phase.FIND_SCHEDULES,
    Phase.FIND_ROOTS,
    Phase.READ_TABLE,
    Phase.REVISIT_JUDGEMENTS,
    Phase.JUDGE,
    Phase.REMOVE_SCHEDULES,
    Phase.SAVE_LEFTOVERS,
    Phase.MARK_FOR_CANCEL,
    Phase.CANCEL,
    Phase.ERASE_RUNS,
    Phase.ERASE_INSTANCES,
    Phase.ERASE_EVENTS,
    Phase.REPORT_OUTSIDE_PATTERN,
    # These follow the last round.
    Phase.REMOVE_HISTORY,
    Phase.ERASE_KEYS_OF_OVERRIDES,
    Phase.REMOVE_ORPHANS,
    Phase.REMOVE_LEFTOVERS,
    Phase.REMOVE_LEFTOVERS_OF_0_2,
    Phase.DONE,
)
"""`WAIT_FOR_WORKERS` isn't among these: it is a detour from `JUDGE`, and leads back there."""


class PhaseOrder:
    def __init__(self, store: Store, worklist: Worklist, arguments: dict[str, Any], state: ErasureState) -> None:
        self._store = store
        self._worklist = worklist
        self._arguments = arguments
        self._state = state

    def advance(self) -> None:
        """Move the state on from the phase that has just ended to the start of the next."""
        self._state.phase = self._next_phase()
        self._state.after = ""

    def _next_phase(self) -> str:
        state = self._state
        if self._must_read_the_table_after_all():
            state.reads_the_table = True
            return self._begin_round()
        if state.phase == Phase.WAIT_FOR_WORKERS:
            state.outlasted = state.round
            return Phase.JUDGE
        if state.phase == Phase.JUDGE:
            return self._after_judging()
        if state.phase == Phase.REPORT_OUTSIDE_PATTERN and self._needs_confirming():
            return self._begin_round()
        following = USUAL_ORDER[USUAL_ORDER.index(state.phase) + 1]
        return self._first_needed(following)

    def _must_read_the_table_after_all(self) -> bool:
        """Return whether an erasure that goes by links has met something of which links don't tell enough."""
        has_followed_links = self._state.phase in (Phase.JUDGE, Phase.REMOVE_ORPHANS)
        return has_followed_links and not self._state.reads_the_table and self._worklist.has_note(Topic.UNLINKED)

    def _after_judging(self) -> str:
        state = self._state
        is_confirming = state.erasings > 0
        if is_confirming:
            has_waited_for_workers = state.outlasted >= state.round
            if not has_waited_for_workers and self._worklist.has_note(Topic.WORKERS_MAY_HAVE_READ):
                return Phase.WAIT_FOR_WORKERS
            if not self._worklist.has_note(Topic.FOUND_NEW, str(state.round)):
                return self._first_needed(Phase.REMOVE_HISTORY)
        state.erasings += 1
        state.is_last_erasing = state.has_left_live_runs and state.erasings >= _ERASINGS_BESIDE_A_LIVE_RUN
        state.counts = asdict(Counts())  # Each erasing goes through all the judgements, and counts them anew.
        state.schedules = {}
        return self._first_needed(Phase.REMOVE_SCHEDULES)

    def _needs_confirming(self) -> bool:
        """Return whether another round is due. Only a round that finds nothing new shows that nothing is left."""
        state = self._state
        leaves_the_rest = state.has_left_live_runs and state.is_last_erasing
        if self._arguments["dry_run"] or leaves_the_rest:
            return False
        if state.erasings >= _MOST_ERASINGS:
            raise incomplete_error("New runs or events keep coming of the erased data.")
        if state.schedules.get("schedules"):  # One may have started a run just before it was removed.
            return True
        first_judgement = next(self._store.worklists.judgements(self._worklist.job, page=1), None)
        return first_judgement is not None

    def _begin_round(self) -> str:
        self._state.round += 1
        self._state.wave += 1
        return self._first_needed(Phase.WAIT_FOR_SUBSCRIBERS)

    def _first_needed(self, phase: str) -> str:
        """Return that phase if this erasure needs it, or else the first after it that the erasure needs."""
        arguments = self._arguments
        is_real = not arguments["dry_run"]
        # A live run may yet name an object, or cause more.
        is_finished = is_real and not self._state.has_left_live_runs
        is_needed = {
            Phase.TAG_SCHEDULES: "tags" in arguments or arguments.get("pattern") == "**",
            Phase.WAIT_FOR_SUBSCRIBERS: self._state.subscribers_done_at > 0,
            Phase.FIND_SCHEDULES: "tags" in arguments,
            Phase.FIND_ROOTS: "pattern" not in arguments,  # Reading the table finds the roots for a pattern.
            Phase.READ_TABLE: self._state.reads_the_table,
            Phase.SAVE_LEFTOVERS: is_real,
            Phase.MARK_FOR_CANCEL: is_real and arguments["cancel"],
            Phase.CANCEL: is_real and arguments["cancel"],
            Phase.REMOVE_HISTORY: is_real and "machine" in arguments,
            Phase.ERASE_KEYS_OF_OVERRIDES: is_real,
            Phase.REMOVE_ORPHANS: is_finished and bool(self._store.values.bucket),
            Phase.REMOVE_LEFTOVERS: is_finished,
            Phase.REMOVE_LEFTOVERS_OF_0_2: is_real,
        }
        remaining = USUAL_ORDER[USUAL_ORDER.index(phase) :]
        return next(each for each in remaining if is_needed.get(each, True))

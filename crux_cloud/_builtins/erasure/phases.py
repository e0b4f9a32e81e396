"""An erasure's entry point, and what each of its phases does in one page. `order.py` says which phase follows which."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from crux_cloud._builtins.timers import id_of_timer_run
from crux_cloud._events import COMMIT_WINDOW, SUBSCRIBER_AWAITED
from crux_cloud._schedules import tag_a_page
from crux_cloud._store import Judgement, Lead, Note, WorklistClosedError
from crux_cloud._util import MINUTE, SECOND, Backoff, current_clock, now_millis
from crux_cloud._workflows import LeaseLost, Page, Workflows

from .data import Person
from .incomplete import failing_if_unreadable
from .late_writes import Writers
from .leftovers import Leftovers
from .order import USUAL_ORDER, PhaseOrder
from .release_0_2 import JudgementsOf02
from .removing import (
    Counts,
    Orphans,
    Remover,
    ScheduleRemover,
    cancel_all,
    has_waiting_parent,
    mark_all,
    open_owned_runs,
)
from .searching import Reading, Search, keep_reading
from .state import ErasureState, Phase
from .worklist import Reason, Topic, Worklist, topic_of_round

T = TypeVar("T", Judgement, Lead, Note)

_PAGE = 100
_LONGEST_PAGE = 5 * SECOND
_BETWEEN_CHECKS_OF_READERS = 10 * SECOND
_BETWEEN_REPEATS = Backoff(first=SECOND, longest=MINUTE)
_REPEATS_WITHOUT_DELAY = 3
_REPEATS_FOR_OTHER_RUNS = 6
"""How long cancelling waits for runs that it doesn't cancel itself."""


def erase_a_page(workflows: Workflows, job: str, arguments: dict[str, Any], stored: dict[str, Any]) -> Page:
    # A job that release 0.2 began has no "round". It starts again, and takes over what it had found.
    state = ErasureState(**stored) if "round" in stored else ErasureState(reads_the_table="tags" not in arguments)
    state.page += 1
    try:
        with failing_if_unreadable():
            wait = _do_short_phases(workflows, job, arguments, state)
    except WorklistClosedError:
        raise LeaseLost from None
    if state.phase == Phase.DONE:
        return Page(asdict(state), state.counts | state.schedules, is_last=True, wait=wait)
    progress = {"phase": state.phase, "examined": state.examined} | state.counts
    return Page(asdict(state), progress, wait=wait)


def _do_short_phases(workflows: Workflows, job: str, arguments: dict[str, Any], state: ErasureState) -> int | None:
    """Go on while each phase or wave fits in one page, as most do. Return how long to wait before the next page."""
    writer = workflows.bus.store.worklists.begin_page(job, state.page)
    first_round = state.round
    ends_at = now_millis() + _LONGEST_PAGE
    for _ in range(len(USUAL_ORDER)):
        wait = _Phases(workflows, job, writer, arguments, state).do_page()
        if wait is not None:
            return wait
        is_in_mid_phase = bool(state.after)
        is_round_over = state.phase == Phase.DONE or state.round != first_round
        if is_in_mid_phase or is_round_over or now_millis() > ends_at:
            break
    return None


class _Phases:
    """Does one page of the current phase. Each phase has a method, which returns whether the phase has more to do."""

    def __init__(
        self, workflows: Workflows, job: str, writer: str, arguments: dict[str, Any], state: ErasureState
    ) -> None:
        store = workflows.bus.store.afresh()
        worklist = Worklist(store, job, writer)
        self._workflows = workflows
        self._store = store
        self._job = job
        self._arguments = arguments
        self._state = state
        self._worklist = worklist
        self._person = Person(arguments)
        self._search = Search(workflows, store, self._person, worklist, state.round, has_edges=state.reads_the_table)
        self._leftovers = Leftovers(store, worklist, arguments)
        self._of_0_2 = JudgementsOf02(store, worklist, arguments)
        self._counts = Counts(**state.counts)
        self._remover = Remover(
            workflows, store, worklist, arguments, state.round, self._counts, is_last=state.is_last_erasing
        )
        self._wait: int | None = None

    def do_page(self) -> int | None:
        """Do the page, and move on to the next phase if it was the last. Return how long to wait before the next."""
        methods = {
            Phase.TAKE_OVER_LEFTOVERS: self._take_over_leftovers,
            Phase.TAKE_OVER_LEFTOVERS_OF_0_2: self._take_over_leftovers_of_0_2,
            Phase.TAKE_OVER_WORKLIST_OF_0_2: self._take_over_worklist_of_0_2,
            Phase.TAG_SCHEDULES: self._tag_schedules,
            Phase.WAIT_FOR_SUBSCRIBERS: self._wait_for_subscribers,
            Phase.FIND_SCHEDULES: self._find_tagged_schedules,
            Phase.FIND_ROOTS: self._find_roots,
            Phase.READ_TABLE: self._read_table,
            Phase.REVISIT_JUDGEMENTS: self._revisit_judgements,
            Phase.JUDGE: self._judge,
            Phase.WAIT_FOR_WORKERS: self._wait_for_workers,
            Phase.REMOVE_SCHEDULES: self._remove_schedules,
            Phase.SAVE_LEFTOVERS: self._save_leftovers,
            Phase.MARK_FOR_CANCEL: self._mark_for_cancel,
            Phase.CANCEL: self._cancel,
            Phase.ERASE_RUNS: self._erase_runs,
            Phase.ERASE_INSTANCES: self._erase_instances,
            Phase.ERASE_EVENTS: self._erase_events,
            Phase.REPORT_OUTSIDE_PATTERN: self._report_outside_pattern,
            Phase.REMOVE_HISTORY: self._remove_history,
            Phase.ERASE_KEYS_OF_OVERRIDES: self._erase_keys_of_overrides,
            Phase.REMOVE_ORPHANS: self._remove_orphans,
            Phase.REMOVE_LEFTOVERS: self._remove_leftovers,
            Phase.REMOVE_LEFTOVERS_OF_0_2: self._remove_leftovers_of_0_2,
        }
        has_more = methods[self._state.phase]()
        self._worklist.save()
        self._state.counts = asdict(self._counts)
        if not has_more:
            PhaseOrder(self._store, self._worklist, self._arguments, self._state).advance()
        return self._wait

    # Paging through a worklist

    def _with_page(self, read_after: Callable[[str], Iterator[T]], act: Callable[[list[T]], object]) -> bool:
        """Call `act` with the next page of records, and return whether there may be more.

        The cursor then moves past the page, unless `act` has called `_repeat_page_later`.
        """
        state = self._state
        page = list(islice(read_after(state.after), _PAGE))
        act(page)
        if self._wait is not None:
            return True
        state.looks_in_vain = 0
        state.after = _sort_key(page[-1]) if page else ""
        return len(page) == _PAGE

    def _repeat_page_later(self) -> None:
        self._state.looks_in_vain += 1
        delayed_repeats = self._state.looks_in_vain - _REPEATS_WITHOUT_DELAY
        self._wait = int(_BETWEEN_REPEATS.delay(delayed_repeats)) if delayed_repeats > 0 else 0

    def _with_judgements(self, act: Callable[[list[Judgement]], object], of: str | None = None) -> bool:
        return self._with_page(partial(self._store.worklists.judgements, of or self._job), act)

    def _with_notes(self, act: Callable[[list[Note]], object], of: str, topic: str | None = None) -> bool:
        return self._with_page(partial(self._store.worklists.notes, of, topic), act)

    # Before the first round

    def _take_over_leftovers(self) -> bool:
        return self._with_judgements(self._leftovers.take_over, of=self._leftovers.id)

    def _take_over_leftovers_of_0_2(self) -> bool:
        return self._with_notes(self._of_0_2.take_over, of=self._leftovers.id)

    def _take_over_worklist_of_0_2(self) -> bool:
        return self._with_notes(self._of_0_2.take_over, of=self._job)

    def _tag_schedules(self) -> bool:
        self._state.after = tag_a_page(self._store, self._workflows.definitions, self._state.after)
        return bool(self._state.after)

    # Searching

    def _wait_for_subscribers(self) -> bool:
        """Wait for subscribers that had read an event before it was erased. They have no lease to wait for."""
        time_left = self._state.subscribers_done_at - now_millis()
        # Where time stands still, one function runs at a time.
        if time_left <= 0 or not current_clock().runs_by_itself:
            return False
        self._wait = time_left
        return True

    def _find_tagged_schedules(self) -> bool:
        state = self._state
        ids = list(islice(self._store.schedules.tagged(self._arguments["tags"], state.after), _PAGE))
        for id_ in ids:
            self._worklist.add_note(Topic.SCHEDULE, id_)
        state.after = ids[-1] if ids else ""
        return len(ids) == _PAGE

    def _find_roots(self) -> bool:
        arguments = self._arguments
        if "machine" in arguments:
            return self._find_roots_of_instance(arguments["machine"], arguments["id"])
        if "run" in arguments:
            self._worklist.add_leads(self._state.wave, [Lead(arguments["run"], Reason.ROOT)])
            return False
        return self._find_tagged_runs(arguments["tags"])

    def _find_tagged_runs(self, tags: dict[str, str]) -> bool:
        state = self._state
        is_first_page = not (state.reads_the_table or state.erasings or state.after)
        if is_first_page and tags.keys() <= set(self._store.catalog.names("confining")):
            self._worklist.add_note(Topic.UNLINKED)  # No index has the events that a confined key has emitted.
        # A schedule may have started runs since the erasure began.
        newest = None if state.schedules else self._job
        ids = list(islice(self._store.tags.candidates(tags, state.after or newest), _PAGE))
        self._worklist.add_leads(state.wave, map(Lead, ids))
        state.after = ids[-1] if ids else ""
        return len(ids) == _PAGE

    def _find_roots_of_instance(self, machine: str, id: str) -> bool:
        """Make leads of a page of the instance's transitions, and of the runs for its timers."""
        state = self._state
        machines = self._store.machines
        before = {"before": int(state.after)} if state.after else {}
        history = list(islice(machines.history(machine, id, _PAGE, **before), _PAGE))
        events = [transition.event for transition in history]
        timers = [id_of_timer_run(event) for event in events if event]
        record = machines.get(machine, id)
        if record and record.born:
            timers.append(id_of_timer_run(record.born))
        self._worklist.add_leads(state.wave, (Lead(id_, Reason.ROOT) for id_ in [*events, *timers]))
        state.after = str(history[-1].version) if history else ""
        return len(history) == _PAGE

    def _read_table(self) -> bool:
        state = self._state
        if not state.after:
            state.after = "begun"
            state.read_at = now_millis()
        reading = Reading(self._job, state.round, state.wave)
        progress = keep_reading(
            self._workflows, self._store, self._person, self._worklist, reading, state.readers_stopped
        )
        state.examined = sum(segment.records for segment in progress)
        if all(segment.is_done for segment in progress):
            return False
        self._wait = _BETWEEN_CHECKS_OF_READERS
        return True

    def _revisit_judgements(self) -> bool:
        return self._with_judgements(partial(self._search.revisit, wave=self._state.wave))

    def _judge(self) -> bool:
        """Judge a page of the current wave's leads. The phase ends with a wave that has none."""
        state = self._state
        is_first_page = not state.after
        read_leads = partial(self._store.worklists.leads, self._job, state.wave)
        if self._with_page(read_leads, partial(self._search.judge_leads, next_wave=state.wave + 1)):
            return True
        wave_was_empty = is_first_page and not state.after
        state.after = ""
        state.wave += 1
        return not wave_was_empty

    def _wait_for_workers(self) -> bool:
        """Wait until the workers that this round has seen can write no more, and then make leads of their runs.

        A worker may have read an event before it was erased, and gives it to a wait only under that same lease. The
        same goes for an entry that it has read, and gives to a bundle's run.
        """

        def wait_for(notes: list[Note]) -> None:
            writers = {note.id: Writers.read(note.text or "") for note in notes}
            caller = self._arguments.get("caller")  # The run that started the erasure may be waiting for it.
            runs = self._store.runs.get_many(id_ for id_ in writers if id_ != caller)
            if any(writers[run.id].may_still_write_to(run) for run in runs):
                self._repeat_page_later()
            else:
                self._worklist.add_leads(self._state.wave, map(Lead, writers))

        return self._with_notes(wait_for, of=self._job, topic=topic_of_round(Topic.WRITERS, self._state.round))

    # Erasing

    def _remove_schedules(self) -> bool:
        is_real = not self._arguments["dry_run"]
        remover = ScheduleRemover(self._store, self._person, self._worklist, self._state.schedules, is_real=is_real)
        return self._with_notes(remover.remove, of=self._job, topic=Topic.SCHEDULE)

    def _save_leftovers(self) -> bool:
        return self._with_judgements(self._leftovers.save)

    def _mark_for_cancel(self) -> bool:
        def mark(judgements: list[Judgement]) -> None:
            mark_all(self._store, self._worklist, open_owned_runs(self._store, judgements), _PAGE)

        return self._with_judgements(mark)

    def _cancel(self) -> bool:
        """Cancel a page of the owned runs, and wait for their undos, which need the data.

        Also wait a little for their parents to read their outcomes, and for the runs that handle the cancels.
        """

        def cancel(judgements: list[Judgement]) -> None:
            runs = open_owned_runs(self._store, judgements)
            must_wait = not cancel_all(self._workflows, self._worklist, runs)
            if not must_wait and self._state.looks_in_vain < _REPEATS_FOR_OTHER_RUNS:
                must_wait = any(run.live or has_waiting_parent(self._store, run) for run in runs)
            if must_wait:
                self._repeat_page_later()

        return self._with_judgements(cancel)

    def _erase_runs(self) -> bool:
        def erase(judgements: list[Judgement]) -> None:
            if not self._remover.erase_runs(judgements):
                self._repeat_page_later()

        return self._with_judgements(erase)

    def _erase_instances(self) -> bool:
        has_more = self._with_judgements(self._remover.erase_data_of_instances)
        if not has_more and "machine" in self._arguments:
            self._remover.remove_whole_instance(self._arguments["machine"], self._arguments["id"])
        return has_more

    def _erase_events(self) -> bool:
        has_more = self._with_judgements(partial(self._remover.erase_events, follower=self._search.follower))
        if self._remover.has_erased_subscribed_events:
            self._state.subscribers_done_at = now_millis() + SUBSCRIBER_AWAITED + COMMIT_WINDOW
        return has_more

    def _report_outside_pattern(self) -> bool:
        return self._with_notes(self._remover.count_outside_pattern, of=self._job, topic=Topic.OUTSIDE_PATTERN)

    # After the last round

    def _remove_history(self) -> bool:
        machines = self._store.machines
        history = list(islice(machines.history(self._arguments["machine"], self._arguments["id"], _PAGE), _PAGE))
        machines.remove_history(history)
        return len(history) == _PAGE

    def _erase_keys_of_overrides(self) -> bool:
        """The overrides themselves stay, since an erasure must not change what anyone may use."""
        if name := self._person.name:
            self._store.overrides.erase_key(name)
        return False

    def _remove_orphans(self) -> bool:
        state = self._state
        orphans = Orphans(self._store, self._person, self._worklist, self._search.follower)
        if not state.reads_the_table:
            return self._with_judgements(orphans.note_any_unknown)
        objects, has_more = self._store.values.listed(state.after)
        orphans.remove_among(objects, state.read_at)
        if objects:
            state.after = objects[-1].stored
        return has_more

    def _remove_leftovers(self) -> bool:
        return self._with_judgements(self._leftovers.remove)

    def _remove_leftovers_of_0_2(self) -> bool:
        return self._with_notes(self._leftovers.remove, of=self._leftovers.id)


def _sort_key(record: Judgement | Lead | Note) -> str:
    _partition, sort_key = record.item_key
    return sort_key

"""The order of an erasure's work.

In a *round*, it gathers leads, judges them wave by wave until none is left, and erases what it has found. A further
round then confirms that nothing more has come of that meanwhile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any, TypeVar

from crux_cloud._builtins.names import TIMER
from crux_cloud._store import SEGMENTS, Judgement, Lead, Note, RunRecord, WorklistClosedError
from crux_cloud._util import MINUTE, SECOND, Backoff, now_millis
from crux_cloud._workflows import LeaseLost, Page, Workflows

from .cancelling import cancel_all, is_awaited, mark_all, owned_runs
from .counts import Counts
from .leftovers import Leftovers
from .orphans import Orphans
from .person import Person
from .reading import Reading, failing_if_unreadable, incomplete, read_the_table
from .removing import Remover
from .searching import Search
from .worklist import Reason, Topic, Worklist

T = TypeVar("T", Judgement, Lead, Note)

_PAGE = 100
_LONGEST_PAGE = 5 * SECOND
_ERASINGS_BESIDE_A_LIVE_RUN = 3  # It can go on causing things for ever, and is left to the next erasure anyway.
_MOST_ERASINGS = 10
_BETWEEN_LOOKS = Backoff(first=SECOND, longest=MINUTE)
_BETWEEN_LOOKS_AT_READERS = 10 * SECOND
_LOOKS_AT_ONCE, _LOOKS_FOR_OTHERS = 3, 6


@dataclass
class _State:
    phase: str = "leftovers"
    after: str = ""
    """Where the phase has got to."""
    page: int = 0
    round: int = 1
    wave: int = 0
    erasings: int = 0
    is_last_erasing: bool = False
    outlasted: int = 0
    """The last round that has waited for the workers which it found at work."""
    reads_the_table: bool = False
    read_at: int = 0
    """When the round's reading of the table began."""
    readers_stopped: list[int] = field(default_factory=lambda: [0] * SEGMENTS)
    looks_in_vain: int = 0
    examined: int = 0
    counts: dict[str, Any] = field(default_factory=lambda: asdict(Counts()))


def erase_a_page(workflows: Workflows, job: str, arguments: dict[str, Any], stored: dict[str, Any]) -> Page:
    # A job that release 0.2 began starts again, and takes over its own findings.
    state = _State(**stored) if "round" in stored else _State(reads_the_table="tags" not in arguments)
    state.page += 1
    try:
        with failing_if_unreadable():
            wait = _do_a_page(workflows, job, arguments, state)
    except WorklistClosedError:
        raise LeaseLost from None
    is_done = state.phase == "done"
    progress = state.counts if is_done else {"phase": state.phase, "examined": state.examined} | state.counts
    return Page(asdict(state), progress, is_done, wait)


def _do_a_page(workflows: Workflows, job: str, arguments: dict[str, Any], state: _State) -> int | None:
    """Go on while each phase or wave is short, which most are. Returns how long to wait before the next page."""
    writer = workflows.bus.store.worklists.begin_page(job, state.page)
    round_, ends_at = state.round, now_millis() + _LONGEST_PAGE
    for _ in range(len(_PHASES)):
        wait = _Erasure(workflows, job, writer, arguments, state).go_on()
        if wait is not None or state.after or state.phase == "done" or state.round != round_ or now_millis() > ends_at:
            break
    return wait


class _Erasure:
    """Each phase does a bounded part of its work, and returns whether it has more to do."""

    def __init__(self, workflows: Workflows, job: str, writer: str, arguments: dict[str, Any], state: _State) -> None:
        self._workflows = workflows
        self._store = store = workflows.bus.store.afresh()
        self._job, self._arguments, self._state = job, arguments, state
        self._person = Person(arguments)
        self._worklist = worklist = Worklist(store, job, writer)
        self._search = Search(workflows, store, self._person, worklist, state.round, has_edges=state.reads_the_table)
        self._left = Leftovers(store, worklist, arguments)
        self._counts = Counts(**state.counts)
        self._remover = Remover(
            workflows, store, worklist, arguments, state.round, self._counts, is_last=state.is_last_erasing
        )
        self._wait: int | None = None

    def go_on(self) -> int | None:
        """Returns how long to wait before the next page."""
        state = self._state
        has_more: Callable[[], bool] = getattr(self, f"_{state.phase}")
        is_over = not has_more()
        self._worklist.save()
        if is_over:
            state.phase, state.after = self._next_phase(), ""
        state.counts = asdict(self._counts)
        return self._wait

    def _next_phase(self) -> str:
        state = self._state
        if state.phase in ("judging", "orphans") and not state.reads_the_table and self._is_noted(Topic.UNLINKED):
            state.reads_the_table = True
            return self._next_round()
        if state.phase == "outlasting":
            state.outlasted = state.round
            return "judging"
        if state.phase == "judging":
            if state.erasings and state.outlasted < state.round and self._is_noted(Topic.AWAITED):
                return "outlasting"
            if state.erasings and not self._is_noted(Topic.NEWS, str(state.round)):
                return self._first_from("history")
            state.erasings += 1
            state.is_last_erasing = bool(self._counts.live) and state.erasings >= _ERASINGS_BESIDE_A_LIVE_RUN
            self._counts = Counts()
        if state.phase == "reporting" and self._needs_confirming():
            return self._next_round()
        return self._first_from(_PHASES[_PHASES.index(state.phase) + 1])

    def _next_round(self) -> str:
        self._state.round += 1
        self._state.wave += 1
        return self._first_from("roots")

    def _needs_confirming(self) -> bool:
        """An erasure says that nothing is left only after a round that has found nothing new."""
        if self._arguments["dry_run"] or (self._counts.live and self._state.is_last_erasing):
            return False
        if self._state.erasings >= _MOST_ERASINGS:
            raise incomplete("New runs or events keep coming of the erased data.")
        return next(self._store.worklists.judgements(self._job, page=1), None) is not None

    def _is_noted(self, topic: str, id_: str = "") -> bool:
        return bool(self._worklist.noted(topic, [id_]))

    def _first_from(self, phase: str) -> str:
        """Return that phase, or the first after it that this erasure has."""
        arguments, is_real = self._arguments, not self._arguments["dry_run"]
        is_finished = is_real and not self._counts.live  # A live run may yet name an object, or cause more.
        has = {
            "roots": "pattern" not in arguments,
            "reading": self._state.reads_the_table,
            "remembering": is_real,
            "marking": is_real and arguments["cancel"],
            "cancelling": is_real and arguments["cancel"],
            "history": is_real and "machine" in arguments,
            "orphans": is_finished and bool(self._store.values.bucket),
            "forgetting": is_finished,
            "forgetting_0_2": is_real,
        }
        return next(each for each in _PHASES[_PHASES.index(phase) :] if has.get(each, True))

    def _page_of(self, read: Callable[[str], Iterator[T]], act: Callable[[list[T]], object]) -> bool:
        page = list(islice(read(self._state.after), _PAGE))
        act(page)
        self._state.after = page[-1].item_key[1] if page else ""
        return len(page) == _PAGE

    def _with_judgements(self, act: Callable[[list[Judgement]], object], of: str | None = None) -> bool:
        return self._page_of(lambda after: self._store.worklists.judgements(of or self._job, after), act)

    def _with_notes(self, act: Callable[[list[Note]], object], of: str, topic: str | None = None) -> bool:
        return self._page_of(lambda after: self._store.worklists.notes(of, topic, after), act)

    def _leftovers(self) -> bool:
        return self._with_judgements(self._left.take_over, of=self._left.id)

    def _leftovers_of_0_2(self) -> bool:
        return self._with_notes(self._left.take_over_from_0_2, of=self._left.id)

    def _findings_of_0_2(self) -> bool:
        return self._with_notes(self._left.take_over_from_0_2, of=self._job)

    def _roots(self) -> bool:
        arguments, state = self._arguments, self._state
        if "machine" in arguments:
            return self._roots_of_the_instance(arguments["machine"], arguments["id"])
        if "run" in arguments:
            self._worklist.add_leads(state.wave, [Lead(arguments["run"], Reason.ROOT)])
            return False
        ids = list(islice(self._store.tags.candidates(arguments["tags"], state.after or self._job), _PAGE))
        self._worklist.add_leads(state.wave, map(Lead, ids))
        state.after = ids[-1] if ids else ""
        return len(ids) == _PAGE

    def _roots_of_the_instance(self, machine: str, id: str) -> bool:
        machines, state = self._store.machines, self._state
        before = {"before": int(state.after)} if state.after else {}
        history = list(islice(machines.history(machine, id, _PAGE, **before), _PAGE))
        record, events = machines.get(machine, id), [transition.event for transition in history]
        timers = [RunRecord.derive_id(entry, TIMER) for entry in [*events, record and record.born] if entry]
        self._worklist.add_leads(state.wave, (Lead(id_, Reason.ROOT) for id_ in [*events, *timers]))
        state.after = str(history[-1].version) if history else ""
        return len(history) == _PAGE

    def _reading(self) -> bool:
        state = self._state
        if not state.after:
            state.after, state.read_at = "begun", now_millis()
        reading = Reading(self._job, state.round, state.wave)
        is_read, state.examined = read_the_table(
            self._workflows, self._store, self._person, self._worklist, reading, state.readers_stopped
        )
        self._wait = None if is_read else _BETWEEN_LOOKS_AT_READERS
        return not is_read

    def _revisiting(self) -> bool:
        return self._with_judgements(lambda page: self._search.revisit(page, self._state.wave))

    def _judging(self) -> bool:
        state = self._state
        was_empty = not state.after
        page = list(islice(self._store.worklists.leads(self._job, state.wave, state.after), _PAGE))
        self._search.take(page, state.wave + 1)
        if len(page) == _PAGE:
            state.after = page[-1].item_key[1]
        else:
            state.after, state.wave = "", state.wave + 1
        return bool(page) or not was_empty

    def _outlasting(self) -> bool:
        """Wait for the workers that were at work, and make leads of their runs.

        A worker may have read an event before it was erased, and gives it to a wait only under that same lease. The
        erasure's own caller may be waiting for the erasure.
        """
        state, store = self._state, self._store
        notes = list(islice(store.worklists.notes(self._job, f"{Topic.BUSY} {state.round}", state.after), _PAGE))
        leases = {note.id: note.text for note in notes}
        runs = store.runs.get_many(id_ for id_ in leases if id_ != self._arguments.get("caller"))
        if any(run.lease == leases[run.id] and run.leased(now_millis()) for run in runs):
            return self._look_again()
        self._worklist.add_leads(state.wave, map(Lead, leases))
        state.after, state.looks_in_vain = notes[-1].item_key[1] if notes else "", 0
        return len(notes) == _PAGE

    def _look_again(self) -> bool:
        self._state.looks_in_vain += 1
        later_looks = self._state.looks_in_vain - _LOOKS_AT_ONCE
        self._wait = int(_BETWEEN_LOOKS.delay(later_looks)) if later_looks > 0 else 0
        return True

    def _remembering(self) -> bool:
        return self._with_judgements(self._left.keep)

    def _marking(self) -> bool:
        return self._with_judgements(
            lambda page: mark_all(self._store, self._worklist, owned_runs(self._store, page), _PAGE)
        )

    def _cancelling(self) -> bool:
        """It waits for their undos, which need the data, and a little for their parents and for handlers of cancels."""
        state = self._state
        page = list(islice(self._store.worklists.judgements(self._job, state.after), _PAGE))
        runs = owned_runs(self._store, page)
        is_settled = cancel_all(self._workflows, self._worklist, runs)
        if is_settled and state.looks_in_vain < _LOOKS_FOR_OTHERS:
            is_settled = not any(run.live or is_awaited(self._store, run) for run in runs)
        if is_settled:
            state.after, state.looks_in_vain = page[-1].item_key[1] if page else "", 0
            return len(page) == _PAGE
        return self._look_again()

    def _erasing_runs(self) -> bool:
        return self._with_judgements(self._remover.runs)

    def _erasing_instances(self) -> bool:
        has_more = self._with_judgements(self._remover.data)
        if not has_more and "machine" in self._arguments:
            self._remover.instance(self._arguments["machine"], self._arguments["id"])
        return has_more

    def _erasing_events(self) -> bool:
        return self._with_judgements(lambda page: self._remover.events(page, self._search.follower))

    def _reporting(self) -> bool:
        return self._with_notes(self._remover.report_named, of=self._job, topic=Topic.NAMED)

    def _history(self) -> bool:
        machines = self._store.machines
        history = list(islice(machines.history(self._arguments["machine"], self._arguments["id"], _PAGE), _PAGE))
        machines.remove_history(history)
        return len(history) == _PAGE

    def _orphans(self) -> bool:
        state, orphans = self._state, Orphans(self._store, self._person, self._worklist, self._search.follower)
        if not state.reads_the_table:
            return self._with_judgements(orphans.note_any_unknown)
        objects, has_more = self._store.values.listed(state.after)
        orphans.remove_among(objects, state.read_at)
        state.after = objects[-1].stored if objects else state.after
        return has_more

    def _forgetting(self) -> bool:
        return self._with_judgements(self._left.forget)

    def _forgetting_0_2(self) -> bool:
        return self._with_notes(self._left.forget, of=self._left.id)


_PHASES = (
    "leftovers",
    "leftovers_of_0_2",
    "findings_of_0_2",
    "roots",
    "reading",
    "revisiting",
    "judging",
    "remembering",
    "marking",
    "cancelling",
    "erasing_runs",
    "erasing_instances",
    "erasing_events",
    "reporting",
    "history",
    "orphans",
    "forgetting",
    "forgetting_0_2",
    "done",
)

"""Acting on an erasure's judgements, and counting. A dry run only counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from crux_cloud._builtins.names import TIMER
from crux_cloud._store import (
    EventRecord,
    InputRecord,
    Judgement,
    Kept,
    MachineRecord,
    Note,
    Part,
    QuestionRecord,
    RunRecord,
    Store,
    WaitQueue,
    erase_event,
    erase_input,
    erase_run,
    remove_instance,
    would_change,
)
from crux_cloud._util import RESERVED, SECOND, in_parallel, time_of
from crux_cloud._workflows import Workflows, certainly_before, finish_closing, owes_undos

from .cancelling import is_awaited
from .counts import Counts, Left
from .following import Follower
from .leftovers import Leftovers
from .run_data import RunData
from .strings import Strings
from .worklist import Topic, Worklist

_SKEW = 5 * SECOND


class _Outcome(NamedTuple):
    left_because: str | None = None
    is_counted: bool = False


class Remover:
    """For one page."""

    def __init__(
        self,
        workflows: Workflows,
        store: Store,
        worklist: Worklist,
        arguments: dict[str, Any],
        round_: int,
        counts: Counts,
        *,
        is_last: bool,
    ) -> None:
        """If it `is_last`, no round will look for what has come of the data since this one's reading."""
        self._is_last = is_last
        self._workflows = workflows
        self._store = store
        self._worklist = worklist
        self._job = worklist.job
        self._leftovers = Leftovers(store, worklist, arguments)
        self._dry_run, self._cancels = arguments["dry_run"], arguments["cancel"]
        self._round = round_
        self._needed = f"{Topic.NEEDED} {round_}"
        self._counts = counts

    def runs(self, judgements: Sequence[Judgement]) -> None:
        by_id, counts = {each.id: each for each in judgements if each.subject == RunRecord.kind}, self._counts
        runs = [run for run in self._store.runs.get_many(by_id) if not run.expiring]
        for run, outcome in zip(runs, in_parallel(lambda run: self._run(run, by_id[run.id]), runs), strict=True):
            if outcome.left_because:
                counts.leave(run.id, outcome.left_because)
            elif outcome.is_counted and not run.workflow.startswith(RESERVED):
                counts.shared_runs += by_id[run.id].is_shared
                counts.runs += not by_id[run.id].is_shared
                counts.cancelled += self._is_cancelled(run, by_id[run.id])

    def _is_cancelled(self, run: RunRecord, judgement: Judgement) -> bool:
        if not self._cancels or judgement.is_shared or not judgement.was_open:
            return False
        return (run.live or owes_undos(self._store, run)) if self._dry_run else run.status == "cancelled"

    def _run(self, run: RunRecord, judgement: Judgement) -> _Outcome:
        store, data = self._store, RunData(self._store, run)
        if run.live and run.workflow == TIMER:
            if not self._dry_run:
                erase_input(store, run)
            return _Outcome()
        if (why := self._why_it_is_left(run, judgement)) is None:
            if run.closing and not self._dry_run:
                finish_closing(self._workflows.bus, run, self._workflows.give_back)
            kept = _kept_by(judgement)
            changes = run.erased_by is None or would_change(run, data.parts, kept)
            if self._dry_run or not changes or erase_run(store, run, data.parts, kept, self._job):
                return _Outcome(is_counted=changes or run.erased_by == self._job)
        self._leave(data, judgement)
        return _Outcome(why or (Left.SHARED if judgement.is_shared else Left.UNFINISHED))

    def _why_it_is_left(self, run: RunRecord, judgement: Judgement) -> str | None:
        if self._dry_run and self._cancels and not judgement.is_shared:
            return None
        # The cancel of its child may have failed it, and only a retry could then do the rest of its work.
        has_just_failed = (
            self._cancels and run.status == "failed" and not run.erased_by and (run.ended or "") > self._job
        )
        may_have_gone_on = run.live or (self._is_last and judgement.was_open and not run.erased_by)
        if judgement.is_shared and (may_have_gone_on or has_just_failed or owes_undos(self._store, run)):
            return Left.SHARED
        if may_have_gone_on:
            return Left.UNFINISHED
        if not judgement.is_shared and owes_undos(self._store, run):  # An undo needs the data.
            return Left.UNDOS_PENDING
        return Left.AWAITED if is_awaited(self._store, run) else None

    def _leave(self, data: RunData, judgement: Judgement) -> None:
        """Keep the events that the run still reads, and what the next erasure must know of it."""
        uncopied = (step.event for step in data.steps if step.result is None)
        for event_id in self._worklist.judgements([*data.input_events, *uncopied]):
            self._worklist.add_note(self._needed, event_id)
        if judgement.is_shared and not self._dry_run:
            self._leftovers.keep([replace(judgement, spans=Strings.read(judgement.strings).spans_in(data.texts()))])

    def events(self, judgements: Sequence[Judgement], follower: Follower) -> None:
        store, shapes = self._store, cache(self._store.channels.shapes)
        ids = [each.id for each in judgements if each.subject == EventRecord.kind and not each.is_unreadable]
        needed = self._worklist.noted(self._needed, ids if self._counts.live else ())
        needed |= set(ids if self._is_last and self._counts.live else ())
        needed |= {id_ for id_ in ids if not self._dry_run and self._take_out_of_queues(id_, follower.queues_of(id_))}
        events = [event for event in store.events.get_all(ids) if not event.expiring]
        going = [event for event in events if event.is_erased or event.id not in needed]
        self._counts.events += sum(event.erased_by in (None, self._job) for event in going)
        self._counts.events_left += len(events) - len(going)
        if self._dry_run:
            return
        unfinished = [event for event in going if not (event.is_erased and event.payload == "null")]
        if any(shapes(event.name).revision for event in going):
            self._worklist.add_note(Topic.AWAITED)
        has_large = any(store.values.in_s3(event.payload) for event in unfinished)
        in_parallel(lambda it: erase_event(store, shapes(it.name), it, self._job), unfinished, 2 if has_large else 16)
        # Read anew, since a subscriber could note its failure until the event was marked.
        store.failures.remove(store.events.get_all(event.id for event in going))

    def _take_out_of_queues(self, event_id: str, queues: Sequence[WaitQueue]) -> bool:
        """Keep the event from any bundle that it waits for, and return whether there is one.

        A run may have collected it since the reading, and need it. So only the next round erases it.
        """
        for queue in queues:
            self._store.wait_queues.remove_entries(queue, [event_id])
            if (header := self._store.wait_queues.read(queue, 1).header) and header.run:  # It ends if no event is left.
                self._store.commit_if(self._store.runs.wake(header.run, [""]))
            self._worklist.add_note(Topic.NEWS, str(self._round + 1))
        return bool(queues)

    def data(self, judgements: Sequence[Judgement]) -> None:
        for each in (each for each in judgements if each.subject == MachineRecord.kind):
            self._counts.instances += 1
            machine, _, id_ = each.id.partition("/")
            if not self._dry_run:
                self._store.commit_if(self._store.machines.erase_data(machine, id_, each.data_from))

    def instance(self, machine: str, id_: str) -> None:
        self._counts.instances += not self._worklist.judgement(f"{machine}/{id_}")
        if not self._dry_run:
            remove_instance(self._store, machine, id_)

    def report_named(self, notes: Sequence[Note]) -> None:
        """Count the runs that keep an input which matches, since the erasure's pattern doesn't cover inputs."""
        judged = self._worklist.judgements(note.id for note in notes)
        for note in notes:
            if note.id not in judged or judged[note.id].since:
                self._counts.leave(note.id, Left.OUTSIDE_PATTERN)


def _kept_by(judgement: Judgement) -> Kept:
    if not judgement.since:
        return None
    is_before = certainly_before(judgement.received) if judgement.received else lambda _position: True
    long_before = time_of(judgement.since) - _SKEW

    def is_kept(part: Part) -> bool:
        if isinstance(part, InputRecord):
            return True
        if isinstance(part, QuestionRecord):
            return (part.answered or "") < judgement.since
        has_ended_long_before = part.finished_at is not None and part.finished_at < long_before
        return part.position not in judgement.received and (is_before(part.position) or has_ended_long_before)

    return is_kept

"""Erasing the runs, events and instances that have a judgement, and counting them. A dry run only counts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from crux_cloud._builtins.erasure.data import RunData
from crux_cloud._builtins.erasure.late_writes import Writers, was_just_interrupted
from crux_cloud._builtins.erasure.leftovers import Leftovers
from crux_cloud._builtins.erasure.searching import Follower
from crux_cloud._builtins.erasure.worklist import Topic, Worklist, topic_of_round
from crux_cloud._builtins.names import TIMER
from crux_cloud._store import (
    MAP_ROOT,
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

from .cancelling import has_waiting_parent
from .counts import Counts, Left

_CLOCK_SKEW = 5 * SECOND


class _RunResult(NamedTuple):
    left_because: str | None = None
    """Why the run keeps its data, if it does."""
    is_counted: bool = False


class Remover:
    """Erases during one page."""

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
        """If the round `is_last`, no other will look for what has come of the data since this round's reading."""
        self._is_last = is_last
        self._workflows = workflows
        self._store = store
        self._worklist = worklist
        self._job = worklist.job
        self._leftovers = Leftovers(store, worklist, arguments)
        self._dry_run = arguments["dry_run"]
        self._cancels = arguments["cancel"]
        self._round = round_
        self._needed_topic = topic_of_round(Topic.NEEDED, round_)
        self._counts = counts
        self.has_erased_subscribed_events = False

    # Runs

    def erase_runs(self, judgements: Sequence[Judgement]) -> bool:
        """Erase or leave these runs. Returns False, with nothing done, if a late record may yet land in one."""
        by_id = {each.id: each for each in judgements if each.subject == RunRecord.kind}
        runs = [run for run in self._store.runs.get_many(by_id) if not run.expiring]
        if not self._dry_run and any(not run.live and was_just_interrupted(run) for run in runs):
            return False
        results = in_parallel(lambda run: self._erase_or_leave(run, by_id[run.id]), runs)
        for run, result in zip(runs, results, strict=True):
            if result.left_because:
                self._counts.add_left(run.id, result.left_because)
            elif result.is_counted and not run.workflow.startswith(RESERVED):
                self._count_erased(run, by_id[run.id])
        return True

    def _count_erased(self, run: RunRecord, judgement: Judgement) -> None:
        if judgement.is_shared:
            self._counts.shared_runs += 1
            return
        self._counts.runs += 1
        if self._cancels and judgement.was_open and self._counts_as_cancelled(run):
            self._counts.cancelled += 1

    def _counts_as_cancelled(self, run: RunRecord) -> bool:
        if self._dry_run:
            return run.live or owes_undos(self._store, run)
        return run.status == "cancelled"

    def _erase_or_leave(self, run: RunRecord, judgement: Judgement) -> _RunResult:
        if run.live and run.workflow == TIMER:
            if not self._dry_run:
                erase_input(self._store, run)
            return _RunResult()
        data = RunData(self._store, run)
        why = self._why_it_is_left(run, judgement)
        if why is None:
            if run.closing and not self._dry_run:
                finish_closing(self._workflows.bus, run, self._workflows.clean_up)
            kept = _parts_kept_by(judgement)
            has_more_to_erase = run.erased_by is None or would_change(run, data.parts, kept)
            if not has_more_to_erase:
                return _RunResult(is_counted=run.erased_by == self._job)
            if judgement.is_shared and not self._dry_run:
                self._leftovers.hand_over_strings(data)
            if self._dry_run or erase_run(self._store, run, data.parts, kept, self._job):
                return _RunResult(is_counted=True)
            # The run has been retried since it was read.
            why = Left.SHARED if judgement.is_shared else Left.UNFINISHED
        self._leave(data, judgement)
        return _RunResult(left_because=why)

    def _why_it_is_left(self, run: RunRecord, judgement: Judgement) -> str | None:
        """Return why the run must keep its data for now, or None if it can be erased."""
        would_be_cancelled = self._dry_run and self._cancels and not judgement.is_shared
        if would_be_cancelled:
            return None
        may_have_unseen_consequences = self._is_last and judgement.was_open and not run.erased_by
        is_unfinished = run.live or may_have_unseen_consequences
        if judgement.is_shared:
            if is_unfinished or self._has_work_to_come(run) or self._is_needed_to_retry_a_map(run):
                return Left.SHARED
        elif is_unfinished:
            return Left.UNFINISHED
        elif owes_undos(self._store, run):  # An undo needs the data.
            return Left.UNDOS_PENDING
        return Left.AWAITED if has_waiting_parent(self._store, run) else None

    def _has_work_to_come(self, run: RunRecord) -> bool:
        return self._has_just_failed(run) or owes_undos(self._store, run)

    def _is_needed_to_retry_a_map(self, run: RunRecord) -> bool:
        """Return whether the run is a part of a map that is left for as long as the run that took the map is.

        A retry reopens the pages that haven't completed. A repair needs the root's items, or all would get new keys.
        """
        is_needed = run.workflow == MAP_ROOT or (run.map_terms and run.status != "completed")
        if not (is_needed and run.mapped_by) or run.erased_by:
            return False
        taker = self._store.runs.get(run.mapped_by)
        return taker is not None and (taker.live or self._has_work_to_come(taker))

    def _has_just_failed(self, run: RunRecord) -> bool:
        """Return whether the cancel of a child may have failed the run. Only a retry could then finish its work."""
        has_failed_since_the_start = run.status == "failed" and (run.ended or "") > self._job
        return self._cancels and has_failed_since_the_start and not run.erased_by

    def _leave(self, data: RunData, judgement: Judgement) -> None:
        """Keep the events that the run still reads, and what the next erasure must know of the run."""
        for event_id in self._worklist.judgements(data.uncopied_events):
            self._worklist.add_note(self._needed_topic, event_id)
        if judgement.is_shared and not self._dry_run:
            self._leftovers.point_into(data, judgement)

    # Events

    def erase_events(self, judgements: Sequence[Judgement], follower: Follower) -> None:
        ids = [each.id for each in judgements if each.subject == EventRecord.kind and not each.is_unreadable]
        needed = self._needed_by_left_runs(ids)
        if not self._dry_run:
            for event_id in ids:
                if queues := follower.queues_of(event_id):
                    self._take_out_of_queues(event_id, queues)
                    needed.add(event_id)
        events = [event for event in self._store.events.get_all(ids) if not event.expiring]
        if follower.has_edges and not self._dry_run:
            needed |= self._put_off_bundled(events, needed)
        to_erase = [event for event in events if event.is_erased or event.id not in needed]
        self._counts.events += sum(event.erased_by in (None, self._job) for event in to_erase)
        self._counts.events_left += len(events) - len(to_erase)
        if not self._dry_run:
            self._erase_payloads(to_erase)

    def _needed_by_left_runs(self, event_ids: Sequence[str]) -> set[str]:
        """Return the ids of the events that must stay, because runs that keep their data may still read them."""
        if not self._counts.live:
            return set()
        needed = self._worklist.noted(self._needed_topic, event_ids)
        return set(event_ids) if self._is_last else needed

    def _take_out_of_queues(self, event_id: str, queues: Sequence[WaitQueue]) -> None:
        """Keep the event from the bundles that it waits for.

        A run may have collected the event since the reading, and need it. So only the next round erases it.
        """
        for queue in queues:
            self._store.wait_queues.remove_entries(queue, [event_id])
            header = self._store.wait_queues.read(queue, 1).header
            if header and header.run:  # The bundle's run ends if no event is left.
                self._store.commit_if(self._store.runs.wake(header.run, [""]))
                self._note_if_collecting(header.run)
            self._worklist.add_note(Topic.FOUND_NEW, str(self._round + 1))

    def _note_if_collecting(self, run_id: str) -> None:
        """Have the next round wait for the run's worker, which may have read an entry before it was removed."""
        run = self._store.runs.get(run_id)
        if run and Writers.of(run):
            self._worklist.note_writers(self._round + 1, run)
            self._worklist.add_note(Topic.WORKERS_MAY_HAVE_READ)

    def _put_off_bundled(self, events: Sequence[EventRecord], needed: set[str]) -> set[str]:
        """Return the ids of the bundled events that must stay until the table has been read once more.

        A reading can pass a run before it has collected the event, and the wait queue after the entry has gone. It
        then has no edge to either, but the next reading finds the run's input.
        """
        bundled = {f"{event.id} {len(event.bundled)}": event.id for event in events if event.bundled and not event.gone}
        known_before = self._worklist.noted(topic_of_round(Topic.BUNDLED_BEFORE, self._round), bundled)
        for key in bundled:
            self._worklist.add_note(topic_of_round(Topic.BUNDLED_BEFORE, self._round + 1), key)
        put_off = {event_id for key, event_id in bundled.items() if key not in known_before} - needed
        if put_off:
            self._worklist.add_note(Topic.FOUND_NEW, str(self._round + 1))
        return put_off

    def _erase_payloads(self, events: Sequence[EventRecord]) -> None:
        store = self._store
        shapes = cache(store.channels.shapes)
        if any(shapes(event.name).revision for event in events):
            self._worklist.add_note(Topic.WORKERS_MAY_HAVE_READ)
        subscribers = self._workflows.bus.consumers.subscribers.values()
        if any(each.listens_to(name) for name in {event.name for event in events} for each in subscribers):
            self.has_erased_subscribed_events = True
        unfinished = [event for event in events if not (event.is_erased and event.payload == "null")]
        has_large = any(store.values.in_s3(event.payload) for event in unfinished)
        at_once = 2 if has_large else 16
        in_parallel(lambda event: erase_event(store, shapes(event.name), event, self._job), unfinished, at_once)
        # The events are read anew, since a subscriber could note its failure until its event was marked as erased.
        store.failures.remove(store.events.get_all(event.id for event in events))

    # Instances

    def erase_data_of_instances(self, judgements: Sequence[Judgement]) -> None:
        for judgement in judgements:
            if judgement.subject != MachineRecord.kind:
                continue
            self._counts.instances += 1
            machine, _, id_ = judgement.id.partition("/")
            if not self._dry_run:
                self._store.commit_if(self._store.machines.erase_data(machine, id_, judgement.data_from))

    def remove_whole_instance(self, machine: str, id_: str) -> None:
        is_counted_already = self._worklist.judgement(f"{machine}/{id_}") is not None
        if not is_counted_already:
            self._counts.instances += 1
        if not self._dry_run:
            remove_instance(self._store, machine, id_)

    # What stays

    def count_outside_pattern(self, notes: Sequence[Note]) -> None:
        """Count the runs that keep an input which matches, since the erasure's pattern doesn't cover inputs."""
        judged = self._worklist.judgements(note.id for note in notes)
        for note in notes:
            keeps_its_input = note.id not in judged or judged[note.id].since
            if keeps_its_input:
                self._counts.add_left(note.id, Left.OUTSIDE_PATTERN)


def _parts_kept_by(judgement: Judgement) -> Kept:
    """Return a test for the parts that a run recorded before the erased data reached it, or None if nothing stays."""
    if not judgement.since:
        return None
    comes_before = certainly_before(judgement.received) if judgement.received else lambda _position: True
    long_before = time_of(judgement.since) - _CLOCK_SKEW

    def is_kept(part: Part) -> bool:
        if isinstance(part, InputRecord):
            return True
        if isinstance(part, QuestionRecord):
            return (part.answered or "") < judgement.since
        if part.position in judgement.received:
            return False
        has_ended_long_before = part.finished_at is not None and part.finished_at < long_before
        return comes_before(part.position) or has_ended_long_before

    return is_kept

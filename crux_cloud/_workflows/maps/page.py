"""A page: it starts its items' children in order, as many as it has room for, and records their outcomes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

from crux_cloud._codec import MAX_BYTES, ItemError, encode_input, write_outcomes
from crux_cloud._errors import RunError
from crux_cloud._events import Bus
from crux_cloud._store import MapTally, MapTerms, RunRecord, StepRecord, Write, copy_with
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import MAIN, error_for, failed_by_a_bug, input_reader, read_failure, refused
from crux_cloud._workflows.lease import store_together
from crux_cloud._workflows.lifecycle import check_may_be_repeated, retry_awaited_child
from crux_cloud._workflows.replay import Begin, Branch, Pause, Plan, Save, StoreWork
from crux_cloud._workflows.steps import start_child, with_outcome
from crux_cloud._workflows.unwinding import Suspend

from .layout import item_position, new_record
from .repeats import earlier_child
from .rounds import is_due_again, mark_for_retry, read_in_this_round, wait_again

HALTED = "map_halted"
ITEMS_FAILED = "items_failed"
_STARTS_AT_ONCE = 25
_SHORTEST_MESSAGE = 120


def plan_page(branch: Branch, bus: Bus, definitions: Mapping[str, Definition]) -> Plan[str]:
    yield Begin()
    branch.unreached = None  # It finds its records by their positions.
    return (yield from _Page(branch, bus, definitions).go_on())


class _Page:
    def __init__(self, branch: Branch, bus: Bus, definitions: Mapping[str, Definition]) -> None:
        self._branch = branch
        self._bus = bus
        self._definitions = definitions
        self._store = branch.store
        self._lease = branch.lease
        self._journal = branch.lease.journal
        self._terms = MapTerms.read(branch.lease.run.map_terms)
        self._indexes = range(self._terms.first, self._terms.first + self._terms.size)

    def go_on(self) -> Plan[str]:
        branch, terms = self._branch, self._terms
        while True:
            yield from self._look_at_children()
            tally = self._tally()
            room = 0 if self._must_stop(tally) else min(terms.room - tally.running, tally.waiting, _STARTS_AT_ONCE)
            if room <= 0:
                break
            yield from self._set_going(list(islice(self._waiting(), room)))
        yield from self._note(tally)
        if terms.is_halted:
            branch.abort(HALTED, "The map has failed, so this page starts no more children.")
        if not tally.unfinished and not self._is_too_large(tally):
            if tally.failed and not terms.return_exceptions:
                branch.abort(ITEMS_FAILED, f"{tally.failed} of this page's items failed.", is_bug=tally.has_bug)
            return str((yield StoreWork(self._outcomes)))
        yield from self._wake_root_if_needed(tally)
        if self._journal.open:
            yield Pause(self._journal.records[min(self._journal.open)], until_woken=True)
        raise Suspend  # New terms will wake it.

    # How far it has got

    def _tally(self) -> MapTally:
        records = self._journal.under(MAIN)
        done = [record for record in records if record.status == "completed"]
        failed = [record for record in records if record.status == "failed" and not is_due_again(self._branch, record)]
        running = len(self._journal.open)
        if self._terms.fail_fast:
            failed.sort(key=lambda record: record.after)
        return MapTally(
            done=len(done),
            failed=len(failed),
            running=running,
            waiting=self._terms.size - len(done) - len(failed) - running,
            output_bytes=sum(record.output_bytes for record in done),
            culprit=failed[0].position if failed else "",
            has_bug=any(map(failed_by_a_bug, failed)),
        )

    def _is_too_large(self, tally: MapTally) -> bool:
        return self._terms.keep_outputs and tally.output_bytes + self._terms.bytes_elsewhere > MAX_BYTES

    def _must_stop(self, tally: MapTally) -> bool:
        return self._terms.is_halted or (self._terms.fail_fast and tally.failed > 0) or self._is_too_large(tally)

    def _note(self, tally: MapTally) -> Plan[None]:
        run = self._lease.run
        if tally.write() != run.progress:
            yield StoreWork(partial(self._store.commit_if, self._store.runs.note_progress(run, tally.write())))

    def _wake_root_if_needed(self, tally: MapTally) -> Plan[None]:
        """The root must decide on a failure, and pass on the room that this page has no more items for."""
        run = self._lease.run
        has_room_to_pass_on = not tally.waiting and self._indexes.stop < self._terms.total
        may_hold_up_an_earlier_page = run.retries > 0 and self._terms.first > 0
        if has_room_to_pass_on or may_hold_up_an_earlier_page or self._must_stop(tally):
            wake = self._store.runs.wake(run.parent or "", [run.parent_position])
            yield StoreWork(partial(self._store.commit_if, wake))

    # Children that may have ended

    def _look_at_children(self) -> Plan[None]:
        for position in sorted(self._journal.open):
            record = self._journal.records[position]
            if record.status == "retrying":
                record = yield from self._retry_child(record)
            if position in self._lease.wakeups and not record.finished:
                record, child = yield from read_in_this_round(self._branch, record)
                if not (child.live or record.finished):
                    yield from self._record_outcome(record, child)

    def _record_outcome(self, record: StepRecord, child: RunRecord, error: RunError | None = None) -> Plan[StepRecord]:
        ended = yield from with_outcome(self._branch, self._bus, record, child, error)
        if ended.status == "completed":
            output = yield StoreWork(partial(self._store.values.read, child.output or "null"))
            ended = copy_with(ended, output_bytes=len(output.encode()) + 1)
        elif child.left_by_bug and self._terms.return_exceptions:  # The map will complete, and no cancel reach it.
            ended = copy_with(ended, child_had_undos=True)
        saved: StepRecord = yield Save(ended)
        return saved

    def _retry_child(self, record: StepRecord) -> Plan[StepRecord]:
        yield Begin(has_effects=True)
        child: RunRecord = yield StoreWork(partial(self._store.runs.require, record.child or ""))
        if child.ended == record.after:
            try:
                yield StoreWork(partial(retry_awaited_child, self._store, child))
            except RunError as refusal:
                error = RunError(f"{error_for(child)} ({refusal})", code="run_failed", run_id=child.id)
                child = yield StoreWork(partial(self._store.runs.require, child.id))
                if child.ended == record.after:  # Or else someone else has retried it.
                    return (yield from self._record_outcome(record, child, error))
        return (yield from wait_again(self._branch, record))

    # Items that wait

    def _waiting(self) -> Iterator[int]:
        for index in self._indexes:
            record = self._journal.records.get(item_position(index))
            if record is None or is_due_again(self._branch, record):
                yield index

    def _set_going(self, indexes: Sequence[int]) -> Plan[None]:
        """Start these items' children, or mark those that have failed for a retry."""
        store, run = self._store, self._lease.run
        yield Begin(has_effects=True)
        starts: list[tuple[StepRecord, Sequence[Write]]] = []
        for index in indexes:
            position = item_position(index)
            record = self._journal.records.get(position) or new_record(run, position, f"item {index}", "invoke")
            last: RunRecord | None = (yield StoreWork(partial(store.runs.get, record.child))) if record.child else None
            if last:
                last = yield StoreWork(partial(store.runs.latest, last))
            if last and last.status not in ("cancelled", "skipped"):
                yield from mark_for_retry(self._branch, copy_with(record, child=last.id), last)
            elif not (last and (yield from self._has_failed_to_repeat(record, last))):
                starts.append((yield from self._new_child(index, record, last)))
        yield StoreWork(partial(store_together, self._lease, starts))

    def _has_failed_to_repeat(self, record: StepRecord, last: RunRecord) -> Plan[bool]:
        """Fail an item whose cancelled child can't be repeated yet. It is a bug, so that it undoes nothing."""
        try:
            yield StoreWork(partial(check_may_be_repeated, self._store, last))
        except RunError as refusal:
            yield Save(refused(copy_with(record, round=self._lease.run.retries), refusal, is_bug=True))
            return True
        return False

    def _new_child(
        self, index: int, record: StepRecord, last: RunRecord | None
    ) -> Plan[tuple[StepRecord, Sequence[Write]]]:
        share = self._share
        definition = self._definitions.get(share["workflow"])
        if definition is None:
            self._branch.code_changed(record.name, f"it has no workflow named {share['workflow']!r}")
        if last:  # What it did before it was cancelled must not take effect twice.
            repeats = last.first or last.id
        else:
            repeats = yield StoreWork(partial(earlier_child, self._store, share["earlier"].get(str(index))))
        text = encode_input(share["items"][index - self._terms.first], "An item")
        anew = copy_with(record, round=self._lease.run.retries, error=None, finished_at=None, after="")
        started, child = yield from start_child(self._branch, self._bus, anew, definition, text, repeats=repeats)
        return started, child.writes

    @cached_property
    def _share(self) -> dict[str, Any]:
        share: dict[str, Any] = input_reader(self._store, self._lease.run)()
        return share

    # Its output

    def _outcomes(self) -> str:
        terms = self._terms
        records = self._journal.under(MAIN)
        failed = {index: each for index, each in zip(self._indexes, records, strict=True) if each.status == "failed"}
        # However many items fail, the map's result stays of a size that a worker can read.
        longest = max(MAX_BYTES * terms.size // terms.total // max(len(failed), 1), _SHORTEST_MESSAGE)
        errors = [_item_error(index, record, longest) for index, record in failed.items()]
        if not terms.keep_outputs:
            return write_outcomes(terms.first, None, errors)
        results = [record.result if record.status == "completed" else None for record in records]
        return write_outcomes(terms.first, [self._store.values.read(each or "null") for each in results], errors)


def _item_error(index: int, record: StepRecord, longest: int) -> ItemError:
    failure = read_failure(record.error or "{}")
    message = failure.cause_message or ""
    shortened = message if len(message) <= longest else f"{message[:longest]}…"
    return ItemError(index, record.child or "", failure.code, failure.is_bug, shortened)

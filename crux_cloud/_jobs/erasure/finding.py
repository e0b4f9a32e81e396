"""Deciding whether an event, a run or an instance's data came of something that is to be erased.

Items name only their causes, and a wait leaves no mark on the event that it takes. So each item is asked in turn.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

from crux_cloud._codec import Match, compact_json, decode_input, is_exact
from crux_cloud._store import ERASED_JSON, EventRecord, MachineRecord, RunRecord, StepRecord, Store
from crux_cloud._types import Event
from crux_cloud._util import Pattern, time_of
from crux_cloud._workflows import Workflows, line_of_bundle

from .words import Words, joined, quotes, without_those_of, words_in_code, words_of
from .worklist import Topic, Worklist

Texts = Callable[[], Iterable[str | None]]


def bundled_events(store: Store, run: RunRecord) -> list[str] | None:
    """The ids of those that it has or is collecting. None if it is no bundle's run."""
    collecting = [entry.event for entry in store.lines.look(line_of_bundle(run), 500).entries()] if run.bundle else []
    record = next(iter(store.runs.input_records(run, must_exist=False)), None) if run.cause else None
    return (record.event_ids() or collecting) if record and record.names_events else None


def is_collecting(run: RunRecord) -> bool:
    return run.live and run.bundle is not None and not run.collected


class Finder:
    """For one page. Nothing from before `earliest` can have come of what is to be erased."""

    def __init__(self, workflows: Workflows, store: Store, worklist: Worklist, earliest: int) -> None:
        self._definitions = workflows.definitions
        self._store = store
        self._worklist = worklist
        self._earliest = earliest
        self._causes: dict[str, list[str]] = {}
        self._expired: set[str] = set()

    def add_event(self, event: EventRecord, *, is_root: bool = False) -> None:
        """With the runs in its receipt, which the index may not show yet."""
        if not self._worklist.get(Topic.EVENT, event.id):
            self._worklist.add(Topic.EVENT, event.id, is_root=is_root, words=words_of(self._payloads([event])))
        for run_id in self._store.events.read_receipt(event.receipt).run_ids:
            self._add_run(run_id)

    def add_data_shown_by(self, event: EventRecord) -> None:
        """A transition's event repeats its instance's data, which the next transition would emit again."""
        payload = self._store.events.payload(event)
        if isinstance(payload, dict) and event.name == f"{payload.get('machine')}.{payload.get('to')}":
            record = self._store.machines.get(payload["machine"], str(payload.get("id")))
            if record and record.data and json.loads(record.data) == payload.get("data"):
                self._add_data(record)

    def add_events_copied_by(self, pattern: Pattern, match: Match, run: RunRecord) -> list[str]:
        """Returns the ids of those that match."""
        read, steps = self._store.values.read, self._store.steps.read(run.id)
        copies = [(it.event, it.event_name or "", read(it.result)) for it in steps if it.event and it.result]
        for given in map(decode_input, filter(is_exact, self._inputs(run))) if run.cause else ():
            copies += [(given.id, given.name, compact_json(given.payload))] if isinstance(given, Event) else []
        found = {
            id_: text
            for id_, name, text in copies
            if text != ERASED_JSON and pattern.matches(name) and match.accepts(json.loads(text))
        }
        for id_, text in found.items():
            self._worklist.add(Topic.EVENT, id_, words=words_of([text]))
        return [*found]

    def examine_event(self, event: EventRecord) -> None:
        causes = list(filter(None, [event.cause, event.carries]))
        if not causes or self._worklist.get(Topic.EVENT, event.id):
            return
        if self._descends(causes):
            self.add_event(event)
        elif self._quotes_a_shared_run(causes, lambda: self._payloads([event])):
            self.add_event(event, is_root=True)

    def examine_instance(self, record: MachineRecord) -> None:
        causes = [record.data_from] if record.data_from else []
        if self._descends(causes) or self._quotes_a_shared_run(causes, lambda: [record.data]):
            self._add_data(record)

    def _add_data(self, record: MachineRecord) -> None:
        self._worklist.add(Topic.DATA, f"{record.machine}/{record.id}", source=record.data_from)

    def examine_run(self, run: RunRecord) -> None:
        worklist, bundled = self._worklist, bundled_events(self._store, run)
        steps = list(self._store.steps.read(run.id))
        worklist.read_ahead(Topic.EVENT, [*(bundled or ()), *(step.event for step in steps)])
        worklist.read_ahead(Topic.RUN, (step.child for step in steps))
        if not self._is_whole(run.id):
            self._judge(run, bundled, steps)
        if (found := worklist.get(Topic.RUN, run.id)) is None:
            return
        if not found.is_shared:
            for later in filter(None, [run.continued_as, *(step.child for step in steps)]):
                self._add_run(later, is_root=found.is_root)
        elif run.continued_as and not self._is_whole(run.continued_as):
            successor = self._store.runs.get(run.continued_as)
            if successor and (successor.erased_by or quotes(found.words, self._inputs(successor))):
                self._share(successor.id, found.words)

    def _judge(self, run: RunRecord, bundled: list[str] | None, steps: Sequence[StepRecord]) -> None:
        causes = [run.cause] if run.cause and bundled is None else []
        if self._descends(causes):
            self._add_run(run.id)
        elif self._has_only_erased_events(run, bundled) or (
            not run.first and self._quotes_a_shared_run(causes, partial(self._inputs, run))
        ):
            self._add_run(run.id, is_root=True)
        elif (words := self._words_received(run, bundled or [], steps)) is not None:
            self._share(run.id, words)

    def _has_only_erased_events(self, run: RunRecord, bundled: list[str] | None) -> bool:
        has_them_all = bool(bundled) and not is_collecting(run)
        return has_them_all and all(self._worklist.get(Topic.EVENT, id_) for id_ in bundled or ())

    def _words_received(self, run: RunRecord, bundled: list[str], steps: Sequence[StepRecord]) -> Words | None:
        """Those that only erased events and children have brought into the run. None if none has reached it."""
        worklist, read = self._worklist, self._store.values.read
        received = dict.fromkeys([*filter(None, [run.event]), *bundled, *(step.event for step in steps if step.event)])
        events = {id_: found for id_ in received if (found := worklist.get(Topic.EVENT, id_))}
        copies = [step for step in steps if step.event in events or (step.child and self._is_whole(step.child))]
        passed_up = [
            child.words
            for step in steps
            if (child := worklist.get(Topic.RUN, step.child)) and child.is_shared
            if quotes(child.words, [step.result and read(step.result), step.error])
        ]
        if not (events or copies or passed_up):
            return None
        copied = words_of(text for step in copies for text in (step.result and read(step.result), step.error))
        words = joined(copied, *passed_up, *(found.words for found in events.values()))
        others = self._store.events.get_many(id_ for id_ in received if id_ not in events)
        their_copies = (read(step.result) for step in steps if step.result and step.event and step.event not in events)
        words = without_those_of(words, chain(self._payloads(others), their_copies))
        if definition := self._definitions.get(run.workflow):
            words -= words_in_code(definition.body)
        return words if run.first else without_those_of(words, self._inputs(run))

    def _add_run(self, run_id: str, *, is_root: bool = False) -> None:
        if not self._is_whole(run_id):
            self._worklist.add(Topic.RUN, run_id, is_shared=False, is_root=is_root, words=frozenset())

    def _share(self, run_id: str, words: Words) -> None:
        known = self._worklist.get(Topic.RUN, run_id)
        self._worklist.add(
            Topic.RUN, run_id, is_shared=True, is_root=True, words=joined(words, known.words) if known else words
        )

    def _is_whole(self, run_id: str) -> bool:
        found = self._worklist.get(Topic.RUN, run_id)
        return found is not None and not found.is_shared

    def _descends(self, causes: Sequence[str]) -> bool:
        """Whether any of them, or of their causes in turn, is to be erased whole."""
        pending, asked = list(causes), set(causes)
        while pending:
            cause = pending.pop()
            if self._worklist.get(Topic.EVENT, cause) or self._is_whole(cause):
                return True
            pending += (further := [each for each in self._causes_of(cause) if each not in asked])
            asked.update(further)
        return False

    def read_causes(self, causes: Iterable[str | None]) -> None:
        """An id doesn't say whether it is that of a run or of an event."""
        ids = list(dict.fromkeys(filter(None, causes)))
        self._worklist.read_ahead(Topic.EVENT, ids)
        self._worklist.read_ahead(Topic.RUN, ids)
        unlisted = [id_ for id_ in ids if not (self._worklist.get(Topic.EVENT, id_) or self._is_whole(id_))]
        wanted = [id_ for id_ in unlisted if id_ not in self._causes and time_of(id_) >= self._earliest]
        found: dict[str, list[str]] = {id_: [] for id_ in wanted}
        runs = self._store.runs.get_readable(wanted)[0]
        for run in runs:  # A bundle's run names its first event, but comes of all of them.
            may_be_a_bundle = run.has_input_apart and not (run.event or run.parent)
            found[run.id] = [run.cause] if run.cause and not may_be_a_bundle else []
        for event in self._store.events.get_all(sorted(set(wanted) - {run.id for run in runs})):
            found[event.id] = list(filter(None, [event.cause, event.carries]))
            self._expired |= {event.id} if event.has_expired else set()
        self._causes |= found

    def _causes_of(self, id_: str) -> list[str]:
        self.read_causes([id_])
        return self._causes.get(id_, [])

    def _quotes_a_shared_run(self, causes: Sequence[str], texts: Texts) -> bool:
        """What has been erased before can't be told by its words, and may lead to something that was left."""
        behind_the_expired = [each for cause in causes if cause in self._expired for each in self._causes_of(cause)]
        shared = filter(None, (self._worklist.get(Topic.RUN, cause) for cause in [*causes, *behind_the_expired]))
        return any(ERASED_JSON in texts() or quotes(run.words, texts()) for run in shared)

    def _payloads(self, events: Iterable[EventRecord]) -> Iterator[str]:
        readable = (event for event in events if event.is_erased or not event.gone)
        return (ERASED_JSON if event.is_erased else self._store.values.read(event.payload) for event in readable)

    def _inputs(self, run: RunRecord) -> Iterator[str]:
        records = self._store.runs.input_records(run, must_exist=False)
        stored = [record.input for record in records if not record.names_events] if run.has_input_apart else [run.input]
        return map(self._store.values.read, filter(None, stored))

"""Judging whose a run is: first by how it started, and then by what its steps have received."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from crux_cloud._builtins.erasure.data import Person, RunData, Strings, Verdict
from crux_cloud._builtins.erasure.worklist import Reason, Topic, Worklist
from crux_cloud._store import Judgement, Lead, RunRecord, Store, copy_with
from crux_cloud._util import RESERVED
from crux_cloud._workflows import Workflows

from .judgements import Judged, has_reason, is_any_owned, is_owned
from .received import FROM_THE_START, Exposure, Received


class _Start(NamedTuple):
    """What a run's cause, input and tags say of it."""

    verdict: Verdict | None
    strings: Strings = Strings()
    """The person's strings in the run's input."""
    leads: Sequence[Lead] = ()


class RunJudge:
    def __init__(self, workflows: Workflows, store: Store, person: Person, worklist: Worklist) -> None:
        self._definitions = workflows.definitions
        self._store = store
        self._person = person
        self._worklist = worklist
        self._job = worklist.job

    def judge(self, data: RunData, leads: Sequence[Lead]) -> Judged:
        run = data.run
        owned = Judgement(self._job, run.id, RunRecord.kind)
        old = self._worklist.judgement(run.id)
        if is_owned(old) or has_reason(leads, Reason.ROOT):
            return Judged(owned)

        received = Received(self._store, self._person, self._worklist, data)
        start = self._by_its_start(data, leads)
        input_strings = start.strings
        if start.verdict is Verdict.OWNED:
            if not self._works_for_others(run, received):
                return Judged(owned, start.leads)
            input_strings = input_strings.plus(Strings.of(data.input))

        exposures = received.exposures()
        if start.verdict:
            exposures.append(FROM_THE_START)
        if old:  # What the old judgement rested on may have been erased since.
            exposures.append(Exposure(old.since))
        if not exposures:
            return Judged(None)
        shared = copy_with(
            owned,
            is_shared=True,
            since=min(exposure.since for exposure in exposures),
            received=frozenset(position for exposure in exposures for position in exposure.positions),
            strings=received.strings(input_strings).write(),
        )
        return Judged(shared, start.leads)

    def _by_its_start(self, data: RunData, leads: Sequence[Lead]) -> _Start:
        """Judge a run by its cause, its input and its tags."""
        judged_events = self._worklist.judgements(data.input_events)
        sources = self._sources_of(data, leads)
        has_only_owned_events = bool(judged_events) and all(
            is_owned(judged_events.get(id_)) for id_ in data.input_events
        )
        if has_only_owned_events or is_any_owned(sources):
            return _Start(Verdict.OWNED)

        passed_on = Strings.read_all(sources)
        verdict = self._by_its_input(data, passed_on) if sources else None
        if verdict is not Verdict.OWNED:
            verdict = self._by_whom_it_names(data, has_judged_sources=bool(sources)) or verdict
        if verdict is Verdict.OWNED:
            source = data.run.id if len(data.input_events) == 1 else None
            return _Start(verdict, leads=[Lead(id_, Reason.INPUT, source) for id_ in data.input_events])
        if verdict is Verdict.SHARED:
            return _Start(verdict, passed_on.plus(self._person.named_in(data.input).strings()))
        return _Start(Verdict.SHARED if judged_events else None)

    def _works_for_others(self, run: RunRecord, received: Received) -> bool:
        """Return whether a run that began as the person's is someone else's too."""
        is_tagged_as_anothers = self._person.named_in_tags(run.tags_not_inherited).has_only_others
        if is_tagged_as_anothers and not run.parent:  # A child goes the way of its parent, whatever its tags.
            return True
        return received.has_events_of_others()

    def _sources_of(self, data: RunData, leads: Sequence[Lead]) -> list[Judgement]:
        """Return the judgements of what gave the run its input, other than the events that are that input."""
        run = data.run
        if data.input_events or data.bundled is not None:
            return []
        cause = self._worklist.source_of(run.cause, run.id)
        sources = [cause] if cause else []
        is_a_successor = bool(run.first)
        if not is_a_successor:
            return sources
        definition = self._definitions.get(run.workflow)
        may_be_of_a_bundle = definition is None or definition.bundling is not None
        if cause and may_be_of_a_bundle:
            sources = [copy_with(cause, is_shared=True)]  # The cause may be only the first of the bundle's events.
        predecessors = self._worklist.judgements(lead.source for lead in leads)
        return [*sources, *predecessors.values()]

    def _by_its_input(self, data: RunData, passed_on: Strings) -> Verdict | None:
        """Judge a run that came of something shared, which may have passed on these strings."""
        run = data.run
        if run.first:  # A successor goes on with its predecessor's work, so it is neither owned nor someone else's.
            if self._person.judge(data.input, passed_on) or passed_on.occur_in([data.input, data.inherited_values]):
                return Verdict.SHARED
            return None
        if run.map_terms:  # Even if its items are one person's alone, it works for the run that took the map.
            return Verdict.SHARED if passed_on.occur_in(data.input) or self._names_the_person(data) else None
        if run.workflow.startswith(RESERVED):  # The run has an event's id, and may have a subscriber's error about it.
            return Verdict.SHARED
        # A tag that the run has only inherited says nothing of what its parent gave it.
        return self._person.judge(data.input, passed_on, run.tags_not_inherited)

    def _names_the_person(self, data: RunData) -> bool:
        return bool(self._person.named_in(data.input).own)

    def _by_whom_it_names(self, data: RunData, *, has_judged_sources: bool) -> Verdict | None:
        """Judge a run by whom its input or tags name, whatever it came of."""
        run = data.run
        person = self._person
        is_newer_than_the_erasure = (run.schedule_put_at or run.id) >= self._job
        if is_newer_than_the_erasure or not person.may_be_named:
            return None
        if run.workflow.startswith(RESERVED):
            has_such_an_item = run.map_terms and person.is_named_everywhere and self._names_the_person(data)
            return Verdict.SHARED if has_such_an_item else None
        is_tagged = bool(person.named_in_tags(run.tags).own)
        if data.input_events and not is_tagged:  # Whether an event matches is judged with the event.
            return None
        verdict = person.named_in(data.input, run.tags).verdict
        if verdict is None:
            return None
        if not person.is_named_everywhere:
            if not has_judged_sources:
                self._worklist.add_note(Topic.OUTSIDE_PATTERN, run.id)
            return None
        may_go_on_for_others = run.first and not is_tagged  # The successor's predecessor may yet make it owned.
        return Verdict.SHARED if may_go_on_for_others else verdict

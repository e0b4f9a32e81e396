"""Finding what may have come of a run, an event or an instance.

Once the table has been read, its edges tell. An erasure by tag goes by links, journals and derived ids instead, and has
the table read after all if it meets something of which those don't tell enough.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from crux_cloud._builtins.erasure.data import RunData, Subject, instance_in
from crux_cloud._builtins.erasure.worklist import Reason, Topic, Worklist
from crux_cloud._builtins.event_replay import id_of_replayed_run
from crux_cloud._builtins.names import REPLAY
from crux_cloud._codec import compact_json, digest
from crux_cloud._schedules import LINK_TO_A_SCHEDULE
from crux_cloud._store import EventRecord, Lead, MachineRecord, RunRecord, Store, WaitQueue
from crux_cloud._util import RESERVED
from crux_cloud._workflows import Workflows, read_transition

_MOST_FOLLOWED = 200  # Of an instance's transitions, or of the replays that may have given an event again.
_QUEUE_PREFIX = " "  # No id or machine's name begins with this.
_SCHEDULE_PREFIX = "/"  # Nor with this.


def schedule_as_target(id_: str) -> str:
    """Return the target for an edge from a run or an event to a schedule that it has put."""
    return _SCHEDULE_PREFIX + id_


def queue_as_target(queue: WaitQueue) -> str:
    """Return the target for an edge from an event to the wait queue in which the event waits for its bundle."""
    return _QUEUE_PREFIX + compact_json(queue)


def _is_a_queue(target: str) -> bool:
    return target.startswith(_QUEUE_PREFIX)


def _queue_in(target: str) -> WaitQueue:
    return WaitQueue(*json.loads(target)[: len(WaitQueue._fields)])


class Follower:
    """Finds consequences during one page. `round_read` is the round in which the table was last read, or 0."""

    def __init__(self, workflows: Workflows, store: Store, worklist: Worklist, round_read: int) -> None:
        self._workflows = workflows
        self._store = store
        self._worklist = worklist
        self._round_read = round_read

    @property
    def has_edges(self) -> bool:
        return bool(self._round_read)

    def edges_of(self, id_: str) -> list[str]:
        """Return the targets of the subject's edges. There are none unless the table has been read."""
        if not self._round_read:
            return []
        worklists = self._workflows.bus.store.worklists  # Unlike the page's store, this keeps edges for the next page.
        return worklists.targets(self._worklist.job, self._round_read, id_)

    def queues_of(self, event_id: str) -> list[WaitQueue]:
        """Return the wait queues in which the reading saw the event wait for its bundle."""
        return [_queue_in(target) for target in self.edges_of(event_id) if _is_a_queue(target)]

    def digest_of_edges(self, id_: str) -> str:
        return digest(self.edges_of(id_))[:16]

    def leads_from(self, id_: str, subject: Subject) -> list[Lead]:
        """Return a lead to all that may have come of the subject, or have received its data."""
        targets = self.edges_of(id_) if self._round_read else self._linked_from(subject)
        self._note_schedules_among(targets)
        subjects = (each for each in targets if each and not each.startswith((_QUEUE_PREFIX, _SCHEDULE_PREFIX)))
        leads = {target: Lead(target) for target in subjects}
        if isinstance(subject, RunData) and subject.run.parent:
            leads[subject.run.parent] = Lead(subject.run.parent)
        for descendant in self._descendants_of(subject):
            leads[descendant] = Lead(descendant, Reason.DESCENDS, id_)
        return list(leads.values())

    def _note_schedules_among(self, targets: list[str]) -> None:
        worklist = self._worklist
        if LINK_TO_A_SCHEDULE in targets:  # No link names the schedule, or leads to its runs.
            worklist.add_note(Topic.UNLINKED)
            return
        ids = {target.removeprefix(_SCHEDULE_PREFIX) for target in targets if target.startswith(_SCHEDULE_PREFIX)}
        new = sorted(ids - worklist.noted(Topic.SCHEDULE, sorted(ids)))
        for id_ in new:
            worklist.add_note(Topic.SCHEDULE, id_)
        if new:
            worklist.add_note(Topic.FOUND_NEW, str(self._round_read))

    def _descendants_of(self, subject: Subject) -> list[str]:
        """Return the ids of an event's triggered runs, or of a run's successor and children."""
        ids: Iterable[str | None] = ()
        if isinstance(subject, EventRecord):
            ids = self._store.events.read_receipt(subject.receipt).run_ids
        elif isinstance(subject, RunData):
            ids = [subject.run.continued_as, *(step.child for step in subject.steps)]
        return [id_ for id_ in ids if id_]

    def _linked_from(self, subject: Subject) -> list[str]:
        """Return the ids of the consequences that can be found without reading the table."""
        if isinstance(subject, EventRecord):
            return self._linked_from_event(subject)
        if isinstance(subject, RunData):
            return self._linked_from_run(subject)
        if isinstance(subject, MachineRecord):  # Later transitions have repeated the instance's data.
            history = self._store.machines.history(subject.machine, subject.id, _MOST_FOLLOWED + 1)
            return self._limited(transition.event for transition in history)
        return []

    def _linked_from_event(self, event: EventRecord) -> list[str]:
        store = self._store
        links = list(store.links.read(event.id)) if event.is_linked else []
        may_have_unlinked_waits = not event.is_linked and store.channels.shapes(event.name).revision > 0
        has_unlinked_bundles = len(event.bundled) > sum(link.is_to_a_bundle for link in links)
        if may_have_unlinked_waits or has_unlinked_bundles:
            self._worklist.add_note(Topic.UNLINKED)

        possible_runs = [RunRecord.derive_id(event.id, workflow) for workflow in self._workflow_names]
        possible_runs += [id_of_replayed_run(replay, event.id) for replay in self._replays if replay > event.id]
        payload = None if event.has_expired else store.events.payload(event)
        started = [run.id for run in store.runs.get_many(possible_runs)]
        ids = [*sorted(event.woke), *(link.target for link in links), *started]
        if instance := instance_in(event, payload):
            ids.append(instance)
        return ids

    def _linked_from_run(self, data: RunData) -> list[str]:
        run = data.run
        store = self._store
        has_announced_an_end = run.status in ("failed", "cancelled") or run.retries
        if has_announced_an_end and not run.is_linked:
            self._worklist.add_note(Topic.UNLINKED)
        ids = [
            store.events.read_receipt(step.result).id for step in data.steps if step.method == "emit" and step.result
        ]
        ids += [read_transition(step.result).event_id for step in data.steps if step.method == "send" and step.result]
        if run.is_linked:
            ids += [link.target for link in store.links.read(run.id)]
        return ids

    @cached_property
    def _workflow_names(self) -> list[str]:
        names = {*self._workflows.definitions, *self._store.catalog.names("workflows")}
        return sorted(name for name in names if not name.startswith(RESERVED))

    @cached_property
    def _replays(self) -> list[str]:
        return self._limited(self._store.indexes.listed([REPLAY]))

    def _limited(self, ids: Iterable[str]) -> list[str]:
        """Return the first of the ids. If there are too many to follow, note that the table has to be read."""
        first = list(islice(ids, _MOST_FOLLOWED + 1))
        if len(first) > _MOST_FOLLOWED:
            self._worklist.add_note(Topic.UNLINKED)
        return first

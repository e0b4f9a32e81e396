"""Finding what may have come of a run, an event or an instance.

Once the table has been read, its edges tell. An erasure by tag goes by links, journals and derived ids instead, and has
the table read after all if it meets something of which those don't tell enough.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from crux_cloud._builtins.event_replay import id_of_replayed_run
from crux_cloud._builtins.names import REPLAY
from crux_cloud._codec import compact_json, digest
from crux_cloud._store import EventRecord, Lead, MachineRecord, RunRecord, Store, WaitQueue
from crux_cloud._util import RESERVED
from crux_cloud._workflows import Workflows, read_transition

from .judging import instance_in
from .run_data import RunData
from .worklist import Reason, Topic, Worklist

Thing = EventRecord | RunData | MachineRecord | None
"""With None for one that retention has removed."""

_MOST_FOLLOWED = 200  # Of an instance's transitions, or of the replays that may have given an event again.


class Follower:
    """For one page. `round_read` is the round in which the table was last read, or 0."""

    def __init__(self, workflows: Workflows, store: Store, worklist: Worklist, round_read: int) -> None:
        self._workflows = workflows
        self._store = store
        self._worklist = worklist
        self._round_read = round_read

    def edges_of(self, id_: str) -> list[str]:
        worklists = self._workflows.bus.store.worklists  # It remembers edges from one page to the next.
        return worklists.targets(self._worklist.job, self._round_read, id_) if self._round_read else []

    def queues_of(self, event_id: str) -> list[WaitQueue]:
        """Return the lines in which the reading saw the event wait for its bundle."""
        return [WaitQueue(*json.loads(target)[:4]) for target in self.edges_of(event_id) if _is_a_queue(target)]

    def digest_of_edges(self, id_: str) -> str:
        return digest(self.edges_of(id_))[:16]

    def leads_from(self, id_: str, thing: Thing) -> list[Lead]:
        descendants: list[str | None] = []
        others: list[str | None] = [*(self.edges_of(id_) if self._round_read else self._by_links(thing))]
        if isinstance(thing, EventRecord):
            descendants += self._store.events.read_receipt(thing.receipt).run_ids
        elif isinstance(thing, RunData):
            descendants += [thing.run.continued_as, *(step.child for step in thing.steps)]
            others.append(thing.run.parent)
        leads = {target: Lead(target) for target in others if target and not _is_a_queue(target)}
        return [*(leads | {target: Lead(target, Reason.DESCENDS, id_) for target in descendants if target}).values()]

    def _by_links(self, thing: Thing) -> Iterable[str]:
        if isinstance(thing, EventRecord):
            return self._from_event(thing)
        if isinstance(thing, RunData):
            return self._from_run(thing)
        if isinstance(thing, MachineRecord):  # Later transitions have repeated its data.
            history = self._store.machines.history(thing.machine, thing.id, _MOST_FOLLOWED + 1)
            return self._few(transition.event for transition in history)
        return ()

    def _from_event(self, event: EventRecord) -> list[str]:
        store = self._store
        links = list(store.links.read(event.id)) if event.is_linked else []
        may_have_been_awaited = not event.is_linked and store.channels.shapes(event.name).revision > 0
        if may_have_been_awaited or len(event.bundled) > sum(link.is_to_a_bundle for link in links):
            self._worklist.add_note(Topic.UNLINKED)
        derived = [RunRecord.derive_id(event.id, workflow) for workflow in self._workflow_names]
        derived += [id_of_replayed_run(replay, event.id) for replay in self._replays if replay > event.id]
        instance = instance_in(event, None if event.has_expired else store.events.payload(event))
        started = [run.id for run in store.runs.get_many(derived)]
        return [*sorted(event.woke), *(link.target for link in links), *started, *filter(None, [instance])]

    def _from_run(self, data: RunData) -> list[str]:
        run, store = data.run, self._store
        has_announced_an_end = run.status in ("failed", "cancelled") or run.retries
        if has_announced_an_end and not run.is_linked:
            self._worklist.add_note(Topic.UNLINKED)
        results = [(step.method, step.result) for step in data.steps if step.result]
        return [
            *(store.events.read_receipt(result).id for method, result in results if method == "emit"),
            *(read_transition(result).event_id for method, result in results if method == "send"),
            *(link.target for link in (store.links.read(run.id) if run.is_linked else ())),
        ]

    @cached_property
    def _workflow_names(self) -> list[str]:
        names = {*self._workflows.definitions, *self._store.catalog.names("workflows")}
        return sorted(name for name in names if not name.startswith(RESERVED))

    @cached_property
    def _replays(self) -> list[str]:
        return self._few(self._store.indexes.listed([REPLAY]))

    def _few(self, ids: Iterable[str]) -> list[str]:
        first = list(islice(ids, _MOST_FOLLOWED + 1))
        if len(first) > _MOST_FOLLOWED:
            self._worklist.add_note(Topic.UNLINKED)
        return first


def as_a_target(queue: WaitQueue) -> str:
    return f" {compact_json(queue)}"


def _is_a_queue(target: str) -> bool:
    return target.startswith(" ")  # No id or machine's name does.


def read_things(store: Store, ids: Iterable[str]) -> dict[str, Thing]:
    """An id doesn't say whether it is that of a run or of an event. An instance's has a slash."""
    things: dict[str, Thing] = dict.fromkeys(ids)
    things |= {id_: store.machines.get_by_full_id(id_) for id_ in things if "/" in id_}
    things |= {run.id: RunData(store, run) for run in store.runs.get_many(id_ for id_ in things if "/" not in id_)}
    unknown = [id_ for id_, thing in things.items() if thing is None and "/" not in id_]
    return things | {event.id: event for event in store.events.get_all(unknown)}

"""A wait for events that also trigger the keyed workflow of its own run, or of an ancestor.

Only one run may handle each such event. `keys/` has the protocol, and this is the wait's part in it.
"""

from __future__ import annotations

from functools import partial

from crux_cloud._events import Channel, Consumers
from crux_cloud._store import EventRecord, RefusedError, RunRecord, StepRecord, Write, copy_with
from crux_cloud._workflows.journal import Source, save_step
from crux_cloud._workflows.keys import lenders_of, newly_awaited, shared_with_trigger, was_handled_by_another
from crux_cloud._workflows.lease import commit_record
from crux_cloud._workflows.replay import Branch, Plan, StoreWork
from crux_cloud._workflows.unwinding import LeaseLost


class Sharing:
    """Which of one wait's channels are shared with a trigger. For most waits, none is."""

    def __init__(self, branch: Branch, consumers: Consumers, method: str, sources: list[Source]) -> None:
        self._branch = branch
        self._store = branch.store
        self._own: list[Channel] = []
        """The channels that are shared with the trigger of the run's own workflow."""
        self.with_ancestors: dict[str, list[Channel]] = {}
        """The channels that are shared with an ancestor's trigger, by the id of that ancestor."""
        self._live_ancestors: dict[str, RunRecord] = {}
        if method != "wait_for_event":
            return
        run = branch.lease.run
        if run.key_lock:
            self._own = shared_with_trigger(consumers, run.workflow, sources)
        for lender in lenders_of(run):
            if channels := shared_with_trigger(consumers, lender.workflow, sources):
                self.with_ancestors[lender.run] = channels

    def ancestors_sharing(self, event_name: str) -> list[str]:
        """List the ids of the ancestors whose workflows are triggered by events of this name."""
        return [run_id for run_id, channels in self.with_ancestors.items() if _has_name(channels, event_name)]

    def note_awaited(self) -> Plan[None]:
        """Note the channels on the run's item before the wait can take an event, so that its end knows that it may."""
        lease = self._branch.lease
        new = newly_awaited(lease.run, self._own) if self._own else None
        if new and self._branch.is_live:
            is_noted = yield StoreWork(partial(self._store.commit_if, self._store.runs.note_awaited(lease.run, new)))
            if not is_noted:
                raise LeaseLost
            lease.run = copy_with(lease.run, awaited=lease.run.awaited | new)

    def note_awaited_on_ancestors(self) -> None:
        """Note the channels on the ancestors' items too, and find out which of those runs are live."""
        runs = self._store.runs
        self._live_ancestors = {}
        for run_id, channels in self.with_ancestors.items():
            holder = runs.get(run_id)
            if holder is None or not holder.live:
                continue
            new = newly_awaited(holder, channels)
            if not new or self._store.commit_if(runs.note_awaited_below(holder.id, new)):
                self._live_ancestors[holder.id] = holder

    def has_lost_a_holder(self, event: EventRecord) -> bool:
        """Tell whether an ancestor that shares the event has ended, so that the event is for its key's next run."""
        return any(run_id not in self._live_ancestors for run_id in self.ancestors_sharing(event.name))

    def was_handled_by_another(self, event: EventRecord) -> bool:
        """Tell whether an earlier holder of one of the keys has had the event."""
        holders = [self._live_ancestors[run_id] for run_id in self.ancestors_sharing(event.name)]
        if _has_name(self._own, event.name):
            holders.append(self._branch.lease.run)
        return any(was_handled_by_another(self._store, event, holder) for holder in holders)

    def save_for_ancestors(self, ended: StepRecord, along: list[Write]) -> StepRecord | None:
        """Store the wait's end as `Save` would, and return the record that counts.

        It is refused, and returns None, once an ancestor's end or a cancel of this run may have read the journal.
        """
        store, branch = self._store, self._branch
        ended = branch.in_order(ended)
        save = save_step(store, ended)
        are_live = map(store.runs.still_live, self.ancestors_sharing(ended.event_name or ""))
        try:
            commit_record(branch.lease, ended, save, store.runs.not_stopping(ended.run), *are_live, *along)
        except RefusedError as refusal:
            stored = branch.adopt(ended, refusal.found(save, StepRecord)) if save in refusal.failed else None
            if stored is None or stored.result != ended.result:
                store.values.discard(ended.result)
            return stored
        return branch.adopt(ended, ended)


def _has_name(channels: list[Channel], event_name: str) -> bool:
    return any(channel.name == event_name for channel in channels)

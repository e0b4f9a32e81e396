"""A step's `limit=`: each attempt takes its slots, and gives them back as it ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from crux_cloud._events import acting_as
from crux_cloud._limits import Blocked, Deadlock, Demand, Limit, Place, QueueState, SlotAcquirer, queue_age
from crux_cloud._store import StepRecord
from crux_cloud._user_code import call_user, decisive
from crux_cloud._util import new_id
from crux_cloud._workflows.admission import places_above
from crux_cloud._workflows.journal import unbind
from crux_cloud._workflows.replay import Branch, Raised, save_now
from crux_cloud._workflows.unwinding import EngineFault

from .lost_attempts import deaths_so_far

WithArguments = Callable[[Callable[..., Any]], object]
"""Calls another function with the step's arguments."""


def arguments_of(fn: Callable[..., Any]) -> WithArguments:
    _, args, keywords = unbind(fn)
    return lambda other: other(*args, **keywords)


class StepSlots:
    """The slots of one attempt. It stores the step's record as its queue state changes, so `record` is the latest."""

    def __init__(self, branch: Branch, record: StepRecord) -> None:
        self.record = record
        self._branch = branch
        self._has_lost_an_attempt = record.begun is not None
        self._deaths = deaths_so_far(branch, record)
        lease = branch.lease
        state = QueueState.read(record.queue_state) if record.queue_state else QueueState(queue_age(new_id()))
        self._acquirer = SlotAcquirer(
            lease.store,
            lease.limits,
            state,
            owner=(record.run, record.position),
            priority=lease.run.priority or 0,
            note=self._save,
            places_above=self._places_above,
            check_lease=lease.check_time,
            lease_guard=lease.store.runs.check_lease(lease.run),
            may_repeat_an_attempt=lease.run.deaths > 0,
        )

    def enter(self, limits: Sequence[Limit], with_arguments: WithArguments) -> Blocked | Raised | None:
        """Take a slot of each limit, or return what stands in the way."""
        lease = self._branch.lease
        try:
            lease.limits.check_own(limits)
            with acting_as(lease.origin):
                keys = lease.limits.keys_in(limits, lambda key: call_user("A limit's key", with_arguments, key))
        except Exception as error:
            cause = decisive(error)
            if lease.store.is_outage(cause):
                raise EngineFault(cause) from None
            return Raised(error)
        try:
            return self._acquirer.meet(Demand(lease.store, lease.limits, keys))
        except Deadlock as error:
            return Raised(error)

    def pace(self, record: StepRecord) -> Blocked | None:
        """Wait for the attempt's start under its rates, or return for how long that blocks it."""
        self.record = record
        return self._acquirer.pace()

    def leave(self) -> None:
        self._acquirer.release()

    def waiting(self, blocked: Blocked) -> StepRecord | None:
        """Make the record that says what the step waits for, unless that is stored already.

        No attempt is under way while it waits, but one that was lost before may have taken effect.
        """
        record = self.record
        changes = {
            "status": "waiting",
            "wake_at": blocked.until,
            "queue_state": self._acquirer.queue_state.write(),
            "begun": None,
            "in_doubt": record.in_doubt or (record.can_undo and self._has_lost_an_attempt),
            "deaths": self._deaths,
        }
        is_stored = all(getattr(record, name) == value for name, value in changes.items())
        return None if is_stored else record.revised(**changes)

    def _save(self, state: QueueState) -> None:
        """Store the queue state. The step isn't `waiting` yet, so that the next worker goes on if this one dies."""
        mine = self.record.revised(status="running", wake_at=None, queue_state=state.write())
        self.record = save_now(self._branch, mine)
        if self.record != mine:  # A worker that has lost the run was quicker.
            self._branch.suspend_with_work_left()
        self._branch.lease.check_time()  # A ticket follows, which nobody would remove if the run has ended meanwhile.

    def _places_above(self) -> list[Place]:
        lease = self._branch.lease
        return [*QueueState.places_in(lease.run.queue_state), *places_above(lease)]

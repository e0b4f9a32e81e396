"""A step's `limit=`: each attempt takes a turn, and gives its slots back as it ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from crux_cloud._events import acting_as
from crux_cloud._limits import Blocked, Deadlock, Limit, Place, QueueState, SlotAcquirer, queues_of
from crux_cloud._store import StepRecord
from crux_cloud._user_code import call_user, decisive
from crux_cloud._util import new_id
from crux_cloud._workflows.admission import places_above
from crux_cloud._workflows.journal import unbind
from crux_cloud._workflows.replay import Branch, Raised, save_now
from crux_cloud._workflows.starting import queue_age
from crux_cloud._workflows.unwinding import EngineFault, Suspend

WithArguments = Callable[[Callable[..., Any]], object]
"""Calls another function with the step's arguments."""


def arguments_of(fn: Callable[..., Any]) -> WithArguments:
    _, args, keywords = unbind(fn)
    return lambda other: other(*args, **keywords)


def _deaths_so_far(branch: Branch, record: StepRecord) -> int:
    """Count the workers that have died in this step. Its run forgets them once it is suspended."""
    if not branch.lease.follows_a_death:
        return 0 if record.begun else record.deaths
    was_under_way = record.is_stored and record.status == "running" and not branch.has_acted
    return record.deaths or int(was_under_way)


class StepSlots:
    """It stores the step's record as the turn changes, so `record` is always the latest."""

    def __init__(self, branch: Branch, record: StepRecord) -> None:
        self.record = record
        self._branch = branch
        self._has_lost_an_attempt = record.begun is not None
        self._deaths = _deaths_so_far(branch, record)
        lease, queue_state = (
            branch.lease,
            QueueState.read(record.queue_state)
            if record.queue_state
            else QueueState(queue_age(branch.lease.run, new_id())),
        )
        self._acquirer = SlotAcquirer(
            lease.store, lease.limits, queue_state, (record.run, record.position), self._note, self._places_above
        )

    def enter(self, limits: Sequence[Limit], with_arguments: WithArguments) -> Blocked | Raised | None:
        try:
            self._branch.lease.limits.check_own(limits)
            with acting_as(self._branch.lease.origin):
                queues = queues_of(limits, lambda key: call_user("A limit's key", with_arguments, key))
        except Exception as error:
            if self._branch.store.is_outage(cause := decisive(error)):
                raise EngineFault(cause) from None
            return Raised(error)
        try:
            return self._acquirer.enter(queues)
        except Deadlock as error:
            return Raised(error)

    def pace(self, record: StepRecord) -> Blocked | None:
        self.record = record
        return self._acquirer.pace()

    def leave(self) -> None:
        self._acquirer.give_up(reversed(self._acquirer.queue_state.places))

    def waiting(self, blocked: Blocked) -> StepRecord | None:
        """Make the record that says what it waits for, unless that is stored already.

        No attempt is under way while it waits, but one that was lost before may have taken effect.
        """
        in_doubt = self.record.in_doubt or (self.record.can_undo and self._has_lost_an_attempt)
        changes = {"status": "waiting", "wake_at": blocked.until, "queue_state": self._acquirer.queue_state.write()}
        changes |= {"begun": None, "in_doubt": in_doubt, "deaths": self._deaths}
        is_stored = all(getattr(self.record, name) == value for name, value in changes.items())
        return None if is_stored else self.record.revised(**changes)

    def _note(self, queue_state: QueueState) -> None:
        """It isn't `waiting` until its ticket is in the line, so that the next worker goes on if this one dies."""
        mine = self.record.revised(status="running", wake_at=None, queue_state=queue_state.write())
        self.record = save_now(self._branch, mine)
        if self.record != mine:  # A worker that has lost the run was quicker.
            self._branch.replay.has_work_left = True
            raise Suspend

    def _places_above(self) -> list[Place]:
        lease = self._branch.lease
        return [*QueueState.places_in(lease.run.queue_state), *places_above(lease)]

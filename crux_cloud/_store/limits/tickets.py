"""Tickets, and the writes by which they wait for a slot, get one and free it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from crux_cloud._store.dynamodb import (
    EXISTS,
    IS_NEW,
    Item,
    ItemKey,
    RefusedError,
    Table,
    Write,
    delete,
    new_item,
    put,
    update,
)
from crux_cloud._store.runs import position_hash, run_key

from .headers import WaitQueue, queue_partition

HOLDER_PREFIX = "h#"
_WAITING_PREFIX = "w#"


class Ticket(NamedTuple):
    """One run's or step's place in a wait queue. Hundreds may be read at once, so its item doesn't repeat its key."""

    queue: str
    order: str
    """This sorts by age, and ends in a token, so no two tickets ever have the same order."""
    run: str
    position: str = ""
    granted_by: str = ""
    """If someone else granted the ticket its slot, this says who, and `granted_at` says when."""
    granted_at: int = 0
    priority: int = 0
    """The time in `order` is this much earlier than the real one."""


def ticket_from(item: Item) -> Ticket:
    return Ticket(
        queue=item["pk"]["S"].removeprefix("line#"),
        order=item["sk"]["S"][len(HOLDER_PREFIX) :],  # A waiting ticket's prefix has the same length.
        run=item.get("run", {}).get("S", ""),
        position=item.get("position", {}).get("S", ""),
        granted_by=item.get("by", {}).get("S", ""),
        granted_at=int(item.get("at", {}).get("N", 0)),
        priority=int(item.get("priority", {}).get("N", 0)),
    )


def _holder_key(ticket: Ticket) -> ItemKey:
    return (queue_partition(ticket.queue), HOLDER_PREFIX + ticket.order)


def _waiting_key(ticket: Ticket) -> ItemKey:
    return (queue_partition(ticket.queue), _WAITING_PREFIX + ticket.order)


def _item(key: ItemKey, ticket: Ticket) -> Item:
    fields = {
        "run": ticket.run,
        "position": ticket.position,
        "by": ticket.granted_by,
        "at": ticket.granted_at,
        "priority": ticket.priority,
    }
    return new_item("ticket", key, **{name: value for name, value in fields.items() if value})


class TicketItems:
    _table: Table

    def waiting(self, queue: WaitQueue, after: str = "", page: int = 500) -> Iterator[Ticket]:
        """Read the waiting tickets whose order is above `after`, oldest first."""
        items = self._table.query(
            "#pk = :partition AND #sk > :after",
            page=page,
            partition=queue_partition(queue.id),
            after=_WAITING_PREFIX + after,
        )
        return map(ticket_from, items)

    def is_waiting(self, ticket: Ticket) -> bool:
        return self._table.get(_waiting_key(ticket)) is not None

    def enqueue(self, ticket: Ticket) -> Write:
        return put(_item(_waiting_key(ticket), ticket))

    def dequeue(self, ticket: Ticket) -> Write:
        """Delete a waiting ticket. The write is refused if the ticket was no longer waiting."""
        return delete(_waiting_key(ticket), EXISTS)

    def add_holder(self, ticket: Ticket) -> Write:
        """Store the ticket as a holder. A repeat is refused, since it might undo `pass_on`."""
        return put(_item(_holder_key(ticket), ticket), IS_NEW)

    def pass_on(self, ticket: Ticket) -> Write:
        """Pass the ticket's slot to the run that `ticket` now names."""
        return put(_item(_holder_key(ticket), ticket))

    def grant(self, ticket: Ticket) -> bool:
        """Give a waiting ticket a slot. Return False if someone else has just done so."""
        write = self.add_holder(ticket)
        try:
            self._table.commit(write)
        except RefusedError as refusal:
            stored = refusal.failed[write]
            return not stored or ticket_from(stored).granted_by == ticket.granted_by
        return True

    def free(self, ticket: Ticket) -> Write:
        """Free the ticket's slot. The write is refused if that is free already, or has passed to a successor."""
        is_held_by_same_run = "#run = :run"
        return delete(_holder_key(ticket), is_held_by_same_run, run=ticket.run)

    def take_back(self, ticket: Ticket) -> list[Write]:
        """Free a step's slot, unless a worker has its run. The run must be queued, so that the step asks again."""
        is_between_workers = "#status = :queued AND attribute_not_exists(#lease)"
        hashes = {position_hash(ticket.position)}
        touch = update(run_key(ticket.run), "ADD #touched :tags", is_between_workers, queued="queued", tags=hashes)
        return [touch, self.free(ticket)]

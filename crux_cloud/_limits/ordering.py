"""The order in which a wait queue serves its tickets.

Tickets are served in the order of their keys, as text, and `order_key` makes every key. A run or a step gets its *age*
once, from `queue_age`, and keeps it in its queue state. So it loses no ground when it has to join a queue again.
A priority only moves the time in a key, so tickets with and without one sort together, whichever release stored them.
"""

from __future__ import annotations

from crux_cloud._store import Ticket
from crux_cloud._util import id_bound, new_token, time_of

_TIME_DIGITS = 12
_AGE_DIGITS = 16  # A stamp's time and sequence number, without its random digits.
_TOKEN_DIGITS = 8

LONGEST_ANCESTOR_KEY = 900
"""An ancestor's key must be shorter than this to be part of another, since a sort key takes 1,024 bytes."""


def order_key(age: str, priority: int = 0, ancestor_key: str | None = None) -> str:
    """Make the key by which a new ticket sorts: the oldest comes first, and a token keeps any two keys apart.

    `age` is from `queue_age`, or is a stamp. A ticket whose ancestor has a slot of the same queue goes in front of all
    the others, since that slot is freed only after the descendant has ended.
    """
    prefix = descendants_prefix(ancestor_key) if ancestor_key else ""
    sequence_number = age[_TIME_DIGITS:_AGE_DIGITS]
    return prefix + id_bound(time_of(age) - priority) + sequence_number + new_token()[:_TOKEN_DIGITS]


def queue_age(since: str) -> str:
    """Return the age of a run, or of one of its steps, that has been waiting since this stamp."""
    return since[:_AGE_DIGITS]


def waiting_since(ticket: Ticket) -> int:
    """Return the time at which the ticket's run or step really began to wait."""
    return time_of(ticket.order.rpartition(".")[2]) + ticket.priority


def descendants_prefix(key: str) -> str:
    """Return what the keys of a ticket's descendants begin with. It sorts before any key that has no ancestor."""
    return f"-{key}."


def has_ancestor(key: str) -> bool:
    return "." in key


def token_of(key: str) -> str:
    return key[-_TOKEN_DIGITS:]

"""The order in which a wait queue serves its tickets.

Tickets are served in the order of their keys, as text, and `order_key` makes every key. A run or a step gets its *age*
once, from `queue_age`, and keeps it in its queue state. So it loses no ground when it has to join a queue again.
"""

from __future__ import annotations

from crux_cloud._store import RunRecord
from crux_cloud._util import HOUR, id_bound, new_token, time_of

_TIME_DIGITS = 12
_AGE_DIGITS = 16  # A stamp's time and sequence number, without its random digits.
_TOKEN_DIGITS = 8
_REPLAY_DELAY = HOUR  # A run that an event replay has started lets this much live traffic go first.

LONGEST_ANCESTOR_KEY = 900
"""An ancestor's key must be shorter than this to be part of another, since a sort key takes 1,024 bytes."""


def order_key(age: str, ancestor_key: str | None = None) -> str:
    """Make the key by which a new ticket sorts: the oldest comes first, and a token keeps any two keys apart.

    `age` is from `queue_age`, or is a stamp. A ticket whose ancestor has a slot of the same queue goes in front of all
    the others, since that slot is freed only after the descendant has ended.
    """
    prefix = descendants_prefix(ancestor_key) if ancestor_key else ""
    return prefix + age[:_AGE_DIGITS] + new_token()[:_TOKEN_DIGITS]


def queue_age(run: RunRecord, since: str) -> str:
    """Return the age of a run, or of one of its steps, that has been waiting since this stamp."""
    delay = _REPLAY_DELAY if run.is_replay else 0
    sequence_number = since[_TIME_DIGITS:_AGE_DIGITS]
    return id_bound(time_of(since) + delay) + sequence_number


def descendants_prefix(key: str) -> str:
    """Return what the keys of a ticket's descendants begin with. It sorts before any key that has no ancestor."""
    return f"-{key}."


def has_ancestor(key: str) -> bool:
    return "." in key


def token_of(key: str) -> str:
    return key[-_TOKEN_DIGITS:]

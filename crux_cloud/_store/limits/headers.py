"""What a wait queue is for, and the header item that says so."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from crux_cloud._codec import digest
from crux_cloud._store.dynamodb import ItemKey, Record, shard_of, stored_as
from crux_cloud._store.index_shards import FEWEST_SHARDS
from crux_cloud._store.runs import WATCHDOG
from crux_cloud._util import namespace_of, now_millis

HEADER_SORT_KEY = "a"
_KEY_SHOWN = 100


class QueueKind:
    SLOTS = "slots"
    RATE = "rate"
    KEY = "key"
    """This is the wait queue of `on_conflict="queue"`."""
    PAUSE = "pause"
    BATCH = "batch"
    DEBOUNCE = "debounce"


def escape_surrogates(key: str) -> str:
    return key.encode(errors="backslashreplace").decode()


def shown_key(key: str) -> str:
    """Return the beginning of a key, for people to read."""
    return escape_surrogates(key)[:_KEY_SHOWN]


class WaitQueue(NamedTuple):
    id: str
    kind: str
    name: str
    """This names the limit or the workflow."""
    key: str
    """This is the beginning of the key, for people to read. It is empty if the wait queue is everyone's."""

    @classmethod
    def of(cls, kind: str, name: str, key: str = "", confinement: str | None = None) -> WaitQueue:
        queue_id = digest([kind, name, escape_surrogates(key), *namespace_of(confinement)])[:24]
        return cls(queue_id, kind, name, shown_key(key))


class QueueHeader(Record):
    """The item that says what a wait queue is for, and by which the sweeper and operators find it.

    It outlasts the runs that used the wait queue, so it doesn't have the key, which may be personal data.
    """

    kind: ClassVar[str] = "line"

    id: str = stored_as("id")
    queue_kind: str = stored_as("line_kind")
    name: str = stored_as("name")
    due_at: int | None = stored_as("due_at", absent=None)

    # A rate

    next_start: int = stored_as("next_start", absent=0)
    """The next start would be due at this time, in microseconds, if there were no burst."""
    interval: int = stored_as("interval", absent=0)
    """`next_start` was reckoned with this many microseconds between starts."""
    reserved_by: str = stored_as("reserved_by", absent="")
    """This is the token of whoever reserved the last start."""

    # A batch or a debounce

    run: str | None = stored_as("run", absent=None)
    """This run is collecting the bundle."""
    revision: str = stored_as("revision", absent="")
    opened_at: int = stored_as("opened_at", absent=0)
    """The first event of that run's bundle arrived at this time. Release 0.2 went by the run's id."""
    newest: str = stored_as("newest", absent="")
    """This is the last event that a debounce has given to a run."""
    told_events: int = stored_as("told_events", absent=0)
    """The relay and the sweeper have reported this many events to a batch, some of them more than once."""
    told_bytes: int = stored_as("told_bytes", absent=0)
    surplus_events: int | None = stored_as("surplus_events", absent=None)
    """`told_events` was too high by this many when the entries were last read. It is None until they have been."""
    surplus_bytes: int = stored_as("surplus_bytes", absent=0)

    @property
    def item_key(self) -> ItemKey:
        return (queue_partition(self.id), HEADER_SORT_KEY)

    @property
    def queue(self) -> WaitQueue:
        return WaitQueue(self.id, self.queue_kind, self.name, key="")

    @property
    def is_watched(self) -> bool:
        """Say whether the sweeper will check the wait queue soon."""
        return self.due_at is not None and self.due_at <= now_millis() + 2 * WATCHDOG

    @property
    def has_starts_ahead(self) -> bool:
        return self.next_start > now_millis() * 1000


def queue_partition(queue_id: str) -> str:
    """Return a wait queue's partition key. In everything that is stored, a wait queue is called a "line"."""
    return f"line#{queue_id}"


def queue_due_attributes(id_: str, at: int | None) -> dict[str, Any]:
    """Return the attributes that make a header or an entry due at that time, or without a time, not due at all."""
    # Release 0.1 expects a workflow in each entry of the index.
    fields = {"due_shard": str(shard_of(id_, FEWEST_SHARDS.due)), "due_at": at, "workflow": "crux.line"}
    return fields if at else dict.fromkeys(fields)

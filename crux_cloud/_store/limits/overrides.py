"""`store.overrides`: the settings that a limit has been given at run time, as a whole or for one key.

Overrides are never cached. So that other limits pay nothing for that, they are read only for a limit that is
*announced* in the switches. A limit's first override is stored once every process knows of the announcement.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar

from crux_cloud._store.dynamodb import (
    EXISTS,
    IS_NEW,
    ItemKey,
    Record,
    Table,
    Write,
    assign,
    copy_with,
    delete,
    put,
    stored_as,
    update,
)
from crux_cloud._util import SWITCHED_OFF, Safeguard, new_token

from .headers import QueueKind, WaitQueue, escape_surrogates
from .switches import OF_THE_SWITCHES, SWITCHES_KEY, Switches

_HAS_PREFIX = "#pk = :partition AND begins_with(#sk, :prefix)"
_LISTED_PREFIX = f"{QueueKind.SLOTS}#"


class Override(Record):
    """The settings of one key of a limit, or of the whole limit. One that is None isn't overridden.

    Whoever grants a slot knows a wait queue only by its id. So an override is stored under the id of its key's queue
    for slots, and a copy without the key is stored under that of the queue for the rate.
    """

    kind: ClassVar[str] = "override"

    limit: str = stored_as("name")
    id: str = stored_as("id")
    """This is the id of the key's wait queue for slots."""
    rate_queue_id: str = stored_as("rate_line")
    key: str | None = stored_as("key", absent=None)
    """The key is empty for the whole limit, and None once it has been erased."""
    concurrency: int | None = stored_as("concurrency", absent=None)
    rate: str | None = stored_as("rate", absent=None)
    burst: int | None = stored_as("burst", absent=None)
    set_at: int = stored_as("set_at", absent=0)

    @classmethod
    def of(cls, limit: str, key: str) -> Override:
        """Return an override of that key which sets nothing yet."""
        slots, rate = (WaitQueue.of(kind, limit, key) for kind in (QueueKind.SLOTS, QueueKind.RATE))
        return cls(limit, slots.id, rate.id, escape_surrogates(key))

    @property
    def item_key(self) -> ItemKey:
        return _item_key(self.queues[0])

    @property
    def queues(self) -> tuple[WaitQueue, WaitQueue]:
        """Return the key's wait queues, for slots and for the rate."""
        slots = WaitQueue(self.id, QueueKind.SLOTS, self.limit, key="")
        return slots, slots._replace(id=self.rate_queue_id, kind=QueueKind.RATE)


class Announcement(Record):
    """This commits with a limit's name in the switches, and goes with it."""

    kind: ClassVar[str] = "announcement"

    limit: str = stored_as("name")
    token: str = stored_as("token")
    """A later announcement of the same limit has another."""
    overrides: int = stored_as("overrides", absent=0)
    """The limit has this many. While it has any, every process knows of the announcement."""

    @property
    def item_key(self) -> ItemKey:
        return _announcement_key(self.limit)


def _partition(limit: str) -> str:
    return f"overrides#{limit}"


def _item_key(queue: WaitQueue) -> ItemKey:
    return (_partition(queue.name), f"{queue.kind}#{queue.id}")


def _announcement_key(limit: str) -> ItemKey:
    return (_partition(limit), "announcement")


def _item_keys_for(queue: WaitQueue) -> list[ItemKey]:
    """Return where the overrides of this queue would be: that of the whole limit, and then that of its key."""
    return [_item_key(WaitQueue.of(queue.kind, queue.name)), _item_key(queue)]


def _is_of_a_limit(queue: WaitQueue) -> bool:
    return queue.kind in (QueueKind.SLOTS, QueueKind.RATE)


class Overrides:
    def __init__(self, table: Table, switches: Switches) -> None:
        self._table = table
        self._switches = switches

    def of_queues(self, queues: Sequence[WaitQueue]) -> list[list[Override]]:
        """Read the overrides that apply to each queue, with the whole limit's first."""
        announced = self._switches.recent().overridden if any(map(_is_of_a_limit, queues)) else frozenset()
        wanted = [_item_keys_for(each) if _is_of_a_limit(each) and each.name in announced else [] for each in queues]
        items = self._table.get_many(key for keys in wanted for key in keys)
        found = {(item["pk"]["S"], item["sk"]["S"]): Override.from_item(item) for item in items}
        return [[found[key] for key in dict.fromkeys(keys) if key in found] for keys in wanted]

    def are_likely(self, queue: WaitQueue) -> bool:
        """Say whether the queue's limit was announced when this process last looked. It costs no request."""
        return queue.name in self._switches.last_read.overridden

    def limits(self) -> list[str]:
        """Read the names of the limits that may have overrides."""
        return sorted(self._switches.read().overridden)

    def listed(self, limit: str, page: int = 500) -> Iterator[Override]:
        """Read a limit's overrides, in the order of their ids."""
        items = self._table.query(_HAS_PREFIX, page=page, partition=_partition(limit), prefix=_LISTED_PREFIX)
        return map(Override.from_item, items)

    def get(self, limit: str, id: str) -> Override | None:
        return self._table.load(Override, _item_key(WaitQueue(id, QueueKind.SLOTS, limit, key="")))

    def announce(self, limit: str) -> Announcement:
        """See that every process reads this limit's overrides. If the limit has none yet, that takes some seconds."""
        budget = self._table.budget()
        while (announcement := self._table.load(Announcement, _announcement_key(limit))) is None:
            budget.check("the limit's overrides kept changing")
            self._table.commit_if(put(Announcement(limit, new_token()).to_item(), IS_NEW), _switch(limit, "ADD"))
        if not announcement.overrides and Safeguard.ANNOUNCE_OVERRIDES not in SWITCHED_OFF:
            self._switches.wait_until_all_know()
        return announcement

    def withdraw_if_unused(self, limit: str) -> None:
        """Have processes stop reading this limit's overrides, if it has none."""
        announcement = self._table.load(Announcement, _announcement_key(limit))
        if announcement and not announcement.overrides:
            has_none = f"{EXISTS} AND (attribute_not_exists(#overrides) OR #overrides = :none)"
            self._table.commit_if(delete(announcement.item_key, has_none, none=0), _switch(limit, "DELETE"))

    def store(self, override: Override, announcement: Announcement, *, replaces: bool) -> list[Write]:
        """Create or replace an override. This is refused if `replaces` is wrong, or the announcement has gone."""
        added = 0 if replaces else 1
        change, is_the_same = "ADD #overrides :added", "#token = :token"
        count = update(announcement.item_key, change, is_the_same, added=added, token=announcement.token)
        _, rate_queue = override.queues
        copy = copy_with(override, key=None).to_item() | {"sk": {"S": _item_key(rate_queue)[1]}}
        return [count, put(override.to_item(), EXISTS if replaces else IS_NEW), put(copy)]

    def remove(self, override: Override) -> list[Write]:
        """Remove an override. This is refused if it has gone already."""
        count = update(_announcement_key(override.limit), "ADD #overrides :added", EXISTS, added=-1)
        _, rate_queue = override.queues
        return [count, delete(override.item_key, EXISTS), delete(_item_key(rate_queue))]

    def erase_key(self, key: str) -> None:
        """Remove this key's text from its overrides. They stay in force, since they are found by a digest of it."""
        for limit in self.limits():
            self._table.commit_if(assign(Override.of(limit, key).item_key, {"key": None}, EXISTS))


def _switch(limit: str, verb: str) -> Write:
    return update(
        SWITCHES_KEY, f"SET #kind = :kind, #v = :v {verb} #limits :name", None, **OF_THE_SWITCHES, name={limit}
    )

"""The items of schedules, and the indexes that find them: by their next tick, their workflow and their tags.

Schedules have shards of their own in the `due` index. So whatever lists live runs never reads past a million schedules,
and the sweeper of release 0.2 never meets one.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import ClassVar, NamedTuple

from crux_cloud._codec import digest
from crux_cloud._errors import StoreError
from crux_cloud._util import in_parallel, merged, new_token, time_of

from .catalog import Catalog
from .dynamodb import (
    IS_NEW,
    Item,
    ItemKey,
    Record,
    Table,
    Write,
    copy_with,
    delete,
    new_item,
    put,
    shard_of,
    stored_as,
)
from .index_shards import IndexShards

SCHEDULE_INPUTS = "schedule-"
"""The owner of a schedule's input in S3 begins with this."""

_PREFIX = "schedule#"
_PAGE = 100
_WITH_A_PROBLEM = "problem"
_DECLARED = "schedules#declared"
_HAS_SAME_REVISION = "#revision = :read"


class ScheduleRecord(Record):
    """A schedule's item. Times are in milliseconds since the epoch."""

    kind: ClassVar[str] = "schedule"

    id: str = stored_as("id")
    due_at: int = stored_as("due_at")
    """This is the next tick, or for a schedule that is deleted, when its item goes."""
    spent_until: int = stored_as("spent_until")
    """No tick up to this time gets a run any more."""
    revision: str = stored_as("revision", absent="")
    """Every write gives it a new one, at random."""
    is_deleted: bool = stored_as("deleted", absent=False)

    # What it was given

    workflow: str = stored_as("workflow", absent="")
    cron: str = stored_as("cron", absent="")
    timezone: str = stored_as("timezone", absent="")
    input: str | None = stored_as("input", absent=None)
    """Without one, a run's input is its tick."""
    tags_text: str | None = stored_as("tags", absent=None)
    given_tags: frozenset[str] = stored_as("given_tags", absent=frozenset())
    """The tags with these names were given to `put`. The others are from the workflow's `tags=`."""
    has_own_tags: bool = stored_as("own_tags", absent=False)
    """Its workflow's `tags=` has been applied to its input."""
    is_declared: bool = stored_as("declared", absent=False)
    """It is a workflow's `cron=`."""
    put_at: str = stored_as("put_at", absent="")
    """It got its input and tags at this stamp."""
    cause: str | None = stored_as("cause", absent=None)
    """This run or event gave it its input."""
    confinement: str | None = stored_as("confinement", absent=None)
    """It came of an API key that is confined to these tags, and so do its runs."""

    # What has come of it

    last_run: str | None = stored_as("last_run", absent=None)
    early_run: str | None = stored_as("early_run", absent=None)
    """This run is newer than `last_run`, and was stored before its tick. Its id has the tick's time."""
    started_tick: int = stored_as("started_tick", absent=0)
    """This is the last tick whose run wasn't stored early."""
    problem: str | None = stored_as("problem", absent=None)
    """This is the code of what was wrong at the last tick."""

    @property
    def item_key(self) -> ItemKey:
        return _key(self.id)

    @property
    def tags(self) -> dict[str, str]:
        return json.loads(self.tags_text) if self.tags_text else {}

    @property
    def tags_given(self) -> dict[str, str]:
        return {name: value for name, value in self.tags.items() if name in self.given_tags}

    def early_tick(self, after: int) -> int | None:
        """Return the tick of the run that was stored early, if that tick comes after this time."""
        tick = time_of(self.early_run) if self.early_run else None
        return tick if tick and tick > after else None


class DueSchedule(NamedTuple):
    at: int
    id: str


def owner_for_schedule(id_: str) -> str:
    return f"{SCHEDULE_INPUTS}{digest(id_)[:32]}"


def _key(id_: str) -> ItemKey:
    return (f"{_PREFIX}{id_}", "schedule")


def _id_in(item: Item) -> str:
    return str(item["pk"]["S"].removeprefix(_PREFIX))


def _tag_partition(tag: tuple[str, str]) -> str:
    return f"schedules#{digest(list(tag))[:32]}"


def _entries(schedule: ScheduleRecord | None) -> set[ItemKey]:
    """Return the keys of the items by which the schedule is found among those with a tag, or those of `cron=`."""
    if schedule is None:
        return set()
    partitions = [_DECLARED] if schedule.is_declared else map(_tag_partition, schedule.tags.items())
    return {(partition, schedule.id) for partition in partitions}


def _listing(workflow: str, shard: int | str) -> str:
    return f"schedules/{workflow}#{shard}"  # No workflow's name has a slash.


class Schedules:
    def __init__(self, table: Table, catalog: Catalog, shards: IndexShards) -> None:
        self._table = table
        self._catalog = catalog
        self._shards = shards

    # Reads

    def get(self, id_: str) -> ScheduleRecord | None:
        """Read a schedule's item, which may say that it is deleted."""
        return self._table.load(ScheduleRecord, _key(id_))

    def get_many(self, ids: Iterable[str]) -> Iterator[ScheduleRecord]:
        return self._table.load_many(ScheduleRecord, map(_key, ids))

    def get_readable(self, ids: Iterable[str]) -> tuple[list[ScheduleRecord], list[str]]:
        """Return the schedules that exist and can be read, and the ids of any that exist but can't."""
        schedules = []
        unreadable = []
        for item in self._table.get_many(map(_key, ids)):
            try:
                schedules.append(ScheduleRecord.from_item(item))
            except (StoreError, KeyError, TypeError, ValueError):
                unreadable.append(_id_in(item))
        return schedules, unreadable

    def shard_count(self) -> int:
        """Return how many shards the schedules have in each index, which is as many as a workflow has in `listing`."""
        return self._shards.to_read().listing

    def due(self, until: int, shard_count: int) -> Iterator[DueSchedule]:
        """Read the schedules that are due by `until`, soonest first. The index may lag."""
        condition = "#due_shard = :shard AND #due_at <= :until"
        shards = (
            self._table.query(condition, index="due", page=500, shard=f"schedules#{shard}", until=until)
            for shard in range(shard_count)
        )
        return merged((DueSchedule(int(item["due_at"]["N"]), _id_in(item)) for item in items) for items in shards)

    def workflows(self) -> Iterator[str]:
        """Yield the name of every workflow that has ever had a schedule."""
        return self._catalog.names("scheduled")

    def workflows_without_own_tags(self) -> Iterator[str]:
        """Yield each workflow that has ever had a schedule with an input that no `tags=` was applied to."""
        return self._catalog.names("untagged")

    def listed(self, workflows: Iterable[str], after: str = "", *, only_with_problems: bool = False) -> Iterator[str]:
        """Yield in order the ids, beyond `after`, of these workflows' schedules. The index may lag."""
        shards: list[int | str] = [_WITH_A_PROBLEM]
        if not only_with_problems:
            shards += range(self.shard_count())
        condition = "#listing = :listing AND #pk > :after"
        reads = (
            self._table.query(condition, index="listing", page=_PAGE, listing=_listing(name, at), after=_key(after)[0])
            for name in workflows
            for at in shards
        )
        previous = None
        for id_ in merged(map(_id_in, read) for read in reads):
            if id_ != previous:  # One that has just moved can show in two shards.
                yield id_
            previous = id_

    def tagged(self, tags: Mapping[str, str], after: str = "") -> Iterator[str]:
        """Yield in order the ids, beyond `after`, of the schedules that have the tag which looks rarest of these."""
        reads = [self._ids_in(_tag_partition(tag), after) for tag in tags.items()]
        pages = in_parallel(lambda ids: list(islice(ids, _PAGE)), reads)
        # That is the shortest page, or among full ones, the one that reaches furthest.
        rarest = max(range(len(pages)), key=lambda at: (-len(pages[at]), pages[at][-1:]))
        return chain(pages[rarest], reads[rarest])

    def declared(self) -> Iterator[str]:
        """Yield the ids of the schedules of `cron=`."""
        return self._ids_in(_DECLARED, "")

    def _ids_in(self, partition: str, after: str) -> Iterator[str]:
        condition = "#pk = :partition AND #sk > :after" if after else "#pk = :partition"
        return (item["sk"]["S"] for item in self._table.query(condition, page=_PAGE, partition=partition, after=after))

    # Writes

    def replace(self, read: ScheduleRecord | None, schedule: ScheduleRecord) -> list[Write]:
        """Return the writes that store the schedule, unless its item has changed since it was `read`."""
        shard = shard_of(digest(schedule.id), self._shards.to_write().listing)
        listing = None
        if not schedule.is_deleted:
            listing = _listing(schedule.workflow, _WITH_A_PROBLEM if schedule.problem else shard)
        if not schedule.is_deleted and not (read and read.workflow == schedule.workflow):
            self._catalog.note("scheduled", [schedule.workflow])
        if schedule.input and not schedule.has_own_tags:
            self._catalog.note("untagged", [schedule.workflow])
        item = copy_with(schedule, revision=new_token()).to_item(due_shard=f"schedules#{shard}", listing=listing)
        old_entries = _entries(read)
        new_entries = _entries(schedule)
        return [
            put(item, _HAS_SAME_REVISION, read=read.revision) if read else put(item, IS_NEW),
            *(delete(key) for key in sorted(old_entries - new_entries)),
            *(put(new_item("tag", key)) for key in sorted(new_entries - old_entries)),
        ]

    def remove(self, read: ScheduleRecord) -> list[Write]:
        """Return the writes that leave nothing of the schedule, unless its item has changed since it was `read`."""
        return [delete(read.item_key, _HAS_SAME_REVISION, read=read.revision), *map(delete, sorted(_entries(read)))]

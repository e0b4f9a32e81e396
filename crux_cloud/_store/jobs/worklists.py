"""A job's own items: its arguments, and what it has found. All of them are removed when the job ends.

An erasure also copies its judgements to a partition of *leftovers*, where they stay until the work is done. So the next
erasure can finish with a run that this one had to leave, although the data that led to it is gone.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

from crux_cloud._codec import digest
from crux_cloud._services import batches
from crux_cloud._store.dynamodb import (
    EXISTS,
    MAX_WRITES,
    ItemKey,
    Record,
    Table,
    Write,
    assign,
    check,
    delete,
    new_item,
    put,
    stored_as,
)
from crux_cloud._util import Cache, in_parallel, new_token

R = TypeVar("R", bound=Record)

SEGMENT = "segment"
"""Notes of how far the table has been read have this topic. A job has such a note before it has any edges."""

_LEFT_RUNS = "left#runs"
"""This stands in for a job's id in the notes that say which erasures have left a shared run."""
_BUCKETS = 64
_EDGE_PARTITIONS = 8
_EDGES_AN_ITEM = 400
_SOURCE_DIGITS = 12  # An id's end is random. A collision only has a stranger's item looked at.
_TRANSACTION_BYTES = 2_000_000


class WorklistClosedError(Exception):
    """The job has ended, or another worker has taken it over."""


class JobRecord(Record):
    """A job's arguments. They aren't its run's input, which is kept, because a match may name a person."""

    kind: ClassVar[str] = "job"

    job: str = stored_as("job")
    arguments: str = stored_as("arguments")
    is_paused: bool = stored_as("paused", absent=False)
    page: int = stored_as("page", absent=0)
    """This is the last page of work that an erasure has begun."""
    writer: str | None = stored_as("writer", absent=None)
    """This is a token of the worker that began that page."""

    @property
    def item_key(self) -> ItemKey:
        return _key(self.job, "arguments")


class Judgement(Record):
    """An event, a run or an instance's data that an erasure is to act on."""

    kind: ClassVar[str] = "judgement"

    job: str = stored_as("job")
    id: str = stored_as("id")
    subject: str = stored_as("subject")
    """This is the `kind` of the item that is judged."""
    is_shared: bool = stored_as("shared", absent=False)
    """The subject has other data as well as the person's. Otherwise the person owns all of it."""
    is_unreadable: bool = stored_as("unreadable", absent=False)
    """The event had lost its payload before, so each copy of it is judged by itself."""
    since: str = stored_as("since", absent="")
    """For a shared run whose input stays, this is the id of the first thing that brought it the erased data."""
    received: frozenset[str] = stored_as("received", absent=frozenset())
    """A shared run got that data in the steps at these positions."""
    strings: str | None = stored_as("strings", absent=None)
    """The subject may have passed on these strings of the person's. Leftovers never have them."""
    spans: str | None = stored_as("spans", absent=None)
    """For a run that was left, this says where those strings stand in its own data."""
    data_from: str | None = stored_as("data_from", absent=None)
    """This was an instance's `data_from` when the instance was judged."""
    was_open: bool = stored_as("was_open", absent=False)
    """The run could still go on when it was judged."""
    round: int = stored_as("round", absent=0)
    """The subject's consequences were last followed in this round."""
    edges: str = stored_as("edges", absent="")
    """This is a digest of the edges that the subject had in that round."""
    pattern: str | None = stored_as("pattern", absent=None)
    """Among leftovers, this is the pattern of the erasure that made the judgement."""

    @property
    def item_key(self) -> ItemKey:
        return _judgement_key(self.job, self.id)


class Lead(Record):
    """Something that an erasure has yet to judge. Judging one *wave* of leads turns up those of the next wave."""

    kind: ClassVar[str] = "lead"

    id: str = stored_as("id")
    reason: str = stored_as("reason", absent="")
    source: str | None = stored_as("source", absent=None)
    strings: str | None = stored_as("strings", absent=None)
    job: str = stored_as("job", absent="")
    wave: int = stored_as("wave", absent=0)

    @property
    def item_key(self) -> ItemKey:
        return _key(self.job, f"l#{self.wave}#{_bucket(self.id)}{self.id}\t{self.reason}{self.source or ''}")


class Note(Record):
    """A fact that an erasure must remember. Release 0.2 kept its judgements in this form."""

    kind: ClassVar[str] = "finding"

    job: str = stored_as("job")
    topic: str = stored_as("topic")
    id: str = stored_as("id")
    text: str | None = stored_as("source", absent=None)
    is_shared: bool = stored_as("shared", absent=False)

    @property
    def item_key(self) -> ItemKey:
        return _key(self.job, f"f#{self.topic}#{self.id}")


class Edge(NamedTuple):
    """A pair of ids, whose target may have come of its source."""

    source: str
    target: str


def leftovers_of(arguments: Mapping[str, Any]) -> str:
    """Return the id that an erasure's leftovers have instead of a job's.

    Erasures with the same match share it, whatever their patterns.
    """
    if "tags" in arguments:
        return f"left#{digest({'tags': arguments['tags']})}"
    what = arguments.get("match") or [arguments.get(name) for name in ("pattern", "run", "machine", "id")]
    return f"left#{digest(what)}"


def _partition(job: str) -> str:
    return f"job#{job}"


def _key(job: str, sort_key: str) -> ItemKey:
    return (_partition(job), sort_key)


def _bucket(id_: str) -> str:
    """Return a short hash of an id. Judgements and leads sort by it, so a page of them needs few buckets' edges."""
    return f"{zlib.crc32(id_.encode()) % _BUCKETS:02}"


def _judgement_key(job: str, id_: str) -> ItemKey:
    return _key(job, f"j#{_bucket(id_)}{id_}")


def _edge_partition(job: str, shard: int) -> str:
    return _partition(f"{job}#{shard}")


def _edges_key(job: str, round_: int, bucket: str) -> ItemKey:
    """Return the partition of a bucket's edges, and the prefix of their sort keys."""
    return (_edge_partition(job, int(bucket) % _EDGE_PARTITIONS), f"{round_}#{bucket}#")


class Worklists:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._buckets: Cache[dict[str, list[str]]] = Cache(200_000)

    def create(self, record: JobRecord) -> Write:
        return put(record.to_item())

    def job(self, job: str) -> JobRecord | None:
        return self._table.load(JobRecord, _key(job, "arguments"))

    def set_paused(self, job: str, *, is_paused: bool) -> Write:
        return assign(_key(job, "arguments"), {"paused": is_paused or None}, EXISTS)

    def begin_page(self, job: str, page: int) -> str:
        """Shut out the previous worker, which may only be frozen. Return the token that this worker writes with."""
        writer = new_token()[:16]
        has_no_later_page = "(attribute_not_exists(#page) OR #page <= :page)"
        fields = {"page": page, "writer": writer}
        write = assign(_key(job, "arguments"), fields, f"{EXISTS} AND {has_no_later_page}", page=page)
        if not self._table.commit_if(write):
            raise WorklistClosedError
        return writer

    def write(self, job: str, writer: str | None, writes: Iterable[Write]) -> None:
        """Make these writes in order, while the job lasts. One that landed after its end would stay for ever."""
        is_still_open = EXISTS if writer is None else "#writer = :writer"
        guard = check(_key(job, "arguments"), is_still_open, writer=writer)
        last_for_each_item = {write.item_key: write for write in writes}
        for batch in _transactions(last_for_each_item.values()):
            if not self._table.commit_if(guard, *batch):
                raise WorklistClosedError

    @staticmethod
    def add(record: Judgement | Lead | Note) -> Write:
        return put(record.to_item())

    @staticmethod
    def forget(record: Judgement | Note) -> Write:
        return delete(record.item_key)

    @staticmethod
    def left_run(run_id: str, leftovers: str, strings: str | None = None) -> Note:
        """Return the note that these leftovers point into the run's data. It has strings only once that is gone."""
        return Note(_LEFT_RUNS, run_id, leftovers, strings)

    def who_left(self, run_id: str) -> Iterator[Note]:
        """Read the run's `left_run` notes."""
        return self.notes(_LEFT_RUNS, run_id)

    @staticmethod
    def set_text(note: Note, text: str | None) -> Write:
        return assign(note.item_key, {"source": text}, EXISTS)

    def judgements_of(self, job: str, ids: Iterable[str]) -> Iterator[Judgement]:
        return self._table.load_many(Judgement, (_judgement_key(job, id_) for id_ in ids))

    def notes_of(self, job: str, topic: str, ids: Iterable[str]) -> Iterator[Note]:
        return self._table.load_many(Note, (Note(job, topic, id_).item_key for id_ in ids))

    def judgements(self, job: str, after: str = "", page: int = 100) -> Iterator[Judgement]:
        return self._listed(Judgement, job, "j#", after, page)

    def leads(self, job: str, wave: int, after: str = "", page: int = 100) -> Iterator[Lead]:
        return self._listed(Lead, job, f"l#{wave}#", after, page)

    def notes(self, job: str, topic: str | None, after: str = "") -> Iterator[Note]:
        return self._listed(Note, job, f"f#{topic}#" if topic else "f#", after, 100)

    def _listed(self, kind: type[R], job: str, prefix: str, after: str, page: int) -> Iterator[R]:
        """Read the records whose sort keys have this prefix. `after` is the sort key of the last that was read."""
        items = self._table.query(
            "#pk = :partition AND #sk BETWEEN :low AND :high",
            page=page + 1 if after else page,  # BETWEEN includes `after`.
            partition=_partition(job),
            low=after or prefix,
            high=prefix.removesuffix("#") + "$",  # "$" follows "#".
        )
        return (kind.from_item(item) for item in items if item["sk"]["S"] != after)

    def is_empty(self, job: str) -> bool:
        return not self._table.has_any("#pk = :partition", partition=_partition(job))

    def add_edges(self, job: str, round_: int, edges: Iterable[Edge]) -> Iterator[Write]:
        """Pack many edges into each item, since a table has more of them than it has runs."""
        lines: dict[str, list[str]] = defaultdict(list)
        for source, target in edges:
            lines[_bucket(source)].append(source[-_SOURCE_DIGITS:] + target)
        for bucket, of_bucket in lines.items():
            partition, prefix = _edges_key(job, round_, bucket)
            for packed in batches(of_bucket, _EDGES_AN_ITEM):
                yield put(new_item("edges", (partition, prefix + new_token()[:16]), edges="\n".join(packed)))

    def targets(self, job: str, round_: int, source: str) -> list[str]:
        """Return the targets of a source's edges. Call it only once the round has read the whole table."""
        partition, prefix = _edges_key(job, round_, _bucket(source))
        bucket = self._buckets.get(partition + prefix)
        if bucket is None:
            bucket = self._read_bucket(partition, prefix)
            self._buckets.put(partition + prefix, bucket, min(len(bucket) + 100, 100_000))
        return sorted(set(bucket.get(source[-_SOURCE_DIGITS:], ())))

    def _read_bucket(self, partition: str, prefix: str) -> dict[str, list[str]]:
        """Return the targets of a bucket's edges, by the last digits of their sources."""
        condition = "#pk = :partition AND begins_with(#sk, :prefix)"
        targets = defaultdict(list)
        for item in self._table.query(condition, partition=partition, prefix=prefix):
            for line in item["edges"]["S"].split("\n"):
                targets[line[:_SOURCE_DIGITS]].append(line[_SOURCE_DIGITS:])
        return targets

    def remove(self, job: str) -> None:
        self._table.commit(delete(_key(job, "arguments")))  # From here on, nothing more is added.
        may_have_edges = next(self.notes(job, SEGMENT), None) is not None
        if may_have_edges:
            partitions = [_edge_partition(job, shard) for shard in range(_EDGE_PARTITIONS)]
            in_parallel(self._table.delete_partition, partitions)
        self._table.delete_partition(_partition(job))


def _transactions(writes: Iterable[Write]) -> Iterator[list[Write]]:
    """Split writes into batches that each fit in a transaction, with room for one more write."""
    batch: list[Write] = []
    size = 0
    for write in writes:
        own_size = len(repr(write.request).encode())
        if len(batch) == MAX_WRITES - 1 or size + own_size > _TRANSACTION_BYTES:
            yield batch
            batch = []
            size = 0
        batch.append(write)
        size += own_size
    if batch:
        yield batch

"""A job's own partition: its arguments, and what it has found. All of it is removed when the job ends.

An erasure that leaves a live run copies what it knows of that run to a partition of *leftovers*, for the next erasure.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from crux_cloud._codec import digest

from .items import EXISTS, ItemKey, Record, Write, assign, put, storable, stored_as
from .table import Table


@storable
class JobRecord(Record):
    """The arguments aren't the run's input, which is kept, because a match may name a person."""

    kind: ClassVar[str] = "job"

    job: str = stored_as("job")
    arguments: str = stored_as("arguments")
    is_paused: bool = stored_as("paused", absent=False)

    @property
    def item_key(self) -> ItemKey:
        return _key(self.job, "arguments")


@storable
class Finding(Record):
    """Something that an erasure is to act on, or must remember."""

    kind: ClassVar[str] = "finding"

    job: str = stored_as("job")
    topic: str = stored_as("topic")
    id: str = stored_as("id")
    is_shared: bool = stored_as("shared", absent=False)
    """Only some of this run's data is to go."""
    is_root: bool = stored_as("root", absent=False)
    """It wasn't found by its cause, so what it caused may have been passed over."""
    words: frozenset[int] = stored_as("words", absent=frozenset())
    source: str | None = stored_as("source", absent=None)

    @property
    def item_key(self) -> ItemKey:
        return _key(self.job, f"f#{self.topic}#{self.id}")


def leftovers_of(arguments: Mapping[str, Any]) -> str:
    """It stands in for a job's id. Erasures with the same match share it, whatever their patterns."""
    what = arguments.get("match") or [arguments.get(name) for name in ("pattern", "run", "machine", "id")]
    return f"left#{digest(what)}"


def _key(job: str, sort: str) -> ItemKey:
    return (f"job#{job}", sort)


class Worklists:
    def __init__(self, table: Table) -> None:
        self._table = table

    def create(self, record: JobRecord) -> Write:
        return put(record.to_item())

    def job(self, job: str) -> JobRecord | None:
        return self._table.load(JobRecord, _key(job, "arguments"))

    def set_paused(self, job: str, *, is_paused: bool) -> Write:
        return assign(_key(job, "arguments"), {"paused": is_paused or None}, EXISTS)

    def add(self, findings: Iterable[Finding]) -> None:
        self._table.write_many(put(finding.to_item()) for finding in findings)

    def get_many(self, job: str, wanted: Iterable[tuple[str, str]]) -> Iterator[Finding]:
        """By topic and id."""
        return self._table.load_many(Finding, (Finding(job, topic, id_).item_key for topic, id_ in wanted))

    def listed(self, job: str, topic: str | None, before: str = "", page: int = 100) -> Iterator[Finding]:
        """The highest id first."""
        partition, low = _key(job, f"f#{topic}#" if topic else "f#")
        condition, high = "#pk = :partition AND #sk BETWEEN :low AND :high", low + before if before else f"{low[:-1]}$"
        items = self._table.query(condition, descending=True, page=page, partition=partition, low=low, high=high)
        return (finding for finding in map(Finding.from_item, items) if finding.id != before)

    def remove(self, job: str) -> None:
        self._table.delete_partition(_key(job, "")[0])

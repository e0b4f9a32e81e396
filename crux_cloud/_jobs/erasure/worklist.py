"""What an erasure has found so far. It is in the table, so a page needs no more memory however much that is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from crux_cloud._store import Finding, Store

_READ_WHOLE = 300


class Topic:
    EVENT = "event"
    RUN = "run"
    DATA = "data"
    """That of a machine's instance."""
    NEEDED = "needed"
    """An event that a live run still reads."""
    NEWS = "news"
    """That a search has found something. A page that is repeated after a crash would find nothing new."""


class Worklist:
    """For one page."""

    def __init__(self, store: Store, job: str, search: int, leftovers: str) -> None:
        self._worklists = store.worklists
        self.job = job
        self._search = search
        self._leftovers = leftovers
        self._known: dict[tuple[str, str], Finding | None] = {}
        self._added: dict[tuple[str, str], Finding] = {}

    @cached_property
    def _is_all_known(self) -> bool:
        """Most are short, and one request then answers every question."""
        first = list(islice(self._worklists.listed(self.job, None, page=_READ_WHOLE + 1), _READ_WHOLE + 1))
        self._known = {(each.topic, each.id): each for each in first} | self._known
        return len(first) <= _READ_WHOLE

    def read_ahead(self, topic: str, ids: Iterable[str | None]) -> None:
        wanted = [] if self._is_all_known else [(topic, id_) for id_ in ids if id_ and (topic, id_) not in self._known]
        found = {(each.topic, each.id): each for each in self._worklists.get_many(self.job, wanted)}
        for key in wanted:
            self._known.setdefault(key, found.get(key))

    def get(self, topic: str, id_: str | None) -> Finding | None:
        self.read_ahead(topic, [id_])
        return self._known.get((topic, id_ or ""))

    def add(self, topic: str, id_: str, **fields: Any) -> None:
        """It may change a finding, too."""
        old = self.get(topic, id_)
        new = replace(old or Finding(self.job, topic, id_), **fields)
        if new != old:
            self._known[topic, id_] = self._added[topic, id_] = new

    def leave(self, topic: str, ids: Sequence[str | None]) -> None:
        """Keep their findings for the next erasure, which won't find them by what this one erases."""
        self.read_ahead(topic, ids)
        found = filter(None, (self.get(topic, id_) for id_ in dict.fromkeys(ids)))
        self._worklists.add(replace(each, job=self._leftovers, is_root=False) for each in found)

    def left_over(self, topic: str, before: str) -> Iterator[Finding]:
        return self._worklists.listed(self._leftovers, topic, before)

    def save(self) -> None:
        found = [each for each in self._added.values() if each.topic != Topic.NEEDED]
        news = {"any": bool(found), "roots": any(each.is_root for each in found)}
        self._worklists.add(Finding(self.job, Topic.NEWS, f"{self._search} {it}") for it in news if news[it])
        self._worklists.add(self._added[key] for key in sorted(self._added))
        self._added.clear()

    def search_found(self, what: str) -> bool:
        """`any` finding, or `roots`."""
        return self.get(Topic.NEWS, f"{self._search} {what}") is not None

    def listed(self, topic: str, before: str) -> Iterator[Finding]:
        return self._worklists.listed(self.job, topic, before)

"""Following a run: its updates after a cursor, read from the run's item and its chunks. It writes nothing."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from crux_cloud._codec import digest
from crux_cloud._errors import RunError
from crux_cloud._events import Bus
from crux_cloud._store import Entry, RunRecord
from crux_cloud._types import Update, UpdateKind
from crux_cloud._workflows.lease import resets_owed

from .finding import find_run, require_run
from .polling import moments_to_look

# A page must fit in one answer of the API, and be read in a moment.
_PAGE_ENTRIES = 1000
_PAGE_BYTES = 256 * 1024
_PAGE_RUNS = 50
_CURSOR = re.compile(r"([0-9a-f]{32})\.([0-9]{1,9})\.([0-9a-f]{0,12})(?:\.end([0-9]{1,9}))?")


class _Cursor(NamedTuple):
    """How far a follower has got."""

    run: str
    entries: int = 0
    progress: str = ""
    """This is a digest of the last progress that it was given."""
    end: int | None = None
    """It was given the end that the run had after this many retries."""

    def __str__(self) -> str:
        return f"{self.run}.{self.entries}.{self.progress}" + ("" if self.end is None else f".end{self.end}")

    @classmethod
    def parse(cls, text: object, run_id: str) -> _Cursor:
        found = _CURSOR.fullmatch(text) if isinstance(text, str) else None
        if found is None:
            raise _invalid_cursor(run_id)
        run, entries, progress, end = found.groups()
        return cls(run, int(entries), progress, None if end is None else int(end))


def _invalid_cursor(run_id: str) -> RunError:
    message = f"This is no cursor of run {run_id}. Give the `cursor` of one of its updates, or none to begin anew."
    return RunError(message, code="invalid_cursor", run_id=run_id)


class Follower:
    """Reads the updates of a run and its successors, a page at a time."""

    def __init__(
        self,
        bus: Bus,
        run: RunRecord,
        after: str | None,
        final: Callable[[RunRecord], Any],
        may_see: Callable[[RunRecord], bool] = lambda _run: True,
    ) -> None:
        """`run` has just been read. `final` makes the value of the `end` from the last run that it `may_see`."""
        self._followed = run.id
        self._may_see = may_see
        self._bus = bus
        self._final = final
        self._cursor = _Cursor(run.id) if after is None else _Cursor.parse(after, run.id)
        self._just_read: RunRecord | None = self._run_of_cursor(run)
        self.is_over = False
        """Whether the `end` has been given."""
        self.has_more = False
        """Whether the last page was full."""

    def _run_of_cursor(self, followed: RunRecord) -> RunRecord:
        """Return the followed run or one of its successors. A cursor must lead to no other."""
        run_id = self._cursor.run
        if run_id == followed.id:
            return followed
        later = find_run(self._bus, run_id) if run_id > followed.id else None
        if later is None or later.first != (followed.first or followed.id) or not self._may_see(later):
            raise _invalid_cursor(followed.id)
        return later

    @property
    def cursor(self) -> str:
        """Return the cursor to go on from. It also moves past runs that have no updates."""
        return str(self._cursor)

    def read(self) -> list[Update]:
        """Return the next updates, without waiting for any. After an error it can be called again."""
        run, self._just_read = self._just_read, None
        page = _Page(self._cursor)
        is_over = False
        for _ in range(_PAGE_RUNS):
            run = run or require_run(self._bus, page.cursor.run)
            if not self._may_see(run):  # Its worker has given it other tags.
                raise _invalid_cursor(self._followed)
            if not self._catch_up(run, page) or not run.ended:
                break
            successor = require_run(self._bus, run.continued_as) if run.continued_as else None
            if successor is None or not self._may_see(successor):
                if page.cursor.end != run.retries:
                    page.add("end", None, self._final(run), page.cursor._replace(end=run.retries))
                is_over = True
                break
            page.cursor, run = _Cursor(successor.id), successor
        else:
            page.is_full = True
        self._cursor, self.is_over, self.has_more = page.cursor, is_over, page.is_full
        return page.updates

    def wait(self, millis: float) -> list[Update]:
        """Read until there are updates, the `end` has been given, or the time is up."""
        for _ in moments_to_look(millis):
            updates = self.read()
            if updates or self.is_over or self.has_more:
                return updates
        return []

    def __iter__(self) -> Iterator[Update]:
        yield from self.read()
        while not self.is_over:
            yield from self.read() if self.has_more else self.wait(math.inf)

    def _catch_up(self, run: RunRecord, page: _Page) -> bool:
        """Add the run's chunks, resets and progress to the page. Returns whether those are all that it has so far."""
        if page.cursor.end == run.retries and run.ended:
            return True
        stored = 0 if run.erased_by else run.chunk_entries
        for entry in chain(self._bus.store.chunks.read(run.id, page.cursor.entries, stored), self._resets(run, page)):
            if page.cursor.entries >= run.progress_after:
                page.add_progress(run)
            if not page.add_entry(entry):
                return False
        if page.cursor.entries < stored:  # A read can see the count of a batch before the batch.
            return False
        page.add_progress(run)
        return True

    def _resets(self, run: RunRecord, page: _Page) -> Iterator[Entry]:
        """Yield the resets of a run that ended before a worker could store them. A retry would store the same."""
        given = page.cursor.entries - run.chunk_entries
        if run.ended and not run.erased_by and run.unsettled_from is not None and given >= 0:
            store = self._bus.store
            yield from resets_owed(store, run, store.steps.read(run.journal_id))[given:]


class _Page:
    def __init__(self, cursor: _Cursor) -> None:
        self.cursor = cursor
        self.updates: list[Update] = []
        self.is_full = False
        self._size = 0

    def add(self, kind: UpdateKind, step: str | None, value: Any, cursor: _Cursor) -> None:
        self.cursor = cursor
        self.updates.append(Update(kind, step, value, str(cursor), cursor.run))

    def add_progress(self, run: RunRecord) -> None:
        seen = digest(run.progress)[:12] if run.progress else ""
        if run.progress and seen != self.cursor.progress:
            self.add("progress", None, json.loads(run.progress), self.cursor._replace(progress=seen, end=None))

    def add_entry(self, entry: Entry) -> bool:
        """Add a chunk or a reset, and return True, unless the page is full."""
        self.is_full = len(self.updates) >= _PAGE_ENTRIES or self._size >= _PAGE_BYTES
        if not self.is_full:
            self._size += entry.size
            cursor = self.cursor._replace(entries=self.cursor.entries + 1, end=None)
            self.add("reset" if entry.text is None else "chunk", entry.step, json.loads(entry.text or "null"), cursor)
        return not self.is_full

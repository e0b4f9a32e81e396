"""A map's root: it shares out the items and the room among pages, decides whether the map fails, and joins the outputs.

A page has the room that the unfinished items of the pages before it leave. Their number only falls, so a tally that is
out of date can't give a page too much. After a retry, a page may have items to try again while later pages still have
live children, and those count too.
"""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple, NoReturn

from crux_cloud._codec import (
    MAX_BYTES,
    compact_json,
    decode_in_pieces,
    decode_input,
    decode_result,
    encode_input,
    encode_result,
    join_outcomes,
)
from crux_cloud._events import Bus
from crux_cloud._store import INLINE_BYTES, MAP_PAGE, MapTally, MapTerms, RunRecord, StepRecord, copy_with
from crux_cloud._util import in_parallel
from crux_cloud._workflows.declaring import Definition
from crux_cloud._workflows.journal import blame, error_of, failed_by_a_bug, read_failure, step_number
from crux_cloud._workflows.replay import Begin, Branch, Defer, Pause, Plan, Save, StoreWork
from crux_cloud._workflows.steps import start_child, with_outcome

from .layout import items_of_page, new_record, page_count, page_position, share_position
from .page import HALTED, ITEMS_FAILED
from .repeats import pair_with_earlier
from .rounds import is_due_again, mark_for_retry, read_in_this_round, resume

_PAGE = Definition(MAP_PAGE, lambda _step, _input: None)
"""This serves only to create the run."""


class _Page(NamedTuple):
    """A page that has been started."""

    number: int
    record: StepRecord
    tally: MapTally


def plan_root(branch: Branch, bus: Bus) -> Plan[str]:
    yield Begin()
    branch.unreached = None  # It finds its records by their positions.
    return (yield from _Root(branch, bus).go_on())


class _Root:
    def __init__(self, branch: Branch, bus: Bus) -> None:
        self._branch = branch
        self._bus = bus
        self._store = branch.store
        self._lease = branch.lease
        self._journal = branch.lease.journal
        self._terms = MapTerms.read(branch.lease.run.map_terms)
        self._page_count = page_count(self._terms.total)
        self._most_inline = INLINE_BYTES // self._page_count
        """Shares and outputs that are larger go to S3, so that the journal's size doesn't follow theirs."""
        self._live: dict[int, RunRecord] = {}
        """By number, the live pages that this replay has read."""

    def go_on(self) -> Plan[str]:
        yield from self._share_out()
        yield from self._look_at_pages()
        pages = self._pages()
        is_too_large = self._terms.keep_outputs and sum(page.tally.output_bytes for page in pages) > MAX_BYTES
        culprit = self._culprit(pages)
        if is_too_large or culprit:
            is_bug = is_too_large or any(map(self._has_a_bug, pages))
            if is_bug and self._journal.open:  # Otherwise the failure cancels them.
                yield from self._halt_pages()
            elif culprit and not is_too_large:
                self._fail(culprit, pages, is_bug=is_bug)
            else:
                self._refuse_outputs(pages)
        elif sum(page.record.status == "completed" for page in pages) == self._page_count:
            return str((yield StoreWork(partial(self._outcomes, pages))))
        else:
            yield from self._give_room(pages)
        if not self._journal.open or any(position in self._lease.wakeups for position in self._journal.open):
            self._branch.suspend_with_work_left()
        yield Pause(self._journal.records[min(self._journal.open)], until_woken=True)
        raise AssertionError("A pause has no answer.")

    def _share_out(self) -> Plan[None]:
        """Record each page's share, so that the whole list is read only once."""
        run, records = self._lease.run, self._journal.records
        if share_position(self._page_count - 1) in records:
            return
        whole = yield StoreWork(lambda: self._store.values.read_once(self._store.runs.stored_input(run) or ""))
        given, items = decode_in_pieces(whole, "items")
        earlier = {}
        if run.repeats:
            earlier = yield StoreWork(partial(pair_with_earlier, self._store, run, decode_input(whole)["items"]))
        for number in range(self._page_count):
            indexes = items_of_page(number, self._terms.total)
            its_items = list(islice(items, len(indexes)))
            if share_position(number) in records:
                continue
            yield Begin()
            share = {
                "workflow": given["workflow"],
                "items": its_items,
                "earlier": {str(index): earlier[index] for index in indexes if index in earlier},
            }
            text = encode_result(share, "A share of the items", lambda: None)
            stored = yield StoreWork(partial(self._store.values.keep, text, run.id, self._most_inline))
            record = new_record(run, share_position(number), f"share {number}", "run")
            yield Save(record.revised(status="completed", result=stored))

    # What the pages have done

    def _page_at(self, record: StepRecord) -> _Page:
        number = step_number(record.position) - self._page_count - 1
        tally = MapTally.read(record.tally, len(items_of_page(number, self._terms.total)))
        return _Page(number, record, tally.after_a_retry() if is_due_again(self._branch, record) else tally)

    def _pages(self) -> list[_Page]:
        after_the_shares = self._journal.following(share_position(self._page_count - 1), self._page_count)
        return list(map(self._page_at, after_the_shares))

    def _open_pages(self) -> list[_Page]:
        return [self._page_at(self._journal.records[position]) for position in sorted(self._journal.open)]

    def _look_at_pages(self) -> Plan[None]:
        """Read the pages that have news, and those that may need more room."""
        for page in self._open_pages():
            if page.record.status == "retrying":  # It is looked at once it has been resumed.
                self._lease.wakeups.handled(page.record.position)
            elif page.record.position in self._lease.wakeups or page.tally.waiting:
                yield from self._look_at(page)

    def _look_at(self, page: _Page) -> Plan[None]:
        record, run = yield from read_in_this_round(self._branch, page.record)
        if record.finished:
            return
        tally = MapTally.read(run.progress, MapTerms.read(run.map_terms).size)
        culprits_error = record.error if tally.culprit else None
        if tally.culprit and (tally.culprit != page.tally.culprit or not record.error):
            (item,) = yield StoreWork(lambda: list(self._store.steps.get_many(run.journal_id, [tally.culprit])))
            culprits_error = item.error
        if run.live:
            self._live[page.number] = run
            if tally != page.tally:
                yield Save(record.revised(error=culprits_error).with_tally(tally))
            return
        ended = yield from with_outcome(self._branch, self._bus, record, run, most_inline=self._most_inline)
        if ended.status == "completed":
            ended, tally = copy_with(ended, error=None), tally._replace(running=0, waiting=0)
        elif (reason := read_failure(run.error or "{}")).code not in (HALTED, ITEMS_FAILED):
            tally = tally._replace(is_broken=True)
        elif culprits_error:  # A cancel goes on to the children of a step that a bug has failed.
            ended = copy_with(ended, error=compact_json(json.loads(culprits_error) | {"is_bug": reason.is_bug}))
        yield Save(ended.with_tally(tally))

    # Room

    def _terms_of(self, number: int, room: int, bytes_elsewhere: int) -> MapTerms:
        indexes = items_of_page(number, self._terms.total)
        return self._terms._replace(first=indexes.start, size=len(indexes), room=room, bytes_elsewhere=bytes_elsewhere)

    def _give_room(self, pages: list[_Page]) -> Plan[None]:
        room = self._terms.room
        output_bytes = sum(page.tally.output_bytes for page in pages)
        running_later = sum(page.tally.running for page in pages)
        for number, record, tally in pages:
            running_later -= tally.running
            its_room = max(room - running_later, 0)
            if record.status != "completed" and (its_room or tally.running):
                terms = self._terms_of(number, its_room, output_bytes - tally.output_bytes)
                yield from self._give_room_to(_Page(number, record, tally), terms)
            room -= tally.unfinished
        for number in range(len(pages), self._page_count):
            if room <= 0:
                return
            terms = self._terms_of(number, room, output_bytes)
            yield from self._start_page(number, terms)
            room -= terms.size

    def _give_room_to(self, page: _Page, terms: MapTerms) -> Plan[None]:
        record, live = page.record, self._live.get(page.number)
        if is_due_again(self._branch, record):
            yield Begin()
            ended = yield StoreWork(partial(self._store.runs.require, record.child or ""))
            record = yield from mark_for_retry(self._branch, record.with_tally(page.tally), ended)
        if record.status == "retrying":
            yield from resume(self._branch, record, terms)
        elif live and page.tally.waiting:
            present = MapTerms.read(live.map_terms)
            if present._replace(bytes_elsewhere=terms.bytes_elsewhere) != terms:
                yield from self._set_terms(live, terms)

    def _set_terms(self, page: RunRecord, terms: MapTerms) -> Plan[None]:
        if not (yield StoreWork(partial(self._store.commit_if, self._store.runs.set_map_terms(page, terms.write())))):
            self._lease.wakeups.add(page.parent_position)

    def _start_page(self, number: int, terms: MapTerms) -> Plan[None]:
        yield Begin(has_effects=True)
        share = self._journal.records[share_position(number)]
        recorded = yield StoreWork(partial(self._store.values.read_once, share.result or ""))
        text = encode_input(decode_result(recorded), "")
        name = f"items {terms.first}-{terms.first + terms.size - 1}"
        record = new_record(self._lease.run, page_position(number, terms.total), name, "invoke")
        started, page = yield from start_child(self._branch, self._bus, record, _PAGE, text, map_terms=terms)
        yield Defer(started, page.writes)

    # Its end

    def _culprit(self, pages: list[_Page]) -> _Page | None:
        """Return the page whose failure is the map's, if the map is to fail now."""
        with_failures = [page for page in pages if page.tally.failed and page.record.status != "completed"]
        if with_failures and self._terms.fail_fast:
            return with_failures[0]
        if broken := [page for page in pages if page.tally.is_broken]:
            return broken[0]
        ended = [page for page in pages if page.record.finished and not is_due_again(self._branch, page.record)]
        halted = [page for page in ended if page.record.status == "failed" and page.tally.unfinished]
        if len(ended) == self._page_count or halted:
            return next(iter(halted or [page for page in ended if page.record.status == "failed"]), None)
        return None

    def _has_a_bug(self, page: _Page) -> bool:
        if page.record.status == "completed" or is_due_again(self._branch, page.record):
            return False
        return page.tally.has_bug or failed_by_a_bug(page.record)

    def _halt_pages(self) -> Plan[None]:
        """Have each page end without cancelling its children, since a bug undoes nothing."""
        for page in self._open_pages():
            if page.record.status == "retrying":
                yield from resume(self._branch, page.record, self._terms_of(page.number, 0, 0)._replace(is_halted=True))
                continue
            if page.number not in self._live:
                yield from self._look_at(page)
            live = self._live.get(page.number)
            if live and not (terms := MapTerms.read(live.map_terms)).is_halted:
                yield from self._set_terms(live, terms._replace(is_halted=True))

    def _fail(self, culprit: _Page, pages: list[_Page], *, is_bug: bool) -> NoReturn:
        error = error_of(culprit.record)
        message = str(error)
        if culprit.tally.culprit and not culprit.tally.is_broken:
            index = items_of_page(culprit.number, self._terms.total)[step_number(culprit.tally.culprit) - 1]
            failed = sum(page.tally.failed for page in pages)
            message = f"{message} (That was item {index}. In all, {failed:,} of {self._terms.total:,} items failed.)"
        failure = replace(read_failure(culprit.record.error or "{}"), message=message, is_bug=is_bug)
        blame(error, culprit.record.position, failure)
        raise error

    def _refuse_outputs(self, pages: list[_Page]) -> NoReturn:
        done = sum(page.tally.done for page in pages)
        self._branch.abort(
            "too_large",
            f"The outputs of {done:,} of the {self._terms.total:,} items are already over the limit of {MAX_BYTES:,} "
            "bytes, so no more children are started. Nothing is undone, and each child keeps its output. Give the map "
            "keep_outputs=False, and retry the run to have it go on with the rest. For results of this size, have each "
            "child put its data in S3 and return the key.",
        )

    def _outcomes(self, pages: list[_Page]) -> str:
        return join_outcomes(in_parallel(self._store.values.read_once, [page.record.result or "" for page in pages]))

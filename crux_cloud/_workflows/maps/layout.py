"""Where the journals of a map's root and pages keep what.

A root has first a record for each page's *share* of the items, and then one for each page. A page has one for each
item. Their positions follow from their numbers, so these runs find a record without going through those before it.
"""

from __future__ import annotations

from crux_cloud._store import RunRecord, StepRecord
from crux_cloud._util import now_millis
from crux_cloud._workflows.journal import MAIN, position_at

PAGE_SIZE = 250
"""Stored runs depend on it, so it can never change."""


def page_count(total: int) -> int:
    return -(-total // PAGE_SIZE)


def page_of(index: int) -> int:
    return index // PAGE_SIZE


def items_of_page(number: int, total: int) -> range:
    return range(number * PAGE_SIZE, min((number + 1) * PAGE_SIZE, total))


def share_position(number: int) -> str:
    return position_at(MAIN, 1 + number)


def page_position(number: int, total: int) -> str:
    return position_at(MAIN, 1 + page_count(total) + number)


def item_position(index: int) -> str:
    return position_at(MAIN, 1 + index % PAGE_SIZE)


def new_record(run: RunRecord, position: str, name: str, method: str) -> StepRecord:
    return StepRecord(run.id, position, name, method, now_millis(), round=run.retries)

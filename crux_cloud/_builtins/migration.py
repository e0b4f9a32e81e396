"""The job that goes through a table which an earlier release has used, and brings its items up to date."""

from __future__ import annotations

from typing import Any

from crux_cloud._store import Store, list_a_page
from crux_cloud._workflows import Page


def migrate_a_page(store: Store, state: dict[str, Any]) -> Page:
    count, next_start = list_a_page(store, state.get("start"))
    progress = {"items": state.get("items", 0) + count}
    return Page(progress | {"start": next_start}, progress, is_last=next_start is None)

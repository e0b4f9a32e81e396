"""Listing what release 0.1 stored and left unlisted: machines' instances, and names whose stream records were lost."""

from __future__ import annotations

from typing import Any

from crux_cloud._store.dynamodb import expressions
from crux_cloud._store.machines import MachineRecord
from crux_cloud._store.store import Store
from crux_cloud._util import in_parallel

_READ = ("kind", "name", "workflow", "machine", "id", "state", "listing")


def list_a_page(store: Store, start: dict[str, Any] | None) -> tuple[int, dict[str, Any] | None]:
    """List what one page of the table has left unlisted. Return how many items it has, and the next page's start."""
    projection = expressions({"ProjectionExpression": ", ".join(f"#{name}" for name in _READ)}, {})
    items, following = store.table.scan(start, Limit=1000, **projection)
    found = [{name: value.get("S", "") for name, value in item.items()} for item in items]
    store.catalog.note("events", (item["name"] for item in found if item.get("kind") == "event"))
    store.catalog.note("workflows", (item["workflow"] for item in found if item.get("kind") == "run"))
    machines = [
        MachineRecord(item["machine"], item["id"], item["state"], created="", version=0, listing=item.get("listing"))
        for item in found
        if item.get("kind") == MachineRecord.kind
    ]
    in_parallel(store.machines.mend_listing, machines)
    return len(items), following

"""The requests of `crux verify` that no other code makes."""

from __future__ import annotations

from collections.abc import Iterable

from crux_cloud._services import call_aws
from crux_cloud._store.dynamodb import IS_NEW, RefusedError, delete, key_item, new_item, put, update
from crux_cloud._store.limits import WaitQueue
from crux_cloud._store.store import Store
from crux_cloud._util import in_parallel

_WRITERS = 12


def has_a_date_header(store: Store) -> bool:
    reply = call_aws("dynamodb", "get_item", {"TableName": store.table.name, "Key": key_item(("clock", "clock"))})
    return "date" in reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})


def contend(store: Store, token: str) -> tuple[int, bool]:
    """Have many transactions want one item. Returns how many conflicts they met, and whether all came out right."""
    table, shared, conflicts = store.table, (f"verify#{token}", "shared"), []

    def count_once(writer: int) -> None:
        writes = [
            update(shared, "ADD #total :one", None, one=1),
            put(new_item("probe", (shared[0], str(writer))), IS_NEW),
        ]
        budget = table.budget()
        while True:
            try:
                return table.try_commit(writes, budget)
            except RefusedError as refusal:
                if refusal.failed.get(writes[1]):  # A refusal must bring the item that stood in the way.
                    return None
                conflicts.append(writer)
                budget.wait("the transaction kept conflicting")

    try:
        in_parallel(count_once, [*range(_WRITERS), *range(_WRITERS)], 2 * _WRITERS)
        return len(conflicts), (table.get(shared) or {}).get("total") == {"N": str(_WRITERS)}
    finally:
        table.delete_partition(shared[0])


def forget(store: Store, event_names: Iterable[str], queue: WaitQueue) -> None:
    """For names that no event has any more, and a line that no run is in."""
    keys = (key for name in event_names for key in ((f"shapes#{name}", "shapes"), ("catalog#events", name)))
    store.write_many(map(delete, keys))
    store.table.delete_partition(f"line#{queue.id}")

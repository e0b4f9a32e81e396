"""After a repair has taken a map back: which earlier child each item's new one repeats, so that it keeps its keys.

Items may have been added, removed or sorted, so each is paired with an equal one wherever that stood. Only then is a
changed item paired with the one that had its place.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from crux_cloud._codec import decode_result, encode_input, input_digest
from crux_cloud._store import JournalId, MapTerms, RunRecord, StepRecord, Store
from crux_cloud._workflows.journal import input_reader

from .layout import item_position, page_count, page_of, page_position, share_position

EarlierItem = list[Any]
"""The id of an earlier root, the number of its items, and the index of one of them."""


def pair_with_earlier(store: Store, root: RunRecord, items: Sequence[Any]) -> dict[int, EarlierItem]:
    """Return, by index, the earlier item that each of these stands for, if it has one."""
    if not root.repeats:
        return {}
    identities = list(map(_identity, items))
    paired: dict[int, EarlierItem] = {}
    left_in_place: dict[int, EarlierItem] = {}
    for age, (earlier, its_items) in enumerate(_earlier_maps(store, root)):
        free: dict[str, deque[int]] = defaultdict(deque)
        for index, item in enumerate(its_items):
            free[_identity(item)].append(index)
        for index, identity in enumerate(identities):
            if equal := free.get(identity):
                paired.setdefault(index, [earlier.id, len(its_items), equal.popleft()])
        if age == 0:
            left_in_place = {at: [earlier.id, len(its_items), at] for indexes in free.values() for at in indexes}
    # A text or a number is an id, and another id is other work.
    may_have_changed = (at for at in left_in_place if at < len(items) and isinstance(items[at], dict | list | tuple))
    return {at: left_in_place[at] for at in may_have_changed} | paired


def _identity(item: Any) -> str:
    return input_digest(item, encode_input(item, "An item"))


def _earlier_maps(store: Store, root: RunRecord) -> Iterator[tuple[RunRecord, list[Any]]]:
    """Yield each earlier root that may have started children, with its items. The latest is first."""
    for earlier in store.runs.repeated_by(root):
        if earlier.erased_by:
            continue
        last_share = share_position(page_count(MapTerms.read(earlier.map_terms).total) - 1)
        if _record_at(store, earlier.id, last_share):
            yield earlier, input_reader(store, earlier)()["items"]


def earlier_child(store: Store, earlier: EarlierItem | None) -> str | None:
    """Return the child that was last started for an earlier item, or for the one that this in turn stood for."""
    while earlier:
        root_id, total, index = earlier
        page = _record_at(store, root_id, page_position(page_of(index), total))
        item = _record_at(store, page.child, item_position(index)) if page and page.child else None
        if item and item.child:
            child = store.runs.get(item.child)
            if child is None:  # Retention has removed it. Unless it had completed, its steps may have been undone.
                return item.child if item.has_result else None
            return child.first or child.id
        record = _record_at(store, root_id, share_position(page_of(index)))
        share = decode_result(store.values.read(record.result or "null")) if record else None
        earlier = share["earlier"].get(str(index)) if isinstance(share, dict) else None
    return None


def _record_at(store: Store, run_id: str, position: str) -> StepRecord | None:
    return next(iter(store.steps.get_many(JournalId(run_id), [position])), None)

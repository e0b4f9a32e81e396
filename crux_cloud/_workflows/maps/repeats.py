"""After a repair has taken a map back: which earlier child each item's new one repeats, so that it keeps its keys.

Items may have been added, removed or sorted, so each is paired with an equal one wherever that stood. A changed item is
paired with the one that had its value in a field such as an id, and only then with the one that had its place.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

from crux_cloud._codec import decode_result, encode_input, input_digest
from crux_cloud._store import JournalId, MapTerms, RunRecord, StepRecord, Store
from crux_cloud._workflows.journal import input_reader

from .layout import item_position, page_count, page_of, page_position, share_position

EarlierItem = list[Any]
"""The id of an earlier root, the number of its items, and the index of one of them."""
_Places = dict[int, int]
"""By an item's index, the index that it had in an earlier map."""


def pair_with_earlier(store: Store, root: RunRecord, items: Sequence[Any]) -> dict[int, EarlierItem]:
    """Return, by index, the earlier item that each of these stands for, if it has one."""
    identities = list(map(_identity, items))
    paired: dict[int, EarlierItem] = {}
    changed: dict[int, EarlierItem] = {}
    for age, (earlier, its_items) in enumerate(_earlier_maps(store, root)):
        free: dict[str, deque[int]] = defaultdict(deque)
        for index, item in enumerate(its_items):
            free[_identity(item)].append(index)
        for index, identity in enumerate(identities):
            if equal := free.get(identity):
                paired.setdefault(index, [earlier.id, len(its_items), equal.popleft()])
        if age == 0:
            left = {at for indexes in free.values() for at in indexes}
            places = _places_of_changed(items, its_items, set(range(len(items))) - paired.keys(), left)
            changed = {index: [earlier.id, len(its_items), at] for index, at in places.items()}
    return changed | paired


def _places_of_changed(items: Sequence[Any], earlier: Sequence[Any], unpaired: set[int], left: set[int]) -> _Places:
    """Find where the `unpaired` items stood before they changed, among the places that are `left`."""
    if not (unpaired and left):
        return {}
    by_id = {index: at for index, at in _places_by_id(items, earlier).items() if index in unpaired and at in left}
    in_place = (unpaired - by_id.keys()) & (left - set(by_id.values()))
    # A text or a number is an id, and another id is other work.
    return by_id | {at: at for at in in_place if isinstance(items[at], dict | list | tuple)}


def _places_by_id(items: Sequence[Any], earlier: Sequence[Any]) -> _Places:
    """Pair the items by the unique field that pairs the most. One that pairs no more than half may do so by chance."""
    now, before = _unique_fields(items), _unique_fields(earlier)
    pairings = (
        {index: before[field][value] for value, index in indexes.items() if value in before[field]}
        for field, indexes in now.items()
        if field in before
    )
    best: _Places = max(pairings, key=len, default={})
    return best if 2 * len(best) > min(len(items), len(earlier)) else {}


def _unique_fields(items: Sequence[Any]) -> dict[object, dict[object, int]]:
    """Return the fields in which every item has an id of its own, each with the items' indexes by their ids."""
    found: dict[object, dict[object, int]] = defaultdict(dict)
    for index, item in enumerate(items):
        if isinstance(item, dict | list | tuple):
            for field, value in item.items() if isinstance(item, dict) else enumerate(item):
                if isinstance(value, str | int | UUID):
                    found[field][value] = index
    return {field: indexes for field, indexes in found.items() if len(indexes) == len(items)}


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

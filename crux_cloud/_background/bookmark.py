"""How far the sweeps have got. It is stored, so that each sweep goes on where the last one stopped."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from crux_cloud._store import Store, from_stored, stored_as, to_stored
from crux_cloud._util import MINUTE, now_millis


@dataclass
class SweepProgress:
    """Where the two walks through the `due` index stand (see `due_walks.py`), and the renewal of dead letters."""

    first_walk: dict[str, Any] = stored_as("ahead")
    """By shard, the time and the id of the last entry that the walk has passed."""
    second_walk: dict[str, Any] = stored_as("behind")
    second_walk_at: int = stored_as("behind_at")
    """When the second walk next starts."""
    second_walk_until: int = stored_as("behind_until")
    """Where the second walk ends, which is where the first walk was a quarter of an hour before."""
    is_renewing: bool = stored_as("renewing", absent=False)
    """True if old dead letters may be left that the last sweep didn't get to."""


class Bookmark:
    """The progress as one sweep has read it, to be changed and saved."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = store.locks.get("sweep")
        stored = self._lock.cursor
        self.progress = from_stored(SweepProgress, json.loads(stored)) if stored else SweepProgress({}, {}, 0, 0)

    def save(self) -> None:
        cursor = json.dumps(to_stored(self.progress))
        if cursor != self._lock.cursor:
            self._lock = self._store.locks.note(self._lock, cursor)


def has_swept_lately(store: Store) -> bool:
    """Return whether the sweeper is running. Even an idle stack stores when its second walk is next due."""
    return Bookmark(store).progress.second_walk_at > now_millis() - 5 * MINUTE

"""What the runs that carry out a `step.map` tell one another: terms go down, and tallies come up.

The step's child is the map's *root*. Its children are *pages*, and each starts the children of a share of the items.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from crux_cloud._codec import compact_json

MAP_ROOT = "crux.map"
MAP_PAGE = "crux.map-page"


class MapTerms(NamedTuple):
    """What a root or a page is to do. Its parent keeps this in its item, as a list, so a new field goes last."""

    total: int
    """The whole map has this many items."""
    first: int
    """This is the index of the run's first item."""
    size: int
    room: int
    """This many of its items' children may be live at once."""
    fail_fast: bool
    return_exceptions: bool
    keep_outputs: bool
    is_halted: bool = False
    """The page is to end now, and to leave its children as they are."""
    bytes_elsewhere: int = 0
    """The other pages' outputs have at least this size."""

    @classmethod
    def read(cls, text: str | None) -> MapTerms:
        return cls(*json.loads(text or "[]")[: len(cls._fields)])

    def write(self) -> str:
        return compact_json(self)


class MapTally(NamedTuple):
    """How far a page has got. This is its `progress`, and the root's record of the page has a copy."""

    done: int = 0
    failed: int = 0
    running: int = 0
    waiting: int = 0
    """These items have yet to be started, or to be tried again."""
    output_bytes: int = 0
    culprit: str = ""
    """The failure at this position of the page's journal is the one to raise."""
    has_bug: bool = False
    is_broken: bool = False
    """The page itself has failed or been cancelled."""

    @classmethod
    def read(cls, text: str | None, size: int) -> MapTally:
        """Read the tally of a page of this many items. One that has yet to report, or is erased, has begun none."""
        fields: Any = json.loads(text or "null")
        if not isinstance(fields, dict):
            return cls(waiting=size)
        return cls(**{name: fields[name] for name in cls._fields if name in fields})

    def write(self) -> str:
        return compact_json({name: value for name, value in self._asdict().items() if value})

    @property
    def unfinished(self) -> int:
        return self.running + self.waiting

    def after_a_retry(self) -> MapTally:
        return MapTally(
            self.done, running=self.running, waiting=self.failed + self.waiting, output_bytes=self.output_bytes
        )

"""Following events as they are stored.

An id is made before its event commits, so a new event can sort below one that has been shown. Each poll therefore
lists the ids of the last minute again, as a wait does, and reads only the events that are new to it.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from crux_cloud._errors import CruxError
from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._util import id_bound
from crux_cloud.cli.output import remark

if TYPE_CHECKING:
    from crux_cloud.operations import FullEvent, Operator


_PAUSE = 1
_READ_AT_ONCE = 25


def follow_events(operator: Operator, pattern: str, since: int) -> Iterator[FullEvent]:
    """Yield each event once, from `since` milliseconds ago, without end."""
    listing = operator.event_ids(pattern=pattern)
    start = listing["now"] - since
    names = set(listing["names"])
    after = id_bound(min(start, listing["now"] - COMMIT_WINDOW))
    seen = {id_ for id_ in listing["ids"] if id_ < id_bound(start)}
    remark(f"Following {pattern} (Ctrl-C stops it)")
    failing = False
    while True:
        try:
            listing = operator.event_ids(pattern=pattern, after=after)
            ids = set(listing["ids"])
            # The relay lists a new name, and may be more than a minute behind.
            for name in set(listing["names"]) - names:
                ids.update(operator.event_ids(pattern=name, after=id_bound(start))["ids"])
            new = sorted(ids - seen)
            for at in range(0, len(new), _READ_AT_ONCE):
                for event in operator.read_events(ids=new[at : at + _READ_AT_ONCE])["events"]:
                    seen.add(event["id"])
                    yield event
        except CruxError as error:
            if not error.transient:
                raise
            if not failing:
                remark(f"{error} Still trying, from the same place.")
            failing = True
        else:
            failing = False
            after = max(after, id_bound(listing["now"] - COMMIT_WINDOW))
            names.update(listing["names"])
            seen = {id_ for id_ in seen if id_ > after}
        _pause()


def _pause() -> None:
    time.sleep(_PAUSE)

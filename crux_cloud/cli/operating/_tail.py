"""Following events as they are stored.

An id is made before its event commits, so a new event can sort below one that has been shown. Each poll therefore
lists the ids of the last minute again, as a wait does, and reads only the events that are new to it.
"""

import time
from collections.abc import Iterator

from crux_cloud._errors import CruxError
from crux_cloud._events import COMMIT_WINDOW
from crux_cloud._util import id_bound

from ._connection import Call, Json
from ._output import remark

_PAUSE = 1
_READ_AT_ONCE = 25


def follow(call: Call, pattern: str, since: int) -> Iterator[Json]:
    """From `since` milliseconds ago, without end."""
    scan = call("event_ids", pattern=pattern)
    start = scan["now"] - since
    names = set(scan["names"])
    after = id_bound(min(start, scan["now"] - COMMIT_WINDOW))
    seen = {id_ for id_ in scan["ids"] if id_ < id_bound(start)}
    remark(f"Following {pattern} (Ctrl-C stops it)")
    failing = False
    while True:
        try:
            scan = call("event_ids", pattern=pattern, after=after)
            ids = set(scan["ids"])
            # The relay lists a new name, and may be more than a minute behind.
            for name in set(scan["names"]) - names:
                ids.update(call("event_ids", pattern=name, after=id_bound(start))["ids"])
            new = sorted(ids - seen)
            for at in range(0, len(new), _READ_AT_ONCE):
                for event in call("read_events", ids=new[at : at + _READ_AT_ONCE])["events"]:
                    seen.add(event["id"])
                    yield event
        except CruxError as error:
            if not error.transient:
                raise
            if not failing:
                remark(f"{error} Still trying, from the same place.")
            failing = True
        else:
            after, failing = max(after, id_bound(scan["now"] - COMMIT_WINDOW)), False
            names.update(scan["names"])
            seen = {id_ for id_ in seen if id_ > after}
        _pause()


def _pause() -> None:
    time.sleep(_PAUSE)

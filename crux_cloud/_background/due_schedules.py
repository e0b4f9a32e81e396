"""The sweeper's walk through the schedules that are due.

It starts from the beginning each minute, since a schedule's next tick may be only seconds away when it is put. A due
check moves its schedule on, so the walk meets again only those whose check was lost.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, islice, takewhile
from typing import Any

from crux_cloud._errors import StoreError
from crux_cloud._schedules import check_due_schedules
from crux_cloud._services import Queue, batches
from crux_cloud._store import DueSchedule
from crux_cloud._util import MINUTE, SECOND, in_parallel, now_millis
from crux_cloud._workflows import Workflows

from .due_runs import LOOK_AHEAD
from .due_walks import BATCH

CROWD = 1000
"""If this many ticks are near, their runs are stored early. Fewer take the table only a second or two."""
MOST_FOR_A_SHARD = 6000
"""A sweep takes this many schedules for each shard. With a tag each, that is 60% of a new table's write capacity."""

_LONGEST_WALK = 25 * SECOND  # The timers of runs need the rest of the sweep.
_BATCHES_A_REQUEST = 4  # More batches of the longest ids would be too large for SQS.


def walk_schedules(workflows: Workflows, check_queue: Queue, has_time: Callable[[], bool]) -> None:
    """Have the ticks that have come started, and if a crowd of ticks is near, have their runs stored early."""
    schedules = workflows.bus.store.schedules
    now = now_millis()
    shard_count = schedules.shard_count()
    most = MOST_FOR_A_SHARD * shard_count
    near = islice(schedules.due(now + LOOK_AHEAD, shard_count), most)
    entries = list(takewhile(lambda _: has_time() and now_millis() < now + _LONGEST_WALK, near))
    come = [entry for entry in entries if entry.at <= now]
    coming = entries[len(come) :]
    if len(coming) < CROWD:
        coming = []

    split_at = len(come) - len(come) % BATCH
    at_once = (_message(batch) for batch in batches(come[:split_at], BATCH))
    # These are spread over the minute, which leaves some of the table's capacity to other work.
    spread = (
        _message(batch) | {"early_by": LOOK_AHEAD, "at": now + MINUTE * (len(come) + number * BATCH) // most}
        for number, batch in enumerate(batches(coming, BATCH))
    )
    in_parallel(check_queue.send, list(batches(chain(at_once, spread), _BATCHES_A_REQUEST)))
    if rest := come[split_at:]:
        try:
            check_due_schedules(workflows, [entry.id for entry in rest])
        except StoreError:  # The queue tries again at once. By the next sweep, a later tick may have taken its place.
            check_queue.send([_message(rest)])


def _message(batch: list[DueSchedule]) -> dict[str, Any]:
    # After a rollback, the sweeper of release 0.2 finds no runs to check in it, and does nothing.
    return {"visit": [], "schedules": [entry.id for entry in batch]}

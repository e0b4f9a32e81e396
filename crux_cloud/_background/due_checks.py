"""Due checks, which send timers and make up for any stream record or message that was lost.

Each kind of item in the `due` index has its check in a module of its own:

- runs, in `due_runs.py`
- the headers of wait queues and the entries of bundles, in `due_queues.py`

`check_due` is the one place that tells the kinds apart. The sweeper only passes their ids on. Schedules have shards of
their own in the index, and `due_schedules.py` walks through those.
"""

from __future__ import annotations

from collections.abc import Sequence

from crux_cloud._services import Queue
from crux_cloud._store import due_key, is_run
from crux_cloud._workflows import Workflows

from .due_queues import check_due_queues
from .due_runs import check_due_runs


def check_due(workflows: Workflows, run_queue: Queue, due_ids: Sequence[str]) -> None:
    """Give each item to the check for its kind. This is safe to repeat.

    An item that meets a fault holds up no other, and the fault is raised at the end.
    """
    run_ids = []
    queue_keys = []
    for due_id in due_ids:
        if is_run(due_id):
            run_ids.append(due_id)
        else:
            queue_keys.append(due_key(due_id))
    try:
        check_due_runs(workflows.bus.store, run_queue, run_ids)
    finally:
        check_due_queues(workflows, queue_keys)

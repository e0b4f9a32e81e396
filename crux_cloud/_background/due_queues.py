"""The due check of wait queues: a limit's queue is audited, and a bundle's queue is given a run to collect it."""

from __future__ import annotations

from functools import partial
from itertools import islice

from crux_cloud._limits import audit
from crux_cloud._store import BundleEntry, QueueKind, RunRecord, Store, WaitQueue
from crux_cloud._util import in_parallel
from crux_cloud._workflows import Journal, Workflows, check_due_bundle, has_started


def check_due_queues(workflows: Workflows, keys: list[tuple[str, str]]) -> None:
    """Check the wait queues whose headers or entries have these item keys."""
    store = workflows.bus.store
    headers, entries = store.wait_queues.get_due(keys)
    limit_headers = []
    due_entries: dict[WaitQueue, list[BundleEntry]] = {}
    for header in headers:
        if header.queue_kind in (QueueKind.BATCH, QueueKind.DEBOUNCE):
            due_entries[header.queue] = []
        else:
            limit_headers.append(header)
    for entry in entries:
        due_entries.setdefault(entry.queue, []).append(entry)

    checks = [partial(audit, store, workflows.limits, header, partial(_has_started, store)) for header in limit_headers]
    for queue, due in due_entries.items():
        checks.append(partial(check_due_bundle, store, workflows.definitions.get(queue.name), queue, due))
    in_parallel(lambda check: check(), checks)


def _has_started(store: Store, run: RunRecord) -> bool:
    journal = Journal(run)
    journal.add_all(islice(store.steps.read(run.journal_id), 1))
    return has_started(run, journal.has_steps_of_the_body)

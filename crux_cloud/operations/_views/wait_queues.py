"""The wait queues of limits, queued keys, pauses, batches and debounces."""

from __future__ import annotations

from itertools import chain, islice
from typing import NamedTuple, cast

from crux_cloud._limits import QueueState, place_of, waiting_since
from crux_cloud._store import QueueKind, QueueRead, RunRecord, Store, WaitQueue
from crux_cloud._util import in_parallel, time_of
from crux_cloud._workflows import queue_of_bundle
from crux_cloud.operations._results import BusiestWaitQueues, WaitQueueKind, WaitQueueSummary

from .common import to_timestamp

_COUNTED = 1000
_QUEUES_COMPARED = 500
_HEADERS_READ = 5000
_RUNS_SHOWN = 20
_TICKETS_ASKED_FOR_THE_KEY = 3
_KINDS_WITH_SLOTS = (QueueKind.SLOTS, QueueKind.KEY)
_KINDS_WITH_EVENTS = (QueueKind.BATCH, QueueKind.DEBOUNCE)


class _Usage(NamedTuple):
    """Who is in one wait queue."""

    read: QueueRead
    holding_runs: list[str]
    waiting_runs: list[str]
    arrivals: list[int]
    """The time since which each waiting ticket or event has waited."""


class _Busiest(NamedTuple):
    """The busiest wait queues of one kind and name."""

    name: str
    queues: list[WaitQueueSummary]
    are_all_compared: bool
    are_all_shown: bool


def busiest_wait_queues(
    store: Store, name: str | None, key: str | None, limit: int, run: RunRecord | None
) -> BusiestWaitQueues:
    """Return, of each kind and name, the `limit` keys with the largest backlogs. Those that `run` is in come first."""
    of_the_run = {queue.id: queue for queue in _queues_of_run(store, run)} if run else {}

    def busiest_of(kind: str, name: str) -> _Busiest:
        found = _likely_busiest_first(store, kind, name) if key is None else [WaitQueue.of(kind, name, key)]
        compared = {queue.id: queue for queue in found[: max(limit, _QUEUES_COMPARED)]}
        are_all_compared = len(compared) == len(found)
        compared |= {queue.id: queue for queue in of_the_run.values() if (queue.kind, queue.name) == (kind, name)}
        usages = in_parallel(lambda queue: _read_usage(store, queue), list(compared.values()))
        in_use = [usage for usage in usages if usage.holding_runs or usage.arrivals]
        in_use.sort(key=lambda it: (it.read.queue.id not in of_the_run, -len(it.arrivals), -len(it.holding_runs)))
        shown = in_parallel(lambda it: _summarize(store, it, has_run=it.read.queue.id in of_the_run), in_use[:limit])
        return _Busiest(name, shown, are_all_compared, are_all_shown=are_all_compared and len(in_use) <= limit)

    kinds_and_names = [(kind, each) for kind, each in store.wait_queues.names() if name in (None, each)]
    groups = in_parallel(lambda pair: busiest_of(*pair), kinds_and_names)
    queues = [queue for group in groups for queue in group.queues]
    queues.sort(key=lambda it: (it["name"], not it["has_run"], -it["waiting"], -it["held"], it["key"]))
    return {
        "lines": queues,
        "has_more_keys": sorted({group.name for group in groups if not group.are_all_shown}),
        "not_all_compared": sorted({group.name for group in groups if not group.are_all_compared}),
        "counted_up_to": _COUNTED,
    }


def _likely_busiest_first(store: Store, kind: str, name: str) -> list[WaitQueue]:
    """List the wait queues, with those first in which something waits, as far as their headers tell.

    A wait queue is watched for as long as anyone waits in it.
    """
    headers = islice(store.wait_queues.listed(kind, name, page=500), _HEADERS_READ)
    return [header.queue for header in sorted(headers, key=lambda header: not (header.is_watched or header.run))]


def _queues_of_run(store: Store, run: RunRecord) -> list[WaitQueue]:
    if not run.live:
        return []
    states = [run.queue_state, *(step.queue_state for step in store.steps.read(run.journal_id) if not step.finished)]
    queues = [place.queue for state in states for place in QueueState.places_in(state)]
    if run.bundle:
        queues.append(queue_of_bundle(run))
    return queues


def _read_usage(store: Store, queue: WaitQueue) -> _Usage:
    read = store.wait_queues.read(queue, _COUNTED // 2)
    if queue.kind in _KINDS_WITH_EVENTS:
        arrivals = [time_of(entry.event) for entry in islice(read.entries(), _COUNTED)]
        return _Usage(read, holding_runs=[], waiting_runs=[], arrivals=arrivals)

    granted = list(read.holders.values())
    not_granted = (ticket for ticket in read.waiting() if ticket.order not in read.holders)
    if queue.kind in _KINDS_WITH_SLOTS:
        holding = granted
        waiting = list(islice(not_granted, _COUNTED))
    else:  # Under a rate or a pause nothing is held: a ticket that was granted a slot is still waiting to start.
        holding = []
        waiting = list(islice(chain(granted, not_granted), _COUNTED))
    return _Usage(
        read,
        holding_runs=[ticket.run for ticket in holding],
        waiting_runs=[ticket.run for ticket in waiting],
        arrivals=[waiting_since(ticket) for ticket in waiting],
    )


def _summarize(store: Store, usage: _Usage, *, has_run: bool) -> WaitQueueSummary:
    queue = usage.read.queue
    header = usage.read.header
    return {
        "id": queue.id,
        "kind": cast(WaitQueueKind, queue.kind),
        "name": queue.name,
        "held": len(usage.holding_runs),
        "holders": usage.holding_runs[:_RUNS_SHOWN],
        "waiting": len(usage.arrivals),
        "held_back": usage.waiting_runs[:_RUNS_SHOWN],
        "oldest": to_timestamp(min(usage.arrivals)) if usage.arrivals else None,
        "run": header.run if header else None,
        "key": queue.key or _find_key(store, usage.read),
        "has_run": has_run,
    }


def _find_key(store: Store, read: QueueRead) -> str:
    """Learn a wait queue's key from one of its entries, or from the run or step that one of its tickets is for."""
    if read.queue.kind in _KINDS_WITH_EVENTS:
        return next((entry.key for entry in read.entries()), "")
    for ticket in islice(chain(read.holders.values(), read.waiting()), _TICKETS_ASKED_FOR_THE_KEY):
        if place := place_of(store, ticket):
            return place.queue.key
    return ""

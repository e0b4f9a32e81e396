"""Limits, queues, pauses and open batches, as JSON for an operator."""

from __future__ import annotations

from itertools import chain, islice

from crux_cloud._limits import Limits, QueueState, grant_free_slots, place_of, read_queue
from crux_cloud._store import QueueKind, QueueRead, RunRecord, Store, WaitQueue
from crux_cloud._util import in_parallel, time_of
from crux_cloud._workflows import queue_of_bundle

from ._runs import when
from ._target import Json

COUNTED = 1000
_LINES_COMPARED = 500
_HEADERS_READ = 5000
_RUNS_SHOWN = 20
_OWNERS_ASKED = 3
_HAS_SLOTS = (QueueKind.SLOTS, QueueKind.KEY)


def queues(store: Store, name: str | None, key: str | None, limit: int, run: RunRecord | None) -> Json:
    """Of each kind and name, the `limit` keys with the largest backlogs. Those that hold `run` back come first."""
    of_the_run = {queue.id: queue for queue in (_awaited_by(store, run) if run else ())}
    cut_short, not_all_compared = set[str](), set[str]()

    def busiest(kind: str, each: str) -> list[Json]:
        found = [WaitQueue.of(kind, each, key)] if key is not None else _busiest_first(store, kind, each)
        compared = {queue.id: queue for queue in found[: max(limit, _LINES_COMPARED)]}
        if len(compared) < len(found):
            not_all_compared.add(each)
        compared |= {queue.id: queue for queue in of_the_run.values() if (queue.kind, queue.name) == (kind, each)}
        looks = in_parallel(lambda queue: _counted(store, queue), list(compared.values()))
        in_use = [(look, counts) for look, counts in looks if counts["held"] or counts["waiting"]]
        in_use.sort(key=lambda it: (it[0].queue.id not in of_the_run, -it[1]["waiting"], -it[1]["held"]))
        if len(in_use) > limit:
            cut_short.add(each)
        keys = in_parallel(lambda it: it[0].queue.key or _key_of(store, it[0]), in_use[:limit])
        return [
            counts | {"key": its_key, "has_run": look.queue.id in of_the_run}
            for (look, counts), its_key in zip(in_use, keys, strict=False)
        ]

    names = [(kind, each) for kind, each in store.wait_queues.names() if name in (None, each)]
    shown = list(chain.from_iterable(in_parallel(lambda pair: busiest(*pair), names)))
    shown.sort(key=lambda queue: (queue["name"], not queue["has_run"], -queue["waiting"], -queue["held"], queue["key"]))
    return {
        "lines": shown,
        "has_more_keys": sorted(cut_short | not_all_compared),
        "not_all_compared": sorted(not_all_compared),
        "counted_up_to": COUNTED,
    }


def _busiest_first(store: Store, kind: str, name: str) -> list[WaitQueue]:
    """As far as their headers tell: a line is watched for as long as anyone waits in it."""
    headers = islice(store.wait_queues.listed(kind, name, page=500), _HEADERS_READ)
    return [header.queue for header in sorted(headers, key=lambda header: not (header.is_watched or header.run))]


def _awaited_by(store: Store, run: RunRecord) -> list[WaitQueue]:
    if not run.live:
        return []
    turns = [run.queue_state, *(step.queue_state for step in store.steps.read(run.id) if not step.finished)]
    places = [place.queue for queue_state in turns for place in QueueState.places_in(queue_state)]
    return [*places, queue_of_bundle(run)] if run.bundle else places


def _counted(store: Store, queue: WaitQueue) -> tuple[QueueRead, Json]:
    look = store.wait_queues.read(queue, COUNTED // 2)
    # Under a rate or a pause nothing is held: a ticket that has been called up is still waiting to start.
    holders = list(look.holders.values()) if queue.kind in _HAS_SLOTS else []
    if queue.kind in (QueueKind.BATCH, QueueKind.DEBOUNCE):
        waiting, ages = [], [entry.event for entry in islice(look.entries(), COUNTED)]
    else:
        called_up = () if queue.kind in _HAS_SLOTS else look.holders.values()
        not_called = (ticket for ticket in look.waiting() if ticket.order not in look.holders)
        waiting = list(islice(chain(called_up, not_called), COUNTED))
        ages = [ticket.order.rpartition(".")[2] for ticket in waiting]
    return look, {
        "id": queue.id,
        "kind": queue.kind,
        "name": queue.name,
        "held": len(holders),
        "holders": [ticket.run for ticket in holders[:_RUNS_SHOWN]],
        "waiting": len(ages),
        "held_back": [ticket.run for ticket in waiting[:_RUNS_SHOWN]],
        "oldest": when(time_of(min(ages)) if ages else None),
        "run": look.header and look.header.run,
    }


def _key_of(store: Store, look: QueueRead) -> str:
    if look.queue.kind in (QueueKind.BATCH, QueueKind.DEBOUNCE):
        return next((entry.key for entry in look.entries()), "")
    tickets = islice(chain(look.holders.values(), look.waiting()), _OWNERS_ASKED)
    return next((place.queue.key for ticket in tickets if (place := place_of(store, ticket))), "")


def resume(store: Store, workflow: str) -> None:
    store.pauses.set(workflow, is_paused=False)
    limits = Limits()  # A pause's line needs none of the app's.
    grant_free_slots(store, limits, read_queue(store, limits, WaitQueue.of(QueueKind.PAUSE, workflow)))

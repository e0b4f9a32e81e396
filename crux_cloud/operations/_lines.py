"""Limits, queues, pauses and open batches, as JSON for an operator."""

from __future__ import annotations

from itertools import chain, islice

from crux_cloud._limits import Limits, Turn, call_up, look_at, place_of
from crux_cloud._store import Line, LineKind, Look, RunRecord, Store
from crux_cloud._util import in_parallel, time_of
from crux_cloud._workflows import line_of_bundle

from ._runs import when
from ._target import Json

COUNTED = 1000
_LINES_COMPARED = 500
_HEADERS_READ = 5000
_RUNS_SHOWN = 20
_OWNERS_ASKED = 3
_HAS_SLOTS = (LineKind.SLOTS, LineKind.KEY)


def lines(store: Store, name: str | None, key: str | None, limit: int, run: RunRecord | None) -> Json:
    """Of each kind and name, the `limit` keys with the largest backlogs. Those that hold `run` back come first."""
    of_the_run = {line.id: line for line in (_awaited_by(store, run) if run else ())}
    cut_short, not_all_compared = set[str](), set[str]()

    def busiest(kind: str, each: str) -> list[Json]:
        found = [Line.of(kind, each, key)] if key is not None else _busiest_first(store, kind, each)
        compared = {line.id: line for line in found[: max(limit, _LINES_COMPARED)]}
        if len(compared) < len(found):
            not_all_compared.add(each)
        compared |= {line.id: line for line in of_the_run.values() if (line.kind, line.name) == (kind, each)}
        looks = in_parallel(lambda line: _counted(store, line), list(compared.values()))
        in_use = [(look, counts) for look, counts in looks if counts["held"] or counts["waiting"]]
        in_use.sort(key=lambda it: (it[0].line.id not in of_the_run, -it[1]["waiting"], -it[1]["held"]))
        if len(in_use) > limit:
            cut_short.add(each)
        keys = in_parallel(lambda it: it[0].line.key or _key_of(store, it[0]), in_use[:limit])
        return [
            counts | {"key": its_key, "has_run": look.line.id in of_the_run}
            for (look, counts), its_key in zip(in_use, keys, strict=False)
        ]

    names = [(kind, each) for kind, each in store.lines.names() if name in (None, each)]
    shown = list(chain.from_iterable(in_parallel(lambda pair: busiest(*pair), names)))
    shown.sort(key=lambda line: (line["name"], not line["has_run"], -line["waiting"], -line["held"], line["key"]))
    return {
        "lines": shown,
        "has_more_keys": sorted(cut_short | not_all_compared),
        "not_all_compared": sorted(not_all_compared),
        "counted_up_to": COUNTED,
    }


def _busiest_first(store: Store, kind: str, name: str) -> list[Line]:
    """As far as their headers tell: a line is watched for as long as anyone waits in it."""
    headers = islice(store.lines.listed(kind, name, page=500), _HEADERS_READ)
    return [header.line for header in sorted(headers, key=lambda header: not (header.is_watched or header.run))]


def _awaited_by(store: Store, run: RunRecord) -> list[Line]:
    if not run.live:
        return []
    turns = [run.turn, *(step.turn for step in store.steps.read(run.id) if not step.finished)]
    places = [place.line for turn in turns for place in Turn.places_in(turn)]
    return [*places, line_of_bundle(run)] if run.bundle else places


def _counted(store: Store, line: Line) -> tuple[Look, Json]:
    look = store.lines.look(line, COUNTED // 2)
    # Under a rate or a pause nothing is held: a ticket that has been called up is still waiting to start.
    holders = list(look.holders.values()) if line.kind in _HAS_SLOTS else []
    if line.kind in (LineKind.BATCH, LineKind.DEBOUNCE):
        waiting, ages = [], [entry.event for entry in islice(look.entries(), COUNTED)]
    else:
        called_up = () if line.kind in _HAS_SLOTS else look.holders.values()
        not_called = (ticket for ticket in look.waiting() if ticket.order not in look.holders)
        waiting = list(islice(chain(called_up, not_called), COUNTED))
        ages = [ticket.order.rpartition(".")[2] for ticket in waiting]
    return look, {
        "id": line.id,
        "kind": line.kind,
        "name": line.name,
        "held": len(holders),
        "holders": [ticket.run for ticket in holders[:_RUNS_SHOWN]],
        "waiting": len(ages),
        "held_back": [ticket.run for ticket in waiting[:_RUNS_SHOWN]],
        "oldest": when(time_of(min(ages)) if ages else None),
        "run": look.header and look.header.run,
    }


def _key_of(store: Store, look: Look) -> str:
    if look.line.kind in (LineKind.BATCH, LineKind.DEBOUNCE):
        return next((entry.key for entry in look.entries()), "")
    tickets = islice(chain(look.holders.values(), look.waiting()), _OWNERS_ASKED)
    return next((place.line.key for ticket in tickets if (place := place_of(store, ticket))), "")


def resume(store: Store, workflow: str) -> None:
    store.pauses.set(workflow, is_paused=False)
    limits = Limits()  # A pause's line needs none of the app's.
    call_up(store, limits, look_at(store, limits, Line.of(LineKind.PAUSE, workflow)))

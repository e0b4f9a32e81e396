"""Limits, queues, pauses and open batches, as JSON for an operator."""

from __future__ import annotations

from itertools import chain, islice

from crux_cloud._flow import Limits, call_up, look_at, place_of
from crux_cloud._store import Line, LineKind, Look, Store
from crux_cloud._util import in_parallel, time_of

from ._runs import when
from ._target import Json

COUNTED = 1000
_HOLDERS_SHOWN = 20
_OWNERS_ASKED = 3


def lines(store: Store, name: str | None, key: str | None, limit: int) -> Json:
    found, cut_short = list[Line](), set[str]()
    for kind, each in store.lines.names():
        if name in (None, each) and key is not None:
            found.append(Line.of(kind, each, key))
        elif name in (None, each):
            headers = list(islice(store.lines.listed(kind, each, page=min(limit + 1, 500)), limit + 1))
            found += [header.line for header in headers[:limit]]
            cut_short |= {each} if len(headers) > limit else set()
    described = [
        each for each in in_parallel(lambda line: _described(store, line), found) if each["held"] or each["waiting"]
    ]
    described.sort(key=lambda line: (line["name"], -line["waiting"], -line["held"], line["key"]))
    return {"lines": described, "has_more_keys": sorted(cut_short), "counted_up_to": COUNTED}


def _described(store: Store, line: Line) -> Json:
    look = store.lines.look(line, COUNTED // 2)
    if line.kind in (LineKind.BATCH, LineKind.DEBOUNCE):
        ages = [entry.event for entry in islice(look.entries(), COUNTED)]
    else:
        ages = [ticket.order.rpartition(".")[2] for ticket in islice(look.waiting(), COUNTED)]
    return {
        "kind": line.kind,
        "name": line.name,
        "key": line.key or _key_of(store, look),
        "held": len(look.holders),
        "holders": [ticket.run for ticket in islice(look.holders.values(), _HOLDERS_SHOWN)],
        "waiting": len(ages),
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

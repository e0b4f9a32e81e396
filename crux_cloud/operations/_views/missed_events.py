"""Why a wait hasn't been given the recent events of its name."""

from __future__ import annotations

import json
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any

from crux_cloud._codec import MISSING, FieldPath, Match, canonical, log_channel, value_at
from crux_cloud._events import may_reach
from crux_cloud._http import as_json
from crux_cloud._store import RunRecord, StepRecord, Store
from crux_cloud._types import Event
from crux_cloud._workflows import branch_of
from crux_cloud.operations._results import FieldMismatch, MissedEvent

_EVENTS_READ = 25
_EVENTS_SHOWN = 5
_NAMES_COMPARED = 2000


def missed_by_wait(
    store: Store, run: RunRecord, steps: Sequence[StepRecord], wait: StepRecord, name: str, match: Match
) -> list[MissedEvent]:
    """Return a few recent events of the name, each with the reason why it hasn't ended the wait."""
    shards = store.channels.shapes(name).log_shards
    newest_first = store.channels.pointers(log_channel(name), shards, descending=True, page=_EVENTS_READ)
    received = {run.event, *(step.event for step in steps if wait.position.startswith(branch_of(step.position)))}
    events = store.events.get_many(islice(newest_first, _EVENTS_READ))
    missed = [
        _explain(store.events.open(event), wait, match, received, may_reach(store, event, run)) for event in events
    ]
    # Most events of a busy name are meant for other runs. Those that look meant for this one come first.
    missed.sort(key=lambda event: sum(not field["looks_meant"] for field in event["fields"]))
    return missed[:_EVENTS_SHOWN]


def similar_event_names(store: Store, name: str) -> list[str]:
    others = [each for each in islice(store.catalog.names("events"), _NAMES_COMPARED) if each != name]
    return get_close_matches(name, others, n=3, cutoff=0.7)


def _explain(
    event: Event[Any], wait: StepRecord, match: Match, received: set[str | None], reaches_it: bool
) -> MissedEvent:
    wanted = dict(match.conditions)
    mismatches = [_mismatch(event.payload, path, wanted[path]) for path in match.mismatches(event.payload)]
    if mismatches:
        reason = "; ".join(mismatch["reason"] for mismatch in mismatches)
    elif event.id in received:
        reason = "This run has already received it."
    elif not reaches_it:
        reason = "It matches, but is kept from this run by the tags of a confined API key."
    elif event.id <= wait.after:
        reason = "It matches, but came before the wait's window. See since=."
    else:
        reason = "It matches. The run has yet to take it, or a predicate refused it."
    return {"id": event.id, "emitted_at": as_json(event.emitted_at), "reason": reason, "fields": mismatches}


def _mismatch(payload: Any, path: FieldPath, wanted: str) -> FieldMismatch:
    keys = [key for key in path if key]
    field = ".".join(keys)
    found = value_at(payload, path)
    if found is not MISSING:
        return _other_value(field, wanted, canonical(found)[:200])
    if any("." in key for key in keys):
        return _dotted_key(payload, field, wanted)
    return _missing_field(payload, path, field, wanted)


def _other_value(field: str, wanted: str, found: str) -> FieldMismatch:
    is_alike = found.strip('"').strip().casefold() == wanted.strip('"').strip().casefold()
    reason = f"{field} is {found}, not {wanted[:200]}"
    if is_alike:
        only_one_is_text = found.startswith('"') != wanted.startswith('"')
        reason += " (another type)" if only_one_is_text else " (case or spaces)"
    return {"field": field, "wanted": wanted, "found": found, "reason": reason, "looks_meant": is_alike}


def _missing_field(payload: Any, path: FieldPath, field: str, wanted: str) -> FieldMismatch:
    """Describe a missing field, and name a field beside it that has the wanted value or a similar name."""
    parent = value_at(payload, path[:-1])
    siblings = parent if isinstance(parent, dict) else {}
    with_the_value = [key for key, value in siblings.items() if canonical(value) == wanted]
    suggestions = with_the_value or get_close_matches(path[-1] or "", list(siblings), n=1, cutoff=0.6)
    reason = f"{field} is missing"
    if suggestions:
        reason += f" (it has {suggestions[0][:80]!r})"
    return {"field": field, "wanted": wanted, "found": None, "reason": reason, "looks_meant": bool(with_the_value)}


def _dotted_key(payload: Any, field: str, wanted: str) -> FieldMismatch:
    """Describe a match such as `{"order.id": 7}`, whose author probably meant `{"order": {"id": 7}}`."""
    keys = field.split(".")
    nested = "".join(f"{{{json.dumps(key)}: " for key in keys) + wanted[:200] + "}" * len(keys)
    found = value_at(payload, tuple(keys))
    return {
        "field": field,
        "wanted": wanted,
        "found": None,
        "reason": f"{field} is missing: a dotted key names one field, not a path. Match on {nested}",
        "looks_meant": found is not MISSING and canonical(found) == wanted,
    }

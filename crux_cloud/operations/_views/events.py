"""Events, and what came of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from crux_cloud._codec import log_channel
from crux_cloud._http import as_json
from crux_cloud._store import ERASED_JSON, EventRecord, RunRecord, Store
from crux_cloud._util import merged, time_of
from crux_cloud.operations._results import EventDetails, EventSummary, FailedSubscriber, FullEvent, JoinedBundle

from .bundles import find_bundle_of_event, workflows_joined
from .common import PREVIEW_LENGTH, describe_cause, failure_report, to_timestamp
from .runs import run_rows

NAMES_MERGED = 200
"""How many names' events are read for one list. Each name costs five requests a page."""


def summarize_event(store: Store, event: EventRecord) -> EventSummary:
    payload = ERASED_JSON if event.is_erased else store.without_large_values().values.read(event.payload)
    return {
        "id": event.id,
        "name": event.name,
        "emitted_at": to_timestamp(time_of(event.id)),
        "preview": payload[:PREVIEW_LENGTH],
    }


def full_event(store: Store, event: EventRecord) -> FullEvent:
    described: FullEvent = as_json(store.events.open(event))
    return described


def describe_event(store: Store, event: EventRecord, started: Sequence[RunRecord]) -> EventDetails:
    return {
        **full_event(store, event),
        "cause": describe_cause(store, event.cause),
        "started": run_rows(store, started),
        "joined": [_joined_bundle(store, event, workflow) for workflow in workflows_joined(event)],
        "failed_subscribers": _failed_subscribers(store, event),
        "woke": run_rows(store, store.runs.get_many(sorted(event.woke))),
        "deferred": store.events.read_receipt(event.receipt).deferred,
    }


def newest_event_ids(
    store: Store, names: Sequence[str], limit: int, after: str | None = None, before: str | None = None
) -> list[str]:
    """Return the ids of the events of all these names, newest first."""

    def ids_of(name: str) -> Iterator[str]:
        shards = store.channels.shapes(name).log_shards
        yield from store.channels.pointers(
            log_channel(name), shards, after or "", before, descending=True, page=limit + 1
        )

    newest_first = merged(map(ids_of, names), reverse=True)
    return list(islice((id_ for id_ in newest_first if id_ != before), limit))


def _joined_bundle(store: Store, event: EventRecord, workflow: str) -> JoinedBundle:
    bundle = find_bundle_of_event(store, event.id, workflow)
    row = run_rows(store, [bundle.run])[0] if bundle.run else None
    return {"workflow": workflow, "run": row, "superseded": bundle.is_superseded}


def _failed_subscribers(store: Store, event: EventRecord) -> list[FailedSubscriber]:
    """Return each subscriber's last error. A subscriber that has since succeeded has none."""
    failures = store.failures.get_many((event.id, name) for name in sorted(event.failed_for))
    return [{"subscriber": each.subscriber, "error": failure_report(each.error)} for each in failures]

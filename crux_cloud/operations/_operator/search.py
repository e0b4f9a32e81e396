"""The operation that finds whatever a piece of text names."""

from __future__ import annotations

import re
from itertools import islice

from crux_cloud._errors import ConfigError
from crux_cloud._util import MAX_NAME, check_label, in_parallel, is_id, parse_tags
from crux_cloud._workflows import lock_of
from crux_cloud.operations._results import RunPage, SearchResult
from crux_cloud.operations._views import NAMES_MERGED, newest_event_ids, run_rows, summarize_event, summarize_instance

from .runs import RunOperations

_RUNS_SEARCHED = 5000
_EVENTS_SEARCHED = 500
_END_OF_AN_ID = re.compile(r"[0-9a-f]{6,31}")


class SearchOperations(RunOperations):
    def find(self, text: str) -> SearchResult:
        """Return what has this id, the last runs to hold this `key=`, and recent runs and events whose ids end so.

        If the text is a tag, written `name=value` or `name:value`, the result also has a page of runs with that tag.
        """
        text = text.strip()
        tag = _as_tag(text)
        tagged: RunPage = self.runs(tags=tag) if tag else {"runs": [], "next": None}
        could_be_an_id_or_key = len(text) <= MAX_NAME and text.isprintable()
        if tag and not could_be_an_id_or_key:
            return {"tag": tag, "tagged": tagged, "runs": [], "events": [], "instances": []}

        text = check_label(text, "The text to find")
        store = self._store
        events = list(store.events.get_many(self._event_ids_for(text)))
        runs = list(store.runs.get_many([*self._run_ids_for(text), *self._last_holders_of(text)]))
        for event in events:
            runs += self._runs_started_by(event)
        instances = in_parallel(lambda name: store.machines.get(name, text), list(self._declared_machines()))
        return {
            "tag": tag,
            "tagged": tagged,
            "runs": run_rows(store, {run.id: run for run in runs}.values()),
            "events": [summarize_event(store, event) for event in events],
            "instances": [summarize_instance(store, instance) for instance in instances if instance],
        }

    def _run_ids_for(self, text: str) -> list[str]:
        """Return the text if it is an id, or else the ids that end with it, among the newest and the due runs."""
        if not _END_OF_AN_ID.fullmatch(text):
            return [text] if is_id(text) else []
        indexes = self._store.indexes
        newest = islice(indexes.listed(self._workflow_names(), page=500), _RUNS_SEARCHED)
        due = islice(indexes.due_runs(), _RUNS_SEARCHED)
        return [id_ for id_ in (*newest, *due) if id_.endswith(text)]

    def _event_ids_for(self, text: str) -> list[str]:
        """Return the text if it is an id, or else the ids that end with it, among the newest events."""
        if not _END_OF_AN_ID.fullmatch(text):
            return [text] if is_id(text) else []
        newest = newest_event_ids(self._store, self._event_names()[:NAMES_MERGED], _EVENTS_SEARCHED)
        return [id_ for id_ in newest if id_.endswith(text)]

    def _last_holders_of(self, key: str) -> list[str]:
        """Return the id of each workflow's last run to hold the key."""
        locks = in_parallel(lambda workflow: self._store.locks.get(lock_of(workflow, key)), self._workflow_names())
        return [lock.run for lock in locks if lock.run]


def _as_tag(text: str) -> dict[str, str] | None:
    separator = re.search("[:=]", text)
    if separator is None:
        return None
    try:
        return parse_tags([text], separator[0])
    except ConfigError:
        return None

"""Each operation takes JSON values and returns a JSON object, so it is the same in process and over HTTP."""

from __future__ import annotations

import heapq
import json
import re
import threading
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any, Literal

from crux_cloud._app import Runs
from crux_cloud._codec import Match, log_channel
from crux_cloud._errors import ConfigError, SignalError, StoreError, TransitionError, quote
from crux_cloud._events import COMMIT_WINDOW, Span
from crux_cloud._http import as_json
from crux_cloud._store import EventRecord, MachineRecord, RunRecord
from crux_cloud._types import Run
from crux_cloud._util import (
    MAX_NAME,
    RESERVED,
    Pattern,
    check_label,
    check_name,
    check_tags,
    id_bound,
    in_parallel,
    is_id,
    merged,
    now_millis,
    parse_tags,
    time_of,
    to_millis,
)
from crux_cloud._workflows import (
    RunFilter,
    all_runs,
    lock_of,
    page_of_runs,
    report_without_steps,
    require_run,
    retry_run,
    status_of,
    write_token,
)
from crux_cloud.operations import _activity, _bundles, _dead_letters, _doctor, _events, _lines, _selection

from ._runs import cause_of, details, summaries, summary, when
from ._target import Json, Target
from ._timers import pending_timer
from ._undoing import awaits_cancel

_NAMES = 1000
_WORKFLOWS_SAMPLED = 20
_SEARCHED = 5000
_SHORT_ID = re.compile(r"[0-9a-f]{6,31}")
_HISTORY = 200
_EVENTS_SHOWN = 50


class Operator:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._runtime = target.runtime()
        self._store = self._runtime.store
        self._skips: dict[str, int] = {}
        self._skipping = threading.Lock()

    def overview(self) -> Json:
        """`signals` maps a name to its JSON Schema; `machines` a name to its `initial` and `transitions`.

        `starts` has, for each workflow, the events that it is `on`, whether it has a `cron`, and its `input`'s schema.
        """
        manifest = self._manifest()
        return {
            "target": self._target.name,
            "app": manifest.get("app"),
            "now": when(now_millis()),
            "can_skip": self._target.skip is not None,
            "outdated": [each._asdict() for each in self._target.outdated()],
            "workflows": [name for name in self._workflows() if not name.startswith(RESERVED)],
            "event_names": self._event_names(),
            "signals": manifest.get("signals", {}),
            "machines": manifest.get("machines", {}),
            "starts": manifest.get("starts", {}),
        }

    def runs(
        self,
        workflow: str | None = None,
        status: str | None = None,
        before: str | None = None,
        limit: int = 50,
        tags: Json | None = None,
    ) -> Json:
        """Newest first. With a `status`, a page can be short, or empty, and still have a `next`."""
        wanted = RunFilter.of(workflow, status, tags)
        found, following = page_of_runs(self._runtime.workflows, wanted, before, limit + 1, self._workflows())
        if len(found) > limit:
            found, following = found[:limit], found[limit - 1].id
        return {"runs": summaries(self._store, found), "next": following}

    def select(
        self,
        action: Literal["cancel", "retry"],
        workflow: str | None = None,
        status: str | None = None,
        ids: list[str] | None = None,
        limit: int | None = None,
        tags: Json | None = None,
    ) -> Json:
        """The runs for a bulk action, oldest first: those with these `ids`, or else those that the filter selects.

        A cancel with no `status` takes the live runs. Of the failed ones, it takes those that a bug has left with
        undos or children, and `on_cancel` says what it does for them.
        """
        wanted = RunFilter.of(workflow, "failed" if action == "retry" else status, tags)
        if ids is not None:
            found = self._store.runs.get_many(filter(is_id, dict.fromkeys(ids)))
        elif wanted.status is None:
            found = _selection.live_runs(self._runtime.workflows, wanted)
        else:
            found = all_runs(self._runtime.workflows, wanted, self._workflows())
        if action == "cancel" and ids is None:
            found = (run for run in found if run.live or awaits_cancel(self._store, run))
        runs = sorted(islice(found, limit), key=lambda run: run.id)
        return {
            "runs": [{"id": run.id, "retries": run.retries} for run in runs],
            "collecting": sum(map(_bundles.is_collecting, runs)),
            "on_cancel": _selection.cancel_of_ended(self._store, runs) if action == "cancel" else None,
        }

    def activity(self, after: str = "") -> Json:
        """For each of some workflows after that name, its newest runs and how many are stuck or held back."""
        names = [name for name in self._workflows() if name > after and not name.startswith(RESERVED)]
        try:
            letters = _dead_letters.counts(self._target)
        except StoreError:  # They need permissions of their own.
            letters = None
        following = names[_WORKFLOWS_SAMPLED - 1] if len(names) > _WORKFLOWS_SAMPLED else None
        shown = _activity.activity(self._store, names[:_WORKFLOWS_SAMPLED])
        return shown | {"next": following, "dead_letters": letters, "paused": sorted(self._store.pauses.read())}

    def find(self, text: str) -> Json:
        """What has this id, the last run to hold this `key=`, and recent runs and events whose ids end so.

        If the text is a tag, written `name=value` or `name:value`, `tagged` has a page of the runs with that `tag`.
        """
        tag = _tag_in(text.strip())
        tagged = {"tag": tag, "tagged": self.runs(tags=tag) if tag else {"runs": [], "next": None}}
        if tag and (len(text.strip()) > MAX_NAME or not text.strip().isprintable()):  # Only a tag can be so.
            return tagged | {"runs": [], "events": [], "instances": []}
        store, text = self._store, check_label(text.strip(), "The text to find")
        run_ids, event_ids = self._ending_in(text) if _SHORT_ID.fullmatch(text) else ([text] * is_id(text),) * 2
        events = list(store.events.get_many(event_ids))
        holders = in_parallel(lambda workflow: store.locks.get(lock_of(workflow, text)).run, self._workflows())
        runs = [*store.runs.get_many([*run_ids, *filter(None, holders)]), *chain(*map(self._started_by, events))]
        machines = list(self._manifest().get("machines", ()))
        instances = filter(None, in_parallel(lambda name: store.machines.get(name, text), machines))
        return tagged | {
            "runs": summaries(store, {run.id: run for run in runs}.values()),
            "events": [_events.summary(store, event) for event in events],
            "instances": list(map(self._instance_summary, instances)),
        }

    def run(self, id: str, large_values: bool = False) -> Json:
        """A `Run`, with its cause, its children's states, and for each of its first waits the events that missed."""
        store, run = self._store, require_run(self._runtime.bus, id)
        bundled = _bundles.events_of(store, run)
        events = [_events.summary(store, event) for event in store.events.get_many(bundled[-_EVENTS_SHOWN:])]
        return details(store, run, large_values=large_values) | {"events": events, "event_count": len(bundled)}

    def latest(self, id: str) -> Json:
        """The run's last successor, or the run itself."""
        return summary(self._store.runs.latest(require_run(self._runtime.bus, id)))

    def begin_cancel(self, id: str, runs_to_come: int = 0) -> Json:
        """Have the run begin no more steps, but keep its slots and its key until `cancel`.

        To cancel many runs, call this for all of them first, so that none hands a slot to another.
        """
        _selection.begin_cancel(self._store, require_run(self._runtime.bus, id), runs_to_come)
        return {"id": id}

    def cancel(self, id: str) -> Json:
        return {"cancelled": Runs(self._runtime.jobs).cancel(id)}

    def trigger(
        self, workflow: str, input: Any = None, idempotency_key: str | None = None, tags: Json | None = None
    ) -> Json:
        path = f"/workflows/{check_name(workflow, 'Workflow name')}/runs"
        query = [("tag", f"{name}:{value}") for name, value in check_tags(tags or {}).items()]
        run = self._target.call_api("POST", path, input, idempotency_key, query)
        return {"id": run["id"], "workflow": run["workflow"]}

    def answer(self, id: str, position: str, value: Any = None, error: str | None = None) -> Json:
        """Answer the run's question at that position."""
        asked = next(self._store.steps.get_many(require_run(self._runtime.bus, id).id, [position]), None)
        if asked is None or asked.secret is None:
            raise SignalError("The run has no such question.", code="not_found")
        path = f"/answers/{write_token(id, asked.secret)}"
        path, body = (path, value) if error is None else (f"{path}/error", {"error": error})
        return dict(self._target.call_api("POST", path, body))

    def retry(self, id: str, retries: int | None = None) -> Json:
        """`retries` is from `select`. If the run has been retried since, as by its parent's retry, that counts."""
        run = require_run(self._runtime.bus, id)
        was_retried_since = retries not in (None, run.retries) and status_of(run) != "cancelled"
        if not was_retried_since:
            retry_run(self._store, run)
        return summary(require_run(self._runtime.bus, id))

    def events(
        self,
        pattern: str = "**",
        before: str | None = None,
        after: str | None = None,
        limit: int = 50,
        match: Json | None = None,
        names_after: str = "",
    ) -> Json:
        """Newest first, between two ids or times (12 hex digits of milliseconds), with a preview of each payload.

        With a `match`, a page can be short, or empty, and still have a `next`. If too many names match,
        `more_names_after` gives the `names_after` for the rest.
        """
        matcher, declared = Pattern(pattern), self._manifest().get("signals", ())
        known = heapq.merge(
            sorted(it for it in declared if it > names_after), self._store.catalog.names("events", names_after)
        )
        matching = (name for name, _ in groupby(known) if matcher.matches(name)) if "*" in pattern else [pattern]
        names = list(islice(matching, _events.NAMES_MERGED + 1))
        names, has_more = names[: _events.NAMES_MERGED], len(names) > _events.NAMES_MERGED
        ids = _events.newest_ids(self._store, names, after, before, limit + 1)
        return _events.page(self._store, ids, _match(match), limit) | {
            "more_names_after": names[-1] if has_more else None
        }

    def event_ids(self, pattern: str = "**", after: str | None = None) -> Json:
        """Every id above `after`, or of the last minute, oldest first. `now`, in milliseconds, precedes the reading."""
        matcher, store = Pattern(pattern), self._store
        names = {*self._manifest().get("signals", ()), *store.catalog.names("events")} if "*" in pattern else {pattern}
        matching = sorted(filter(matcher.matches, names))
        shards = {shapes.name: shapes.log_shards for shapes in in_parallel(store.channels.shapes, matching)}
        now = now_millis()  # After a read, which checks this host's clock.
        after = after or id_bound(now - COMMIT_WINDOW)
        reads = (store.channels.pointers(log_channel(name), count, after) for name, count in shards.items())
        return {"ids": list(merged(reads)), "names": matching, "now": now}

    def read_events(self, ids: list[str]) -> Json:
        """With their whole payloads."""
        events = self._store.events
        return {"events": [as_json(events.open(event)) for event in events.get_many(filter(is_id, ids))]}

    def event(self, id: str) -> Json:
        """`woke` has the runs that its own transaction woke. `deferred` more may have been woken just after.

        `joined` has the batches and debounces that it went into, each with its `run` if that can be told.
        """
        store = self._store
        event = store.events.get(id) if is_id(check_label(id, "Event id", SignalError)) else None
        if event is None or event.has_expired:
            raise SignalError(f"There is no event {quote(id)}.", code="not_found")
        document: Json = as_json(store.events.open(event))
        return document | {
            "cause": cause_of(store, event.cause),
            "started": summaries(store, self._started_by(event)),
            "joined": [self._bundle_of(event, workflow) for workflow in _bundles.workflows_joined(event)],
            "failed_subscribers": _events.failed_subscribers(store, event),
            "woke": summaries(store, store.runs.get_many(sorted(event.woke))),
            "deferred": store.events.read_receipt(event.receipt).deferred,
        }

    def emit(self, name: str, payload: Any = None, idempotency_key: str | None = None) -> Json:
        """The receipt, with the workflows whose batch or debounce the event has `joined`."""
        path = f"/events/{check_name(name, 'Event name', SignalError)}"
        receipt = dict(self._target.call_api("POST", path, payload, idempotency_key))
        try:
            event = self._store.events.get(receipt["id"])
        except StoreError:  # The event is stored, and reading it needs a permission of its own.
            return receipt | {"joined": None}
        return receipt | {"joined": _bundles.workflows_joined(event) if event else []}

    def emit_many(self, events: list[Any]) -> Json:
        """Up to 100 of `{name, payload, idempotency_key}`. Each result is a receipt or a problem, with its `status`."""
        return {"results": self._target.call_api("POST", "/events", events)}

    def machine(self, name: str, id: str, before: int | None = None) -> Json:
        """The definition, the state, the pending timer, and a page of transitions, newest first."""
        machines = self._store.machines
        record = machines.get(check_name(name, "Machine name"), check_label(id, "Machine id", TransitionError))
        if record is None:
            raise TransitionError(f"There is no {name} {quote(id)}.", code="not_found")
        newest = record.version if before is None else max(min(before - 1, record.version), 0)
        page = list(islice(machines.history(name, id, _HISTORY, newest + 1), _HISTORY))
        history = [
            {"from_state": each.from_state, "to_state": each.to_state, "event": each.sent, "event_id": each.event}
            | {"at": when(time_of(each.event))}
            for each in page
        ]
        definition = self._manifest().get("machines", {}).get(name, {"initial": None, "transitions": {}})
        return {
            "machine": name,
            "id": id,
            "state": record.state,
            "version": record.version,
            "data": json.loads(record.data or "null"),
            "since": when(machines.since(record)),
            "timer": pending_timer(self._store, record),
            "history": history,
            "next": page[-1].version if page and page[-1].version > 1 else None,
            **definition,
        }

    def send(
        self,
        name: str,
        id: str,
        event: str,
        idempotency_key: str | None = None,
        expect: str | None = None,
        data: Any = None,
    ) -> Json:
        if "/" in check_label(id, "Machine id", TransitionError):
            raise TransitionError(
                "An id with a slash can be sent to only from the app's own code.", code="invalid_name"
            )
        path = f"/machines/{check_name(name, 'Machine name')}/{id}/events"
        body = {name: it for name, it in {"event": event, "expect": expect, "data": data}.items() if it is not None}
        return dict(self._target.call_api("POST", path, body, idempotency_key))

    def transitions(self, name: str, limit: int = 15) -> Json:
        """A machine's latest, of all its instances."""
        states = self._manifest().get("machines", {}).get(name, {}).get("transitions", ())
        ids = _events.newest_ids(self._store, [f"{name}.{state}" for state in states], None, None, limit)
        events = (self._store.events.open(event) for event in self._store.events.get_many(ids) if not event.gone)
        made = [
            {"id": event.payload["id"], "event_id": event.id, "name": event.name, "at": as_json(event.emitted_at)}
            for event in events
            if isinstance(event.payload, dict) and event.payload.get("machine") == name
        ]
        return {"transitions": made}

    def instances(self, name: str, state: str | None = None, after: str | None = None, limit: int = 50) -> Json:
        """A machine's, in the order of their ids."""
        machines, declared = self._store.machines, self._manifest().get("machines", {})
        states = {
            *declared.get(name, {}).get("transitions", ()),
            *(it for each, it in machines.states() if each == name),
        }
        if not states or state not in (None, *states):
            what = f"{name} has no state {quote(state)}" if states else f"There is no machine {quote(name)}"
            raise TransitionError(f"{what}.", code="not_found")
        page = list(islice(machines.listed(name, state, after or "", page=limit + 1), limit + 1))
        return {
            "instances": list(map(self._instance_summary, page[:limit])),
            "next": page[limit - 1].id if len(page) > limit else None,
        }

    def replay(
        self,
        name: str,
        to: str,
        after: str,
        before: str | None = None,
        match: Json | None = None,
        dry_run: bool = False,
    ) -> Json:
        """`after` and `before` are as for `events`. It returns the job, as `job` does."""
        span, listeners = Span(after, before or Span().before), self._manifest().get("listeners", {})
        return _job(self._runtime.jobs.replay(name, to, listeners, span, _match(match), dry_run=dry_run))

    def erase(self, pattern: str, match: Json, cancel: bool = False, dry_run: bool = False) -> Json:
        return _job(self._runtime.jobs.erase_events(pattern, Match.deep(match), cancel=cancel, dry_run=dry_run))

    def erase_run(self, id: str, cancel: bool = False, dry_run: bool = False) -> Json:
        return _job(self._runtime.jobs.erase_run(id, cancel=cancel, dry_run=dry_run))

    def erase_tagged(self, tags: Json, cancel: bool = False, dry_run: bool = False) -> Json:
        return _job(self._runtime.jobs.erase_tagged(tags, cancel=cancel, dry_run=dry_run))

    def erase_instance(self, name: str, id: str, cancel: bool = False, dry_run: bool = False) -> Json:
        name, id = check_name(name, "Machine name"), check_label(id, "Machine id", TransitionError)
        return _job(self._runtime.jobs.erase_instance(name, id, cancel=cancel, dry_run=dry_run))

    def job(self, id: str) -> Json:
        """The status and the counts of a replay or an erasure."""
        return _job(report_without_steps(self._store, require_run(self._runtime.bus, id), None))

    def pause_job(self, id: str, paused: bool = True) -> Json:
        """It stops after the page that it is in, until this is called again without `paused`."""
        return _job(self._runtime.jobs.set_paused(id, is_paused=paused))

    def limits(self, name: str | None = None, key: str | None = None, limit: int = 50, run: str | None = None) -> Json:
        """The limits, every paused workflow, and the `limit` busiest keys of each limit, queue, batch and debounce.

        The keys that `run` holds or waits for are always among them.
        """
        declared = {each: it for each, it in self._manifest().get("limits", {}).items() if name in (None, each)}
        lines = _lines.queues(self._store, name, key, limit, self._store.runs.get(run) if run and is_id(run) else None)
        return {"limits": declared, "paused": sorted(self._store.pauses.read()), **lines}

    def pause(self, workflow: str) -> Json:
        """Hold back its new runs. Workers take up to five seconds to notice."""
        if check_name(workflow, "Workflow name") not in self._workflows():
            raise ConfigError(f"The stack has no workflow named {quote(workflow)}.", code="not_found")
        self._store.pauses.set(workflow, is_paused=True)
        return {"paused": workflow}

    def resume(self, workflow: str) -> Json:
        if check_name(workflow, "Workflow name") not in {*self._workflows(), *self._store.pauses.read()}:
            raise ConfigError(f"The stack has no workflow named {quote(workflow)}.", code="not_found")
        _lines.resume(self._store, workflow)
        return {"resumed": workflow}

    def dead_letters(self) -> Json:
        """`counts` by kind, and up to 100 `letters` of each. It takes seconds, and hides them meanwhile: don't poll."""
        return _dead_letters.listing(self._target, self._store)

    def redrive(self, kind: str, id: str | None = None) -> Json:
        """One dead letter, or all of the kind: `subscribers`, `ingest` or `stream`."""
        return {"redriven": _dead_letters.redrive(self._target, self._store, kind, id)}

    def doctor(self) -> Json:
        return _doctor.examine(self._target, self._store)

    def retire_shape(self, name: str, shape: str) -> Json:
        _doctor.retire_shape(self._store, name, shape)
        return {"retired": shape}

    def set_shards(self, name: str, shape: str, shards: int) -> Json:
        """`shape` is an id from `doctor`, or `log`."""
        _doctor.set_shards(self._store, name, shape, shards)
        return {"shards": shards}

    def skip(self, duration: str, idempotency_key: str | None = None) -> Json:
        """A repeat of the key only finishes what the first began."""
        if self._target.skip is None:
            raise ConfigError("Time can be skipped only in `crux dev`.")
        with self._skipping:
            if idempotency_key not in self._skips:
                self._skips |= {idempotency_key: now_millis() + to_millis(duration)} if idempotency_key else {}
                self._target.skip(duration)
            elif (left := self._skips[idempotency_key] - now_millis()) > 0:
                self._target.skip(f"{left}ms")
        return {"now": when(now_millis())}

    def _manifest(self) -> Json:
        return self._target.manifest() or {}

    def _workflows(self) -> list[str]:
        return sorted({*self._manifest().get("workflows", ()), *self._store.catalog.names("workflows")})

    def _event_names(self) -> list[str]:
        return sorted({*self._manifest().get("signals", ()), *islice(self._store.catalog.names("events"), _NAMES)})

    def _started_by(self, event: EventRecord) -> list[RunRecord]:
        """Their ids follow from the event's, so this finds those that the relay started too."""
        known = self._store.events.read_receipt(event.receipt).run_ids
        return list(
            self._store.runs.get_many(
                dict.fromkeys([*known, *(RunRecord.derive_id(event.id, w) for w in self._workflows())])
            )
        )

    def _bundle_of(self, event: EventRecord, workflow: str) -> Json:
        run, is_superseded = _bundles.run_that_got(self._store, event.id, workflow)
        return {"workflow": workflow, "run": run and summaries(self._store, [run])[0], "superseded": is_superseded}

    def _instance_summary(self, record: MachineRecord) -> Json:
        since = when(self._store.machines.since(record))
        shown = {"machine": record.machine, "id": record.id, "state": record.state}
        return shown | {"since": since, "preview": (record.data or "")[:300]}

    def _ending_in(self, short_id: str) -> tuple[list[str], list[str]]:
        """The ids of runs and of events. Only indexes are read, and only their newest entries."""
        store = self._store
        runs = [
            *islice(store.indexes.listed(self._workflows(), page=500), _SEARCHED),
            *islice(store.indexes.due_runs(), _SEARCHED),
        ]
        events = _events.newest_ids(store, self._event_names()[: _events.NAMES_MERGED], None, None, _SEARCHED // 10)
        return [id_ for id_ in runs if id_.endswith(short_id)], [id_ for id_ in events if id_.endswith(short_id)]


def _tag_in(text: str) -> dict[str, str] | None:
    if separator := re.search("[:=]", text):
        with suppress(ConfigError):
            return parse_tags([text], separator[0])
    return None


def _match(fields: Json | None) -> Match:
    return Match() if fields is None else Match.deep(fields)


def _job(run: Run) -> Json:
    error = run.error and run.error.message
    return {"id": run.id, "workflow": run.workflow, "status": run.status, "counts": run.progress or {}, "error": error}


OPERATIONS = tuple(name for name in vars(Operator) if not name.startswith("_"))

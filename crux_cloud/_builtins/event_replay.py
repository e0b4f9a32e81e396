"""A replay gives stored events to one consumer: each gets a run, or joins a bundle.

Only a few of those runs wait at a time, in the run queue or in a limit's line, so live traffic never stands behind
many.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cache, partial
from itertools import islice
from typing import Any

from crux_cloud._codec import Match, compact_json, event_as_input
from crux_cloud._errors import ConfigError
from crux_cloud._events import Origin, Span, matches, wanted
from crux_cloud._store import BundleEntry, EventRecord, RunRecord
from crux_cloud._user_code import try_briefly
from crux_cloud._util import MINUTE, SECOND, Backoff, id_bound, in_parallel, new_id
from crux_cloud._workflows import Debounce, Page, Workflows, entry_for, join_bundle, new_run, what_blocks

from .names import DELIVERY

_UNDER_WAY = 50
_READ = 100
_FAILURES_NAMED = 10
_BETWEEN_LOOKS = Backoff(first=SECOND, longest=5 * MINUTE)


@dataclass
class _State:
    after: str = ""
    has_read_all: bool = False
    waiting: list[str] = field(default_factory=list)
    """Its runs that have yet to start, or to reach their subscriber."""
    looks_in_vain: int = 0
    read: int = 0
    replayed: int = 0
    failed: int = 0
    failed_runs: list[str] = field(default_factory=list)

    def page(self, *, is_last: bool = False, wait: int | None = None) -> Page:
        counts = {name: getattr(self, name) for name in ("read", "replayed", "failed", "failed_runs")}
        return Page(asdict(self), counts, is_last, wait)


def id_of_replayed_run(job: str, event_id: str) -> str:
    return job[:16] + RunRecord.derive_id(event_id, job)[16:]


def replay_a_page(workflows: Workflows, job: str, arguments: dict[str, Any], stored: dict[str, Any]) -> Page:
    state, replay = _State(**stored), _Replay(workflows, job, arguments)
    waiting_before = len(state.waiting)
    replay.see_who_still_waits(state)
    if not state.has_read_all and len(state.waiting) <= _UNDER_WAY // 2:
        replay.give_more(state)
        state.looks_in_vain = 0
        if state.waiting or not state.has_read_all:
            return state.page(wait=0 if state.waiting else None)
    if not state.waiting:
        return state.page(is_last=True)
    state.looks_in_vain = max(state.looks_in_vain + (1 if len(state.waiting) == waiting_before else -1), 1)
    return state.page(wait=int(_BETWEEN_LOOKS.delay(state.looks_in_vain)))


class _Replay:
    def __init__(self, workflows: Workflows, job: str, arguments: dict[str, Any]) -> None:
        self._store = workflows.bus.store
        self._job = job
        self._name, self._to, self._dry_run = arguments["name"], arguments["to"], arguments["dry_run"]
        (after, before), self._match = arguments["span"], Match.read(arguments["match"])
        self._span = Span(after, min(before, job))  # So it ends at the replay's start.
        self._is_for_a_subscriber = arguments["kind"] == "subscriber"
        consumers = workflows.bus.consumers.subscribers if self._is_for_a_subscriber else workflows.definitions
        if self._to not in consumers:
            raise ConfigError(f"The deployed code has no {arguments['kind']} named {self._to!r}. Deploy it first.")
        self._selectors = consumers[self._to].selectors
        self._definition = workflows.definitions[DELIVERY if self._is_for_a_subscriber else self._to]

    def see_who_still_waits(self, state: _State) -> None:
        runs = list(self._store.runs.get_many(state.waiting))
        state.waiting = [run.id for run, waits in zip(runs, in_parallel(self._waits, runs), strict=True) if waits]
        failed = [run.id for run in runs if run.status == "failed" and self._is_for_a_subscriber]
        state.failed, state.failed_runs = state.failed + len(failed), (state.failed_runs + failed)[:_FAILURES_NAMED]

    def _waits(self, run: RunRecord) -> bool:
        if not run.live or self._is_for_a_subscriber or run.status != "waiting":
            return run.live
        steps = [step for step in self._store.steps.read(run.id) if step.method != "cancel_on"]
        return any(step.queue_state for step in steps) or any(what_blocks(run, has_steps=bool(steps)))

    def give_more(self, state: _State) -> None:
        # Retention may be removing what followed an older event, which its run's waits would then miss.
        oldest = "" if self._is_for_a_subscriber else id_bound(self._store.locks.retention_cutoff())
        span = self._span._replace(after=max(state.after, self._span.after, oldest))
        ids, chosen = list(islice(span.ids(self._store, self._name), _READ)), list[EventRecord]()
        state.after, state.has_read_all = (ids[-1] if ids else state.after), len(ids) < _READ
        makes_runs = not (self._dry_run or self._definition.bundling)
        for event in self._store.events.get_many(ids):
            state.read += 1
            chosen += [event] if self._is_for_it(event) else []
            if makes_runs and len(state.waiting) + len(chosen) == _UNDER_WAY:
                state.after, state.has_read_all = event.id, False
                break
        state.replayed += len(chosen)
        if not self._dry_run:
            one_at_a_time = self._definition.key or any(self._store.values.in_s3(each.payload) for each in chosen)
            at_once = 1 if one_at_a_time else 16
            for_runs = self._bundle(chosen, at_once) if self._definition.bundling else chosen
            state.waiting += in_parallel(self._give, for_runs, at_once)

    def _is_for_it(self, event: EventRecord) -> bool:
        if event.gone or not matches(self._store, self._match, event):
            return False
        payload = cache(partial(self._store.events.payload, event))
        return any(selector.selects(event.name, payload) for selector in self._selectors)

    def _give(self, event: EventRecord) -> str:
        """Returns the id of its run, which is the same for each try."""
        store, origin = self._store, Origin.of_event(event)
        run_id = id_of_replayed_run(self._job, event.id)
        if self._is_for_a_subscriber:
            given = compact_json({"subscriber": self._to, "event": event.id})
            run = new_run(store, self._definition, origin, id=run_id, input_text=given)
        else:
            run = new_run(
                store,
                self._definition,
                origin,
                id=run_id,
                input_text=event_as_input(store.events.open(event)),  # A copy, since retention may be about to take it.
                needs_predicate=any(selector.predicate for selector in self._selectors),
                window_from=event.id,
                replayed_at=new_id(),
            )
        store.commit_if(*run.writes)
        return run_id

    def _bundle(self, events: list[EventRecord], at_once: int) -> list[EventRecord]:
        """Have them join their bundles. Returns those whose key or predicate fails.

        Each of those gets a run, whose worker tries again and shows the failure.
        """
        tried = in_parallel(lambda event: try_briefly(partial(self._entries_for, event)), events, at_once)
        entries = [entry for outcome in tried for found in outcome for entry in found]
        if isinstance(self._definition.bundling, Debounce):  # Only the newest, which no older one can then follow.
            entries = list({entry.queue_id: entry for entry in entries}.values())
        in_parallel(partial(join_bundle, self._store, replay=self._job), entries, at_once)
        return [event for event, outcome in zip(events, tried, strict=True) if not outcome]

    def _entries_for(self, event: EventRecord) -> list[BundleEntry]:
        opened = partial(self._store.events.open, event)
        return [entry_for(self._definition, opened(), event.depth)] if wanted(self._selectors, opened()) else []

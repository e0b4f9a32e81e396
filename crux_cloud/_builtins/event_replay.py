"""The job that gives stored events to one consumer again: each event gets a run, or joins a bundle.

Only a few of those runs wait at a time, in the run queue or in a limit's wait queue, so live traffic never stands
behind many.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from functools import cache, partial
from itertools import islice
from typing import Any

from crux_cloud._codec import Match, event_as_input
from crux_cloud._errors import ConfigError
from crux_cloud._events import Origin, Span, matches, wanted
from crux_cloud._store import BundleEntry, EventRecord, RunRecord
from crux_cloud._user_code import try_briefly
from crux_cloud._util import MINUTE, SECOND, Backoff, id_bound, in_parallel, new_id
from crux_cloud._workflows import Debounce, Page, Workflows, entry_for, join_bundle, new_run, what_blocks

from .delivery import input_of_delivery
from .names import DELIVERY

_MOST_WAITING = 50
_EVENTS_A_PAGE = 100
_FAILURES_NAMED = 10
_BETWEEN_CHECKS = Backoff(first=SECOND, longest=5 * MINUTE)


@dataclass
class _State:
    """What one page hands to the next. The fields are stored under these names."""

    after: str = ""
    """The id of the last event that has been read."""
    has_read_all: bool = False
    waiting: list[str] = field(default_factory=list)
    """The replay's runs that have yet to start, or to reach their subscriber."""
    looks_in_vain: int = 0
    """How far to back off. It rises with each check that finds all those runs still waiting, and otherwise falls."""
    read: int = 0
    replayed: int = 0
    failed: int = 0
    failed_runs: list[str] = field(default_factory=list)

    def page(self, *, is_last: bool = False, wait: int | None = None) -> Page:
        counts = {"read": self.read, "replayed": self.replayed, "failed": self.failed, "failed_runs": self.failed_runs}
        return Page(asdict(self), counts, is_last, wait)


def id_of_replayed_run(job: str, event_id: str) -> str:
    """Return the id of the run that a replay gives to an event. Its first half is the time when the replay began."""
    return job[:16] + RunRecord.derive_id(event_id, job)[16:]


def replay_a_page(workflows: Workflows, job: str, arguments: dict[str, Any], stored: dict[str, Any]) -> Page:
    state = _State(**stored)
    replay = _Replay(workflows, job, arguments)
    waiting_before = len(state.waiting)
    replay.check_waiting_runs(state)
    has_room = len(state.waiting) <= _MOST_WAITING // 2
    if has_room and not state.has_read_all:
        replay.replay_more(state)
        state.looks_in_vain = 0
        if state.waiting:
            return state.page(wait=0)
        return state.page(is_last=state.has_read_all)
    if not state.waiting:
        return state.page(is_last=True)
    if len(state.waiting) == waiting_before:
        state.looks_in_vain += 1
    else:
        state.looks_in_vain = max(state.looks_in_vain - 1, 1)
    return state.page(wait=int(_BETWEEN_CHECKS.delay(state.looks_in_vain)))


class _Replay:
    def __init__(self, workflows: Workflows, job: str, arguments: dict[str, Any]) -> None:
        self._store = workflows.bus.store
        self._job = job
        self._event_name = arguments["name"]
        self._to = arguments["to"]
        self._dry_run = arguments["dry_run"]
        self._match = Match.read(arguments["match"])
        after, before = arguments["span"]
        self._span = Span(after, min(before, job))  # Events that are emitted after the replay's start aren't included.
        self._is_for_a_subscriber = arguments["kind"] == "subscriber"
        consumers = workflows.bus.consumers.subscribers if self._is_for_a_subscriber else workflows.definitions
        if self._to not in consumers:
            raise ConfigError(f"The deployed code has no {arguments['kind']} named {self._to!r}. Deploy it first.")
        self._selectors = consumers[self._to].selectors
        self._definition = workflows.definitions[DELIVERY if self._is_for_a_subscriber else self._to]

    def check_waiting_runs(self, state: _State) -> None:
        """Drop the runs that no longer wait from the state, and count the deliveries that have failed."""
        runs = list(self._store.runs.get_many(state.waiting))
        still_wait = in_parallel(self._still_waits, runs)
        state.waiting = [run.id for run, waits in zip(runs, still_wait, strict=True) if waits]
        if self._is_for_a_subscriber:
            failed = [run.id for run in runs if run.status == "failed"]
            state.failed += len(failed)
            state.failed_runs = (state.failed_runs + failed)[:_FAILURES_NAMED]

    def _still_waits(self, run: RunRecord) -> bool:
        """Return whether the run is live, unless it is a workflow's and is suspended by nothing but its own steps."""
        if not run.live:
            return False
        if self._is_for_a_subscriber or run.status != "waiting":
            return True
        steps = [step for step in self._store.steps.read(run.journal_id) if step.method != "cancel_on"]
        waits_for_a_slot = any(step.queue_state for step in steps)
        return waits_for_a_slot or any(what_blocks(run, has_steps=bool(steps)))

    def replay_more(self, state: _State) -> None:
        events = self._choose_events(state)
        state.replayed += len(events)
        if self._dry_run:
            return
        one_at_a_time = self._definition.key or any(self._store.values.in_s3(event.payload) for event in events)
        at_once = 1 if one_at_a_time else 16
        if self._definition.bundling:
            events = self._join_bundles(events, at_once)
        state.waiting += in_parallel(self._create_run, events, at_once)

    def _choose_events(self, state: _State) -> list[EventRecord]:
        """Read the next events, and return as many of those for the consumer as there is room for."""
        # Retention may be removing what followed an older event, which its run's waits would then miss.
        oldest = "" if self._is_for_a_subscriber else id_bound(self._store.locks.retention_cutoff())
        span = self._span._replace(after=max(state.after, self._span.after, oldest))
        ids = list(islice(span.ids(self._store, self._event_name), _EVENTS_A_PAGE))
        if ids:
            state.after = ids[-1]
        state.has_read_all = len(ids) < _EVENTS_A_PAGE

        creates_runs = not (self._dry_run or self._definition.bundling)
        chosen: list[EventRecord] = []
        for event in self._store.events.get_many(ids):
            state.read += 1
            if self._is_selected(event):
                chosen.append(event)
            if creates_runs and len(state.waiting) + len(chosen) == _MOST_WAITING:
                state.after = event.id
                state.has_read_all = False
                break
        return chosen

    def _is_selected(self, event: EventRecord) -> bool:
        if event.gone or not matches(self._store, self._match, event):
            return False
        payload = cache(partial(self._store.events.payload, event))
        return any(selector.selects(event.name, payload) for selector in self._selectors)

    def _create_run(self, event: EventRecord) -> str:
        """Create the event's run and return its id, which is the same if the page is repeated."""
        store = self._store
        origin = Origin.of_event(event)
        run_id = id_of_replayed_run(self._job, event.id)
        if self._is_for_a_subscriber:
            run = new_run(store, self._definition, origin, id=run_id, input_text=input_of_delivery(self._to, event.id))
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

    def _join_bundles(self, events: list[EventRecord], at_once: int) -> list[EventRecord]:
        """Add the events to their bundles, and return the events whose key or predicate fails.

        Each of those gets a run, whose worker tries again and shows the failure.
        """
        outcomes = in_parallel(lambda event: try_briefly(partial(self._entry_for, event)), events, at_once)
        entries: list[BundleEntry] = []
        failed: list[EventRecord] = []
        for event, outcome in zip(events, outcomes, strict=True):
            if not outcome:
                failed.append(event)
            entries += [entry for entry in outcome if entry is not None]
        if isinstance(self._definition.bundling, Debounce):  # Only each key's newest, so that no older one follows it.
            entries = list({entry.queue_id: entry for entry in entries}.values())
        in_parallel(partial(join_bundle, self._store, replay=self._job), entries, at_once)
        return failed

    def _entry_for(self, event: EventRecord) -> BundleEntry | None:
        """Return the event's entry for its bundle, or None if a predicate rejects the event."""
        open_event = partial(self._store.events.open, event)
        if not wanted(self._selectors, open_event()):
            return None
        return entry_for(self._definition, open_event(), event.depth, event.confinement)

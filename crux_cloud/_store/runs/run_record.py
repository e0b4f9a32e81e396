"""A run's item, and the item of an input that is kept apart from it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from crux_cloud._codec import compact_json, digest
from crux_cloud._errors import StoreError
from crux_cloud._store.dynamodb import Item, ItemKey, Record, storable, stored_as
from crux_cloud._types import LIVE, Status
from crux_cloud._util import SECOND, time_of

# The hosts' clocks may differ by this much, so a lease is respected for this much longer.
LEASE_GRACE = 5 * SECOND
EVERY_STEP = -1
"""Among tags, it stands for all of a run's open steps."""


class Closing:
    """Who finishes with a run that has ended, if whoever ended it is cut short."""

    BY_ANY_WORKER = "yes"
    """The relay sends a message."""
    BY_ITS_WORKER = "own"
    """The message on which that worker acted comes again."""


@storable
class RunRecord(Record):
    """A run's status, lease and outcome. Its steps are items of their own."""

    kind: ClassVar[str] = "run"

    id: str = stored_as("id")
    workflow: str = stored_as("workflow")
    status: Status = stored_as("status")
    version: int = stored_as("version", absent=1)
    input: str | None = stored_as("input", absent=None)
    event: str | None = stored_as("event", absent=None)
    """The event that triggered it, which is then its input."""
    needs_predicate: bool = stored_as("candidate", absent=False)
    """A predicate has yet to accept that event."""
    tick: int | None = stored_as("tick", absent=None)
    not_before: int | None = stored_as("not_before", absent=None)
    parent: str | None = stored_as("parent", absent=None)
    parent_position: str = stored_as("parent_position", absent="")
    depth: int = stored_as("depth", absent=0)
    cause: str | None = stored_as("cause", absent=None)
    idempotency_hash: str | None = stored_as("key_hash", absent=None)
    key_lock: str | None = stored_as("lock", absent=None)
    """The hash of its `key=`, once it holds that."""
    key_shown: str | None = stored_as("key_shown", absent=None)
    """The beginning of that key, for people to read."""
    awaited: frozenset[str] = stored_as("awaited", absent=frozenset())
    """The channels in which it has waited, under its key, for events that trigger its own workflow."""
    lenders: frozenset[str] = stored_as("lenders", absent=frozenset())
    """The ancestors for whose own its waits count, since they hold keys and are triggered by events."""
    heard_until: str | None = stored_as("heard_until", absent=None)
    """The id after which its parent had received none of those events."""
    trace: str | None = stored_as("trace", absent=None)
    """The `traceparent` of what started it."""
    arrival: str | None = stored_as("arrival", absent=None)
    """The hash of the `key=` that it has announced itself for, until a worker has decided."""
    queue_state: str | None = stored_as("turn", absent=None)
    """Its places in lines: see `QueueState`."""
    bundle: str | None = stored_as("bundle", absent=None)
    """The line whose events it is collecting, as JSON."""
    collected: str | None = stored_as("collected", absent=None)
    """When it got its input, as a place among ids, if its own id is of an earlier time."""
    is_replay: bool = stored_as("replay", absent=False)
    """A replay of stored events started it."""
    has_worklist: bool = stored_as("worklist", absent=False)
    """It is one of the library's jobs, whose end removes that."""
    window_from: str | None = stored_as("window_from", absent=None)
    """Where its waits' windows open, for a child or a successor."""
    first: str | None = stored_as("first", absent=None)
    """For a successor, the id of the run with which its chain began."""
    deadline: int | None = stored_as("deadline", absent=None)
    progress: str | None = stored_as("progress", absent=None)
    tags_text: str | None = stored_as("tags", absent=None)
    given_tags: frozenset[str] = stored_as("given_tags", absent=frozenset())
    """The names of those that it didn't inherit: its starter gave them, or its workflow's `tags=`."""
    has_own_tags: bool = stored_as("own_tags", absent=False)
    """Its workflow's `tags=` has been applied."""
    is_linked: bool = stored_as("is_linked", absent=False)
    """It has or had tags, or came of something that is linked. What its steps' functions cause gets a link."""

    touched: frozenset[int] = stored_as("touched", absent=frozenset())
    """The tags of the steps for which it was woken since the last claim."""
    taken: frozenset[int] = stored_as("taken", absent=frozenset())
    """Those that the last claim took out of `touched`. If its worker dies, they are put back."""
    carried: frozenset[int] = stored_as("carried", absent=frozenset())
    """The same for those that an earlier claim of that worker's had taken."""
    woken_at: int | None = stored_as("woken_at", absent=None)
    lease: str | None = stored_as("lease", absent=None)
    lease_until: int | None = stored_as("lease_until", absent=None)
    released_by: str | None = stored_as("parked_by", absent=None)
    """The last lease, if `touched` tells all that has changed since."""
    suspended_at: int | None = stored_as("suspended_at", absent=None)
    wake_at: int | None = stored_as("wake_at", absent=None)
    open_from: str | None = stored_as("open_from", absent=None)
    """Where its journal has waits or children for the watchdog to check."""
    due_at: int | None = stored_as("due_at", absent=None)
    watchdog: int | None = stored_as("watchdog", absent=None)
    """A copy of `due_at` while that is near. A wake-up then needn't move it."""
    resends: int = stored_as("resends", absent=0)
    stalls: int = stored_as("stalls", absent=0)
    stalled_since: int | None = stored_as("stalled_since", absent=None)
    stall_mark: int = stored_as("stall_mark", absent=0)
    stall_reason: str | None = stored_as("stall_reason", absent=None)
    deaths: int = stored_as("deaths", absent=0)
    """How many workers have died on it without its getting past what killed them."""
    retries: int = stored_as("epoch", absent=0)
    """How often it was retried."""
    stopping: str | None = stored_as("stopping", absent=None)
    """How it will end, once its steps and children have stopped and its undos are done."""
    replaced_by: str | None = stored_as("replaced_by", absent=None)
    """The run that waits for its key."""

    ended: str | None = stored_as("ended", absent=None)
    output: str | None = stored_as("output", absent=None)
    error: str | None = stored_as("error", absent=None)
    failed_at: str | None = stored_as("failed_at", absent=None)
    """The position of the step whose failure ended it."""
    left_at: str | None = stored_as("left_at", absent=None)
    """A copy of `ended`, if a bug has left it. Release 0.2 can retry a run, and wouldn't clear a plain flag."""
    last_stop: str | None = stored_as("last_stop", absent=None)
    """Its `stopping`, if a bug kept that from being carried through."""
    had_undos: bool = stored_as("had_undos", absent=False)
    """It is a child that completed, with steps that would have been undone had it been stopped."""
    continued_as: str | None = stored_as("continued_as", absent=None)
    closing: str | None = stored_as("closing", absent=None)
    """One of `Closing`, on a run that has ended but may still have waiters, places in lines or a parent to wake."""
    erased_by: str | None = stored_as("erased_by", absent=None)
    """The first erasure that took all or some of its data."""
    expiring: bool = stored_as("expiring", absent=False)
    """Retention has begun to remove it."""

    @property
    def item_key(self) -> ItemKey:
        return run_key(self.id)

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def tags(self) -> dict[str, str]:
        return json.loads(self.tags_text) if self.tags_text else {}

    @property
    def tags_not_inherited(self) -> dict[str, str]:
        return {name: value for name, value in self.tags.items() if name in self.given_tags}

    def with_tags(self, tags: Mapping[str, str]) -> RunRecord:
        return replace(self, tags_text=compact_json(dict(sorted(tags.items()))), is_linked=True) if tags else self

    @property
    def left_by_bug(self) -> bool:
        """Whether it ended with undos or children that a cancel would see to."""
        return self.ended is not None and self.left_at == self.ended

    @property
    def may_go_on(self) -> bool:
        """Whether it is live, or a retry or a cancel may make it so."""
        return self.live or self.status == "failed" or self.left_by_bug

    @property
    def created_at(self) -> int:
        return time_of(self.id)

    @property
    def has_input_apart(self) -> bool:
        return self.input == INPUT_APART

    @property
    def arrived(self) -> str:
        """Its place among the runs that want its key."""
        return self.collected or self.first or self.id

    @property
    def window_start(self) -> str:
        """The id after which a wait's window opens by default."""
        return self.window_from or self.event or self.id

    @property
    def widest_window_start(self) -> str:
        """The same for a wait for events that trigger one of its `lenders`."""
        return min(self.window_start, self.heard_until or self.window_start)

    def is_past_deadline(self, now: int) -> bool:
        return self.deadline is not None and self.deadline <= now

    @property
    def is_fresh(self) -> bool:
        """No worker has had it, so it has no steps: every way out of a claim leaves one of these."""
        return not (self.lease or self.released_by or self.stalls or self.retries)

    @property
    def is_due_for_its_timer(self) -> bool:
        """As against its watchdog."""
        return self.status == "waiting" and self.wake_at == self.due_at

    @property
    def unhandled(self) -> frozenset[int]:
        """The wake-ups that its worker has taken, and may not have dealt with. Release 0.1 kept no note of them."""
        return self.taken | self.carried if self.taken else frozenset([EVERY_STEP])

    def leased(self, now: int) -> bool:
        return self.lease_until is not None and self.lease_until + LEASE_GRACE >= now

    def needs_worker_since(self, now: int) -> int | None:
        """None if it is finished, has a worker, or is suspended until later."""
        if self.due_at is None or self.leased(now):
            return None
        if self.status == "waiting":
            timer_has_passed = self.wake_at is not None and self.wake_at <= now
            return self.wake_at if timer_has_passed else None
        if self.ended:  # It is closing.
            return time_of(self.ended)
        if self.lease_until:  # Its worker has died.
            return self.lease_until
        return self.woken_at or self.created_at

    @staticmethod
    def derive_id(event_id: str, purpose: str) -> str:
        """The id of a run that an event causes: whoever creates it arrives at the same one."""
        return event_id[:16] + digest([event_id, purpose])[:16]


@storable
class InputRecord(Record):
    """An input that is kept apart from its run's item."""

    kind: ClassVar[str] = "input"

    run: str = stored_as("run")
    input: str = stored_as("input")
    exact: bool = stored_as("exact", absent=False)
    """It has types that JSON lacks."""
    inheritance: str | None = stored_as("inheritance", absent=None)
    """What a successor must know of the events that its predecessors received."""
    names_events: bool = stored_as("names_events", absent=False)
    """`input` is the id of a debounce's event, a list of a batch's, or null while they are being collected."""

    @property
    def format_version(self) -> int:
        if self.names_events:
            return 5
        if self.inheritance:
            return 3
        return 2 if self.exact else 1

    @property
    def item_key(self) -> ItemKey:
        return input_key(self.run)

    def event_ids(self) -> list[str]:
        ids = json.loads(self.input) if self.names_events else None
        return [ids] if isinstance(ids, str) else ids or []


def run_key(run_id: str) -> ItemKey:
    return (f"run#{run_id}", "run")


def readable_run(item: Item) -> RunRecord | None:
    """None if it is of a newer format, or damaged."""
    try:
        return RunRecord.from_item(item)
    except (StoreError, KeyError, TypeError, ValueError):
        return None


def id_in(item: Item) -> str:
    return str(item["pk"]["S"].removeprefix("run#"))


def input_key(run_id: str) -> ItemKey:
    return (f"run#{run_id}", "input")


INPUT_APART = "apart"

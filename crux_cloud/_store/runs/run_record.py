"""A run's item, and the item of an input that is kept apart from it."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

from crux_cloud._codec import compact_json, digest
from crux_cloud._errors import StoreError
from crux_cloud._store.dynamodb import CONFINED_VERSION, Item, ItemKey, Record, copy_with, stored_as
from crux_cloud._types import LIVE, RunStatus
from crux_cloud._util import SECOND, now_millis, time_of

# The hosts' clocks may differ by this much, so a lease is respected for this much longer.
LEASE_GRACE = 5 * SECOND
EVERY_STEP = -1
"""Among position hashes, this stands for all of a run's open steps."""
INPUT_APART = "apart"
"""A run's `input` is this if the real input is in an `InputRecord`."""
REPAIRED_VERSION = 7
"""The format of what a repair has touched. An older reader would use the wrong journal, or the wrong attempt keys."""


class JournalId(NamedTuple):
    """One edition of a run's journal. A run begins with edition 0, and each repair gives it the next."""

    run: str
    edition: int = 0


class Repair(NamedTuple):
    """A request to take a run back to just before a step. It is stored as a list, so a new field goes last."""

    stamp: str
    position: str
    step: str
    """This is the step's name as users see it, with its branch."""
    undo: bool
    was: str
    """The run was `live`, `failed` or `completed` at the time."""
    failed_at: str | None = None
    """The failure of the step at this position had ended it."""
    job: str | None = None
    """This job has asked for it, as one of many."""


def write_repairs(repairs: Iterable[Repair]) -> str | None:
    listed = list(repairs)
    return compact_json(listed) if listed else None


class Closing:
    """The values of a run's `closing`, which say who finishes closing it if whoever ended it is cut short."""

    BY_ANY_WORKER = "yes"
    """The relay sends a message."""
    BY_ITS_WORKER = "own"
    """The message on which that worker acted comes again."""


class RunRecord(Record):
    """A run's item. Its steps are items of their own. Times are in milliseconds since the epoch."""

    kind: ClassVar[str] = "run"

    # Identity and input

    id: str = stored_as("id")
    workflow: str = stored_as("workflow")
    status: RunStatus = stored_as("status")
    version: int = stored_as("version", absent=1)
    """This is the version that its workflow declared when the run was created."""
    input: str | None = stored_as("input", absent=None)
    event: str | None = stored_as("event", absent=None)
    """This event triggered the run, and is then its input."""
    needs_predicate: bool = stored_as("candidate", absent=False)
    """A predicate has yet to accept that event."""
    tick: int | None = stored_as("tick", absent=None)
    """A schedule that has no input started the run for this time."""
    schedule_put_at: str | None = stored_as("schedule_put_at", absent=None)
    """A schedule that was put at this stamp started the run."""
    superseded_at: int | None = stored_as("superseded_at", absent=None)
    """The run was stored before its tick, and this is the tick after that."""
    early_for: str | None = stored_as("early_for", absent=None)
    """While such a run is live, this is the id of its schedule."""
    idempotency_hash: str | None = stored_as("key_hash", absent=None)
    is_replay: bool = stored_as("replay", absent=False)
    """An event replay started the run."""
    has_worklist: bool = stored_as("worklist", absent=False)
    """The run is one of the library's jobs, whose worklist is removed when it ends."""

    @property
    def item_key(self) -> ItemKey:
        return run_key(self.id)

    @property
    def format_version(self) -> int:
        if self.confinement:
            return CONFINED_VERSION
        return REPAIRED_VERSION if self.repairs_text or self.repeats else 1

    @property
    def live(self) -> bool:
        return self.status in LIVE

    @property
    def created_at(self) -> int:
        return time_of(self.id)

    @property
    def is_before_its_tick(self) -> bool:
        return self.superseded_at is not None and self.status == "waiting" and self.created_at > now_millis()

    @property
    def has_input_apart(self) -> bool:
        return self.input == INPUT_APART

    # Origin

    parent: str | None = stored_as("parent", absent=None)
    parent_position: str = stored_as("parent_position", absent="")
    """The parent's step at this position invoked the run."""
    first: str | None = stored_as("first", absent=None)
    """A successor has here the id of the run with which its chain began."""
    cause: str | None = stored_as("cause", absent=None)
    """This run or event caused the run."""
    depth: int = stored_as("depth", absent=0)
    """The chain of causes that led to the run is this long."""
    trace: str | None = stored_as("trace", absent=None)
    """This is the `traceparent` of whatever started the run."""
    window_from: str | None = stored_as("window_from", absent=None)
    """The windows of a child's or a successor's waits open after this stamp."""

    @property
    def window_start(self) -> str:
        """Return the stamp after which a wait's window opens by default."""
        return self.window_from or self.event or self.id

    # Maps

    mapped_by: str | None = stored_as("mapped_by", absent=None)
    """The run is the root, a page or an item's child of a `step.map` that this run took."""
    map_terms: str | None = stored_as("map_terms", absent=None)
    """The run is a map's root or page, and is to do what these `MapTerms` say."""

    @property
    def parent_shown(self) -> str | None:
        """Return the parent as users know it. To them, the children of a map are those of the run that took it."""
        return self.parent if self.map_terms else self.mapped_by or self.parent

    # Tags and progress

    progress: str | None = stored_as("progress", absent=None)
    tags_text: str | None = stored_as("tags", absent=None)
    given_tags: frozenset[str] = stored_as("given_tags", absent=frozenset())
    """The tags with these names weren't inherited: the run's starter gave them, or its workflow's `tags=`."""
    has_own_tags: bool = stored_as("own_tags", absent=False)
    """Its workflow's `tags=` has been applied."""
    is_linked: bool = stored_as("is_linked", absent=False)
    """The run has or had tags, or came of something that is linked. What its steps' functions cause gets a link."""
    confinement: str | None = stored_as("confinement", absent=None)
    """The run came of an API key that is confined to these tags, so it has them, and so has all that it causes."""

    @property
    def tags(self) -> dict[str, str]:
        return json.loads(self.tags_text) if self.tags_text else {}

    @property
    def tags_not_inherited(self) -> dict[str, str]:
        return {name: value for name, value in self.tags.items() if name in self.given_tags}

    def has_tags(self, tags: Mapping[str, str]) -> bool:
        return tags.items() <= self.tags.items()

    def with_tags(self, tags: Mapping[str, str]) -> RunRecord:
        if not tags:
            return self
        return copy_with(self, tags_text=compact_json(dict(sorted(tags.items()))), is_linked=True)

    # Chunks, and links for following the run

    chunk_entries: int = stored_as("chunks", absent=0)
    """This many chunks and resets are stored, in items of their own."""
    chunk_bytes: int = stored_as("chunk_bytes", absent=0)
    unsettled_from: int | None = stored_as("unsettled_from", absent=None)
    """From the entry of this number on, there may be chunks whose attempt has been neither recorded nor reset."""
    progress_after: int = stored_as("progress_after", absent=0)
    """The `progress` was set after this many entries."""
    share_secret: str | None = stored_as("share_secret", absent=None)

    # The workflow's `key=`

    arrival: str | None = stored_as("arrival", absent=None)
    """The run has announced that it wants the key with this hash, and no worker has decided on that yet."""
    key_lock: str | None = stored_as("lock", absent=None)
    """The run holds the key with this hash."""
    key_shown: str | None = stored_as("key_shown", absent=None)
    """This is the beginning of the key, for people to read."""
    replaced_by: str | None = stored_as("replaced_by", absent=None)
    """This other run is waiting for the key."""
    awaited: frozenset[str] = stored_as("awaited", absent=frozenset())
    """While it held the key, the run has waited in these channels for events that trigger its own workflow."""
    lenders: frozenset[str] = stored_as("lenders", absent=frozenset())
    """These ancestors hold keys and are triggered by events, so the run's waits count as their own."""
    heard_until: str | None = stored_as("heard_until", absent=None)
    """The run's parent had received none of those ancestors' triggering events after this stamp."""

    @property
    def arrived(self) -> str:
        """Return the stamp that orders the run among those that want its key."""
        return self.collected or self.first or self.id

    @property
    def widest_window_start(self) -> str:
        """Return the stamp after which the window opens for a wait for events that trigger one of the `lenders`."""
        return min(self.window_start, self.heard_until or self.window_start)

    # Wait queues and bundles

    queue_state: str | None = stored_as("turn", absent=None)
    """This lists the run's places in wait queues: see `QueueState`."""
    bundle: str | None = stored_as("bundle", absent=None)
    """The run collects the events of this wait queue, which is given as JSON."""
    collected: str | None = stored_as("collected", absent=None)
    """The run got its input at this stamp. It is set only if the run's own id is of an earlier time."""
    limit_key: str | None = stored_as("limit_key", absent=None)
    """While the run is live, this is a short digest of its key in its workflow's `limit=`, or else of its parent's."""
    priority: int | None = stored_as("priority", absent=None)
    """The run and its steps wait for limits as if they had come this much earlier. An event replay lowers it."""

    @property
    def tenant(self) -> str | None:
        """Return what the run has in common with the others whose backlog must not hold up the rest."""
        return self.limit_key or (self.tags_text and short_digest(self.tags_text))

    # The lease

    lease: str | None = stored_as("lease", absent=None)
    lease_until: int | None = stored_as("lease_until", absent=None)
    released_by: str | None = stored_as("parked_by", absent=None)
    """This was the last lease. It is set only if `touched` tells all that has changed since."""
    stepless_after: str | None = stored_as("stepless", absent=None)
    """No worker had recorded a step when this lease was released. It says nothing once there has been another."""
    interrupted_at: int | None = stored_as("interrupted_at", absent=None)
    """A lease last ended then by a death or a fault, so a write of its worker's may still have been on its way."""

    def leased(self, now: int) -> bool:
        return self.lease_until is not None and self.lease_until + LEASE_GRACE >= now

    @property
    def is_fresh(self) -> bool:
        """Say whether no worker has had the run, so that it has no steps. Every claim leaves one of these fields."""
        return not (self.lease or self.released_by or self.stalls or self.retries)

    @property
    def has_no_steps(self) -> bool:
        """Say whether the journal is known to be empty, as it is for a run that has only ever been blocked."""
        return self.is_fresh or (self.released_by is not None and self.released_by == self.stepless_after)

    @property
    def is_left_alone(self) -> bool:
        """Say whether the run has neither a worker nor a message on its way, so that waking it calls for one."""
        return self.lease is None and self.status != "queued"

    def has_work(self, now: int) -> bool:
        """Say whether a worker could claim the run."""
        timer_is_due = self.wake_at is not None and self.wake_at <= now
        return self.lease is None and (self.status == "queued" or timer_is_due)

    # Builds

    builds: frozenset[int] = stored_as("builds", absent=frozenset())
    """The run may fall back on these. Each claim adds its own, and a release drops those that are no longer needed."""
    pinned_to: int | None = stored_as("pinned_to", absent=None)
    """The run goes on with this build, since the deployed code doesn't fit it."""
    refused_by: int | None = stored_as("refused_by", absent=None)
    """This deployed build was found not to fit, and isn't tried again."""
    pinned_at: int | None = stored_as("pinned_at", absent=None)
    misfit: str | None = stored_as("misfit", absent=None)
    """This says why the deployed code doesn't fit."""

    @property
    def last_build(self) -> int:
        """Return the newest build that the run has been on, or 0 if it has been on none."""
        return max(self.builds, default=0)

    def unpinned(self) -> RunRecord:
        return copy_with(self, pinned_to=None, refused_by=None, pinned_at=None, misfit=None)

    # Repairs

    repairs_text: str | None = stored_as("repairs", absent=None)
    edition: int = stored_as("edition", absent=0)
    """This many of the repairs have been carried out."""
    repeats: str | None = stored_as("repeats", absent=None)
    """The run does again the work of this one, which came of a step that has been taken back."""

    @property
    def journal_id(self) -> JournalId:
        return JournalId(self.id, self.edition)

    @property
    def repairs(self) -> list[Repair]:
        known_fields = len(Repair._fields)
        return [Repair(*fields[:known_fields]) for fields in json.loads(self.repairs_text or "[]")]

    @property
    def pending_repair(self) -> Repair | None:
        """Return the repair that a worker has yet to carry out."""
        pending = self.repairs[self.edition :] if self.repairs_text else None
        return pending[0] if pending else None

    # Wake-ups

    woken_at: int | None = stored_as("woken_at", absent=None)
    touched: frozenset[int] = stored_as("touched", absent=frozenset())
    """The run has been woken since the last claim for the steps with these position hashes."""
    taken: frozenset[int] = stored_as("taken", absent=frozenset())
    """The last claim took these out of `touched`. If the worker dies, they are put back."""
    carried: frozenset[int] = stored_as("carried", absent=frozenset())
    """Earlier claims by the same worker took these, and they would be put back too."""

    @property
    def unhandled(self) -> frozenset[int]:
        """Return the wake-ups that the run's worker has taken, and may not have dealt with."""
        if not self.taken:  # Release 0.1 kept no note of them.
            return frozenset([EVERY_STEP])
        return self.taken | self.carried

    # Timers and due checks

    not_before: int | None = stored_as("not_before", absent=None)
    deadline: int | None = stored_as("deadline", absent=None)
    suspended_at: int | None = stored_as("suspended_at", absent=None)
    wake_at: int | None = stored_as("wake_at", absent=None)
    """This is the timer of a waiting run."""
    due_at: int | None = stored_as("due_at", absent=None)
    """The sweeper gives the run a due check at this time."""
    watchdog: int | None = stored_as("watchdog", absent=None)
    """This is a copy of `due_at` while that is near. A wake-up then needn't move `due_at`."""
    open_from: str | None = stored_as("open_from", absent=None)
    """From this position on, the journal has waits or children that a due check must look at."""
    resends: int = stored_as("resends", absent=0)
    """Due checks have sent the run's message again this many times since a worker last released it."""

    def is_past_deadline(self, now: int) -> bool:
        return self.deadline is not None and self.deadline <= now

    @property
    def is_due_for_its_timer(self) -> bool:
        """Say whether `due_at` is the run's timer, and not a watchdog."""
        return self.status == "waiting" and self.wake_at == self.due_at

    def needs_worker_since(self, now: int) -> int | None:
        """Return the time since which the run has needed a worker.

        Returns None if the run is finished, has a worker, or is suspended until later.
        """
        if self.due_at is None or self.leased(now):
            return None
        if self.status == "waiting":
            timer_has_passed = self.wake_at is not None and self.wake_at <= now
            return self.wake_at if timer_has_passed else None
        if self.ended:  # The run is closing.
            return time_of(self.ended)
        if self.lease_until:  # Its worker has died.
            return self.lease_until
        return self.woken_at or self.created_at

    # Stalls

    stalls: int = stored_as("stalls", absent=0)
    """The run has been stalled this many times without making progress."""
    temporary_faults: int = stored_as("temporary_faults", absent=0)
    """This many of those stalls were for a temporary fault of AWS."""
    stalled_since: int | None = stored_as("stalled_since", absent=None)
    progress_at_stall: int = stored_as("stall_mark", absent=0)
    """The run had made this much progress when those stalls began."""
    stall_reason: str | None = stored_as("stall_reason", absent=None)
    deaths: int = stored_as("deaths", absent=0)
    """This many workers have died on the run without its getting past what killed them."""

    # Stopping, and the outcome

    stopping: str | None = stored_as("stopping", absent=None)
    """The run will end this way, once its steps and children have stopped and its undos are done."""
    ended: str | None = stored_as("ended", absent=None)
    """The run ended at this stamp."""
    output: str | None = stored_as("output", absent=None)
    error: str | None = stored_as("error", absent=None)
    failed_at: str | None = stored_as("failed_at", absent=None)
    """The failure of the step at this position ended the run."""
    continued_as: str | None = stored_as("continued_as", absent=None)
    left_at: str | None = stored_as("left_at", absent=None)
    """This is a copy of `ended` if the run is `left_by_bug`. A retry by release 0.2 wouldn't clear a plain flag."""
    last_stop: str | None = stored_as("last_stop", absent=None)
    """This was the run's `stopping`, which a bug kept from being carried through."""
    had_undos: bool = stored_as("had_undos", absent=False)
    """The run is a child that completed, with steps that would have been undone had it been stopped."""
    has_loose_runs: bool = stored_as("has_loose_runs", absent=False)
    """A descendant may be live, or have undos to run, although its parent no longer waits for it."""
    closing: str | None = stored_as("closing", absent=None)
    """This is one of `Closing` while an ended run may still have waiters, places in wait queues or a parent to wake."""
    retries: int = stored_as("epoch", absent=0)
    """The run has been reopened this many times after it had ended."""

    @property
    def left_by_bug(self) -> bool:
        """Say whether a bug ended the run with undos or children that a cancel would see to."""
        return self.ended is not None and self.left_at == self.ended

    @property
    def has_kept_work(self) -> bool:
        """Say whether the run is a map's root or page, some of whose children completed work that had undos."""
        return self.map_terms is not None and self.had_undos

    @property
    def may_go_on(self) -> bool:
        """Say whether the run is live, or a retry or a cancel may make it so."""
        return self.live or self.status == "failed" or self.left_by_bug

    # Removal

    erased_by: str | None = stored_as("erased_by", absent=None)
    """This erasure was the first to take all or some of the run's data."""
    expiring: bool = stored_as("expiring", absent=False)
    """Retention has begun to remove the run."""

    @staticmethod
    def derive_id(event_id: str, purpose: str) -> str:
        """Return the id of a run that an event causes. Whoever creates that run arrives at the same id."""
        return event_id[:16] + digest([event_id, purpose])[:16]


class InputRecord(Record):
    """An input that is kept apart from its run's item."""

    kind: ClassVar[str] = "input"

    run: str = stored_as("run")
    input: str = stored_as("input")
    exact: bool = stored_as("exact", absent=False)
    """The input has types that JSON lacks."""
    inheritance: str | None = stored_as("inheritance", absent=None)
    """This is what a successor must know of the events that its predecessors received."""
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
        """Return the ids of the bundle's events, or an empty list if the input is not a collected bundle."""
        if not self.names_events:
            return []
        ids = json.loads(self.input)
        if isinstance(ids, str):
            return [ids]
        return ids or []


def run_key(run_id: str) -> ItemKey:
    return (f"run#{run_id}", "run")


def short_digest(text: str) -> str:
    return digest(text)[:8]


def position_hash(position: str) -> int:
    """Return a short stand-in for a step's position, for the run's item. A collision only costs a needless scan."""
    return zlib.crc32(position.encode()) % 100_000_000


def readable_run(item: Item) -> RunRecord | None:
    """Read a run's item, or return None if it is of a newer format or damaged."""
    try:
        return RunRecord.from_item(item)
    except (StoreError, KeyError, TypeError, ValueError):
        return None


def id_in(item: Item) -> str:
    """Return the id of the run in whose partition the item is."""
    return str(item["pk"]["S"].removeprefix("run#"))


def input_key(run_id: str) -> ItemKey:
    return (f"run#{run_id}", "input")

"""Which run or subscriber the code now running belongs to.

AWS can't see a loop that goes through a stream, so each event and run carries its causal depth instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from itertools import islice
from typing import NamedTuple

from crux_cloud._errors import ConfigError, SignalError
from crux_cloud._store import EventRecord, RunRecord, Store, Write
from crux_cloud._util import Setting, WatchedSetting, contradicted, now_millis, tags_of

_CHAIN_SHOWN = 6


class Origin(NamedTuple):
    """The run or event that is the cause of whatever is emitted or started from here."""

    cause: str | None = None
    """The id of the run, or of the event that a subscriber is handling."""
    depth: int = 0
    """The causal depth of whatever is emitted or started from here."""
    in_body: bool = False
    """True in a workflow's body, outside its steps."""
    is_linked: bool = False
    """Whether the cause keeps links to its consequences, for an erasure by tag."""
    build: int = 0
    """The build that a run which is started from here falls back on, if the deployed code can't take it."""
    retired: frozenset[str] = frozenset()
    """The workflows that this code has and the deployed code lacks. An event from here doesn't trigger them."""
    awaited_until: int | None = None
    """An erasure of the cause finds whatever this code does until then. Later, the code must check for itself."""
    in_subscriber: bool = False
    confinement: str | None = None
    """That of the API key which all this came of. Whatever is emitted or started from here has it too."""

    @classmethod
    def of_event(cls, event: EventRecord) -> Origin:
        """Return the origin of a run that the event triggers."""
        return cls(event.id, event.depth, is_linked=event.is_linked, confinement=event.confinement)

    def link_to(self, store: Store, target: str) -> list[Write]:
        """Return the write, if one is needed, by which an erasure by tag finds that consequence.

        What a workflow's body itself causes needs no link, since it is in the run's journal.
        """
        if self.cause and self.is_linked and not self.in_body:
            return [store.links.add(self.cause, target)]
        return []


_UNKNOWN = Origin()
_current: ContextVar[Origin] = ContextVar("crux.origin", default=_UNKNOWN)


def current_origin() -> Origin:
    return _current.get()


def origin_for(call: str) -> Origin:
    """Return the origin of a call that passes a confinement on. Refuse the call if a thread may have lost one."""
    origin = _current.get()
    if origin is _UNKNOWN and WatchedSetting.may_have_lost_its_value():
        raise ConfigError(
            f"{call} is refused on this thread. It may be working for a confined API key's run or subscriber, but "
            "lacks the context that says so, and would reach every tenant. Use asyncio.to_thread(fn), or "
            "pool.submit(contextvars.copy_context().run, fn).",
            code="no_context",
        )
    return origin


def acting_as(origin: Origin) -> AbstractContextManager[None]:
    """Make `origin` the current one for the user's code in the `with` block."""
    setting = WatchedSetting if origin.confinement else Setting
    return setting(_current, origin)


def serving_a_request(confinement: str | None) -> AbstractContextManager[None]:
    """Give whatever the API emits or starts in the `with` block its caller's confinement.

    Unlike `acting_as`, it watches no threads: in a test, the user's own threads make requests side by side.
    """
    return Setting(_current, Origin(confinement=confinement))


def refuse_in_body(call: str, remedy: str) -> None:
    if current_origin().in_body:
        raise ConfigError(
            f"{call} in a workflow's body would repeat on every replay. Use {remedy} instead.", code="outside_step"
        )


def chain_of_causes(store: Store, cause: str | None) -> Iterator[str]:
    """Yield the causes that led here, nearest first: events by their names, and runs as `workflow NAME`."""
    while cause:
        if run := store.runs.get(cause):
            yield f"workflow {run.workflow}"
            cause = run.cause
        elif event := store.events.get(cause):
            yield event.name
            cause = event.cause
        else:
            return


def tags_behind(store: Store, event: EventRecord) -> dict[str, str]:
    """Return the tags of the run that emitted the event, or that it came of through subscribers.

    An event that came of a confined API key has that key's tags in any case.
    """
    behind: EventRecord | None = event
    while behind and behind.cause and behind.is_linked:
        if run := store.runs.get(behind.cause):
            return tags_of(event.confinement) | run.tags
        behind = store.events.get(behind.cause)
    return tags_of(event.confinement)


def may_reach(store: Store, event: EventRecord, run: RunRecord) -> bool:
    """Return whether the event may end one of the run's waits, as far as their confinements go.

    A confined event reaches only runs with its tags. A confined run also hears the app's own events, unless they came
    from a run of another tenant's.
    """
    if event.confinement:
        return run.has_tags(tags_of(event.confinement))
    return not (run.confinement and contradicted(run.confinement, tags_behind(store, event)))


def refuse_if_erased(store: Store, origin: Origin, name: str) -> None:
    """Refuse what would come of an erased cause, later than its erasure looks for such things."""
    if origin.cause is None or origin.awaited_until is None or now_millis() <= origin.awaited_until:
        return
    if origin.in_subscriber:
        if (event := store.events.get(origin.cause)) and event.is_erased:
            raise SignalError(f"{name} is refused: event {event.id} has been erased meanwhile.", code="erased")
    elif (run := store.runs.get(origin.cause)) and run.erased_by:
        raise SignalError(f"{name} is refused: run {run.id} has been erased meanwhile.", code="run_ended")


def check_origin(store: Store, origin: Origin, limit: int, name: str) -> None:
    """Refuse an event or a run that would end too long a chain, or whose cause has been erased."""
    refuse_if_erased(store, origin, name)
    if origin.depth > limit:
        nearest_causes = islice(chain_of_causes(store, origin.cause), _CHAIN_SHOWN)
        chain = " → ".join(reversed([name, *nearest_causes]))
        raise SignalError(
            f"{name} is refused: it ends a chain of more than {limit} causes (… → {chain}). "
            "Break the loop, or raise max_depth= on the App.",
            code="too_deep",
        )

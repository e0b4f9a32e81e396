"""Who hears an event: what an app has declared, and which events each consumer selects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from crux_cloud._codec import Match, match_validator_for, schema_for
from crux_cloud._errors import ConfigError, SignalError, on_behalf_of
from crux_cloud._observer import CallbackFailed, tell
from crux_cloud._store import EventRecord, RunRecord, Store, Write
from crux_cloud._types import Event
from crux_cloud._user_code import as_raised, call_back, call_user, check_function, decisive
from crux_cloud._util import SWITCHED_OFF, Pattern, Safeguard, check_name

from .payload_types import PayloadType

if TYPE_CHECKING:
    from crux_cloud._codec import Schema


Callback = Callable[[Event[Any]], object]


@dataclass(frozen=True)
class Selector:
    """The events that a consumer listens to: a pattern, a signal, or a view of one."""

    pattern: Pattern
    match: Match = field(default_factory=Match)
    predicate: Callable[[Any], object] | None = None
    schema: Schema | None = None

    def selects(self, name: str, payload: Callable[[], Any]) -> bool:
        """All that can be decided without running users' code. The payload is read only if it matters."""
        return self.pattern.matches(name) and (not self.match.conditions or self.match.accepts(payload()))

    def match_for(self, fields: object) -> Match:
        """The match for a user's dict, with its values as the schema stores them. One that it can't is refused."""
        if self.schema and isinstance(fields, Mapping):
            fields = match_validator_for(self.schema).match(fields)
        return Match.deep(fields)

    def typed(self, event: Event[Any]) -> Event[Any]:
        if self.schema is None:
            return event
        what = f"Event {event.id} ({event.name}) no longer fits its signal's schema, and"
        return replace(event, payload=self.schema.load(event.payload, what))

    def accepts(self, event: Event[Any]) -> bool:
        if self.predicate is None:
            return True
        payload = self.typed(event).payload
        try:
            return bool(call_user("A predicate", self.predicate, payload))
        except Exception as error:
            cause = decisive(error)
            message = f"A predicate raised {type(cause).__name__} on event {event.id} ({event.name})."
            raise on_behalf_of(cause, SignalError(message, code="predicate_failed")) from as_raised(error)


def selector_for(pattern: str) -> Selector:
    return _known_selector(pattern) if isinstance(pattern, str) else Selector(Pattern(pattern))


@functools.lru_cache(maxsize=1024)
def _known_selector(pattern: str) -> Selector:
    return Selector(Pattern(pattern))


def wanted(selectors: Sequence[Selector], event: Event[Any]) -> bool:
    selecting = [selector for selector in selectors if selector.selects(event.name, lambda: event.payload)]
    return any(selector.accepts(event) for selector in sorted(selecting, key=lambda s: s.predicate is not None))


def as_seen_by(selectors: Sequence[Selector], event: Event[Any], declared: PayloadType | None = None) -> Event[Any]:
    """A consumer that names the event's signal gets its model, and any other gets the type that it has declared."""
    for selector in selectors:
        if selector.schema and selector.pattern.text == event.name:
            return selector.typed(event)
    return declared.applied_to(event) if declared else event


class Selectable:
    """The base of `Signal` and `View`, which users give in place of a pattern."""

    _selector: Selector


def _selector_of(given: Any) -> Selector:
    return given._selector if isinstance(given, Selectable) else selector_for(given)  # noqa: SLF001


class Listener:
    """A user's function of one event: a subscriber, a callback or an `@app.source`."""

    def __init__(
        self, role: str, selectors: Sequence[Selector], fn: Callable[[Any], object], scope: Mapping[str, Any] | None
    ) -> None:
        """`scope` has the local names where `fn` was handed over, which its annotation may use."""
        self.selectors = selectors
        self._what = f"The function of {role}"
        self._fn = fn
        check_function(fn, self._what)
        self._payload_type = PayloadType(role, fn, 0, scope)
        self._payload_type.check_takes_event()

    def selects(self, name: str, payload: Callable[[], Any]) -> bool:
        return any(selector.selects(name, payload) for selector in self.selectors)

    def listens_to(self, name: str) -> bool:
        return any(selector.pattern.matches(name) for selector in self.selectors)

    def typed(self, event: Event[Any]) -> Event[Any]:
        return as_seen_by(self.selectors, event, self._payload_type)

    def __call__(self, event: Event[Any]) -> Any:
        return call_user(self._what, self._fn, self.typed(event))

    def call_back(self, event: Event[Any]) -> None:
        """Call it as a callback, whose failure is reported and never reaches the emitter."""

        def report(error: Exception) -> None:
            tell(CallbackFailed(event, error))

        try:
            call_back(self._what, self._fn, self.typed(event), report)
        except Exception as error:
            report(error)


class NewRun(NamedTuple):
    record: RunRecord
    writes: list[Write]


class Bundled(NamedTuple):
    """An event's place in a workflow's batch or debounce. It has no writes if a predicate has refused the event."""

    workflow: str
    writes: list[Write]

    def commit_after(self, store: Store, event_id: str, replay: str | None = None) -> None:
        """For an event that is stored already. However often this is called, it is bundled once, or once a replay."""
        note = store.events.note_bundled(event_id, replay or self.workflow)
        mark = [] if Safeguard.BUNDLE_ONCE in SWITCHED_OFF else [note]
        if self.writes:
            store.commit_if(*self.writes, *mark)


class Respond(Protocol):
    def __call__(
        self, store: Store, event: EventRecord, payload: Callable[[], Any], *, needs_predicate: bool, defers_tags: bool
    ) -> NewRun | Bundled:
        """Build the event's run, or its place in a bundle. Its worker sees to any predicate or tags that are left."""


class Trigger(NamedTuple):
    workflow: str
    selectors: Sequence[Selector]
    respond: Respond
    has_tags: bool = False


class Consumers:
    fan_out: Callable[[Store, EventRecord, str], NewRun]
    """The run that notifies a channel's waiters when an event has too many. The app's workflows provide it."""

    def __init__(self) -> None:
        self.signals: dict[str, Selector] = {}
        self.process_local: set[str] = set()
        self.triggers: list[Trigger] = []
        self.taking_turns: dict[str, Sequence[Selector]] = {}
        """The triggers of the workflows in which each event's run waits for its key's holder, or is skipped for it."""
        self.subscribers: dict[str, Listener] = {}
        self.callbacks: dict[Listener, None] = {}

    def add_signal(self, name: str, annotation: Any, *, durable: bool) -> Selector:
        check_name(name, "Signal name", reserved=durable)
        if name in self.signals:
            raise ConfigError(f"There is already a signal named {name!r}. Use that one.", code="duplicate_signal")
        durable_consumers: list[Trigger | Listener] = [*self.triggers, *self.subscribers.values()]
        if not durable and any(each.pattern.text == name for other in durable_consumers for each in other.selectors):
            raise _process_local(name)
        self.signals[name] = Selector(Pattern(name), schema=None if annotation is None else schema_for(annotation))
        if not durable:
            self.process_local.add(name)
        return self.signals[name]

    def add_subscriber(self, name: str, listener: Listener) -> None:
        if name in self.subscribers:
            message = f"There is already a subscriber named {name!r}. Give each its own name."
            raise ConfigError(message, code="duplicate_subscriber")
        self.subscribers[name] = listener

    def add_callback(
        self, selector: Selector, fn: Callback, scope: Mapping[str, Any] | None = None
    ) -> Callable[[], None]:
        listener = Listener(f"a callback on {selector.pattern.text!r}", [selector], fn, scope)
        self.callbacks[listener] = None

        def off() -> None:
            self.callbacks.pop(listener, None)

        return off

    def durable_schemas(self) -> dict[str, Schema | None]:
        return {name: signal.schema for name, signal in self.signals.items() if name not in self.process_local}

    def require_durable(self, name: str) -> None:
        if name in self.process_local:
            raise _process_local(name)

    def selectors(self, given: object) -> list[Selector]:
        """For a durable consumer, from a pattern, a signal, a view or a list of them."""
        listed = given if isinstance(given, list | tuple) else [given]
        if not listed:
            raise ConfigError("The list of sources is empty. Name at least one.", code="invalid_pattern")
        selectors = list(map(_selector_of, listed))
        for selector in selectors:
            self.require_durable(selector.pattern.text)
        return selectors

    def wait_selectors(self, given: object) -> list[Selector]:
        selectors = self.selectors(given)
        for selector in selectors:
            if "*" in selector.pattern.text:
                message = f"A wait takes exact names, not the pattern {selector.pattern.text!r}. List the names."
                raise ConfigError(message, code="invalid_name")
        return selectors

    def narrowed(self, selector: Selector, match: object) -> Selector:
        if match is None:
            return selector
        signal = self.signals.get(selector.pattern.text, selector)
        return replace(selector, match=selector.match & signal.match_for(match))

    def responses(
        self,
        store: Store,
        event: EventRecord,
        payload: Callable[[], Any],
        *,
        was_stored: bool = False,
        defers_tags: bool = False,
    ) -> list[NewRun | Bundled]:
        """One a workflow, however many of its selectors match. If the event `was_stored`, those that it lacks."""
        responses = []
        started = store.events.read_receipt(event.receipt).run_ids if was_stored else ()
        for trigger in () if event.inert else self.triggers:
            if trigger.workflow in event.bundled:
                continue
            selecting = [selector for selector in trigger.selectors if selector.selects(event.name, payload)]
            if selecting and not (started and RunRecord.derive_id(event.id, trigger.workflow) in started):
                needs_predicate = all(selector.predicate for selector in selecting)
                responses.append(
                    trigger.respond(store, event, payload, needs_predicate=needs_predicate, defers_tags=defers_tags)
                )
        return responses

    def triggers_tagged_runs(self, name: str, payload: Callable[[], Any]) -> bool:
        tagged = (trigger for trigger in self.triggers if trigger.has_tags)
        return any(selector.selects(name, payload) for trigger in tagged for selector in trigger.selectors)

    def call_back(self, name: str, copy_of_event: Callable[[], Event[Any]]) -> None:
        """Each callback gets its own copy, so that none can change what the next one sees."""
        for listener in self.callbacks.copy():
            if listener.listens_to(name):
                listener.call_back(copy_of_event())


def _process_local(name: str) -> ConfigError:
    return ConfigError(
        f"Signal {name!r} is process-local, so it reaches only callbacks in the process that publishes it. "
        "Remove durable=False to use it here.",
        code="process_local",
    )

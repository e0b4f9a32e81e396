"""Who hears an event: the signals, triggers, subscribers and callbacks that an app has declared."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from crux_cloud._codec import schema_for
from crux_cloud._errors import ConfigError
from crux_cloud._observer import CallbackFailed, tell
from crux_cloud._store import EventRecord, RunRecord, Store, Write
from crux_cloud._types import Attempt, Event
from crux_cloud._user_code import Middleware, call_attempt, call_back, call_user, check_function, refuse_generator
from crux_cloud._util import SWITCHED_OFF, Pattern, Safeguard, check_name

from .payload_types import PayloadType
from .selectors import Selector, as_seen_by, selector_for, selector_of

if TYPE_CHECKING:
    from crux_cloud._codec import Schema


Callback = Callable[[Event[Any]], object]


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

    def attempt(self, event: Event[Any], attempt: Attempt, middleware: Sequence[Middleware]) -> None:
        """Call the function as a subscriber."""
        refuse_generator(self._what, call_attempt(partial(self._fn, self.typed(event)), attempt, middleware))

    def call_back(self, event: Event[Any]) -> None:
        """Call the function as a callback, whose failure is reported and never reaches the emitter."""

        def report(error: Exception) -> None:
            tell(CallbackFailed(event, error))

        try:
            call_back(self._what, self._fn, self.typed(event), report)
        except Exception as error:
            report(error)


class NewRun(NamedTuple):
    """A run that has yet to be stored, and the writes that store it."""

    record: RunRecord
    writes: list[Write]


class Bundled(NamedTuple):
    """An event's entry in a workflow's batch or debounce. It has no writes if a predicate has refused the event."""

    workflow: str
    writes: list[Write]

    def commit_after(self, store: Store, event_id: str, replay: str | None = None) -> None:
        """Add an event that is already stored to the bundle.

        However often this is called, the event is bundled once, or once for each event replay.
        """
        if not self.writes:
            return
        if Safeguard.BUNDLE_ONCE in SWITCHED_OFF:
            store.commit_if(*self.writes)
        else:
            store.commit_if(*self.writes, store.events.note_bundled(event_id, replay or self.workflow))


class Respond(Protocol):
    def __call__(
        self, store: Store, event: EventRecord, payload: Callable[[], Any], *, needs_predicate: bool, defers_tags: bool
    ) -> NewRun | Bundled:
        """Build the event's run, or its entry in a bundle. The run's worker sees to any predicate or tags left."""


class Trigger(NamedTuple):
    """The events that start a workflow, and the function that builds a run for one."""

    workflow: str
    selectors: Sequence[Selector]
    respond: Respond
    has_tags: bool = False


class Consumers:
    fan_out: Callable[[Store, EventRecord, str], NewRun]
    """Builds the run that notifies a channel's waiters when an event has too many. The app's workflows provide it."""

    def __init__(self) -> None:
        self.signals: dict[str, Selector] = {}
        self.process_local: set[str] = set()
        self.triggers: list[Trigger] = []
        self.keyed_triggers: dict[str, Sequence[Selector]] = {}
        """The triggers of each workflow whose runs wait for the holder of their `key=`, or are skipped for it."""
        self.subscribers: dict[str, Listener] = {}
        self.callbacks: dict[Listener, None] = {}
        """A set that keeps its order."""

    def add_signal(self, name: str, annotation: Any, *, durable: bool) -> Selector:
        check_name(name, "Signal name", reserved=durable)
        if name in self.signals:
            raise ConfigError(f"There is already a signal named {name!r}. Use that one.", code="duplicate_signal")
        if not durable and self._has_durable_consumer(name):
            raise _process_local(name)
        signal = Selector(Pattern(name), schema=None if annotation is None else schema_for(annotation))
        self.signals[name] = signal
        if not durable:
            self.process_local.add(name)
        return signal

    def _has_durable_consumer(self, name: str) -> bool:
        consumers: list[Trigger | Listener] = [*self.triggers, *self.subscribers.values()]
        return any(selector.pattern.text == name for consumer in consumers for selector in consumer.selectors)

    def add_subscriber(self, name: str, listener: Listener) -> None:
        if name in self.subscribers:
            message = f"There is already a subscriber named {name!r}. Give each its own name."
            raise ConfigError(message, code="duplicate_subscriber")
        self.subscribers[name] = listener

    def add_callback(
        self, selector: Selector, fn: Callback, scope: Mapping[str, Any] | None = None
    ) -> Callable[[], None]:
        """Add a callback, and return the function that removes it."""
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
        """Return a durable consumer's selectors, from a pattern, a signal, a view or a list of them."""
        listed = given if isinstance(given, (list, tuple)) else [given]
        if not listed:
            raise ConfigError("The list of sources is empty. Name at least one.", code="invalid_pattern")
        selectors = list(map(selector_of, listed))
        for selector in selectors:
            self.require_durable(selector.pattern.text)
        return selectors

    def wait_selectors(self, given: object) -> list[Selector]:
        """Return a wait's selectors, each of which is for one event name."""
        if type(given) is str and "*" not in given:  # The usual case, which a replay may meet thousands of times.
            selector = selector_for(given)
            self.require_durable(given)
            return [selector]
        selectors = self.selectors(given)
        for selector in selectors:
            if "*" in selector.pattern.text:
                message = f"A wait takes exact names, not the pattern {selector.pattern.text!r}. List the names."
                raise ConfigError(message, code="invalid_name")
        return selectors

    def narrowed(self, selector: Selector, match: object) -> Selector:
        """Return the selector with a user's `match=` added, whose values are taken as the signal would store them."""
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
        retired: Collection[str] = (),
    ) -> list[NewRun | Bundled]:
        """Build a run or a bundle's entry for each workflow that the event triggers.

        A workflow gets one, however many of its selectors match. If the event `was_stored`, those that it has are
        left out.
        """
        started = store.events.read_receipt(event.receipt).run_ids if was_stored else ()
        if event.inert:
            return []
        responses = []
        for trigger in self.triggers:
            if trigger.workflow in event.bundled or trigger.workflow in retired:
                continue
            selecting = [selector for selector in trigger.selectors if selector.selects(event.name, payload)]
            if not selecting:
                continue
            if started and RunRecord.derive_id(event.id, trigger.workflow) in started:
                continue
            needs_predicate = all(selector.predicate for selector in selecting)
            response = trigger.respond(store, event, payload, needs_predicate=needs_predicate, defers_tags=defers_tags)
            responses.append(response)
        return responses

    def triggers_tagged_runs(self, name: str, payload: Callable[[], Any]) -> bool:
        tagged = (trigger for trigger in self.triggers if trigger.has_tags)
        return any(selector.selects(name, payload) for trigger in tagged for selector in trigger.selectors)

    def call_back(self, name: str, copy_of_event: Callable[[], Event[Any]]) -> None:
        """Call the name's callbacks, each with its own copy of the event, so that none changes what the next sees."""
        for listener in self.callbacks.copy():
            if listener.listens_to(name):
                listener.call_back(copy_of_event())


def _process_local(name: str) -> ConfigError:
    return ConfigError(
        f"Signal {name!r} is process-local, so it reaches only callbacks in the process that publishes it. "
        "Remove durable=False to use it here.",
        code="process_local",
    )

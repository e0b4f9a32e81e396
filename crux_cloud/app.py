"""`App`: where a program declares its workflows and consumers, and reaches its events and runs."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

from .events._bus import Bus
from .events._callbacks import Callback
from .events._inbound import Inbound, Rewrite
from .events._listeners import Listener
from .events._log import EventLog
from .events._signals import On, Signal, Writes
from .events._sources import source_of
from .events._subscribers import Subscriber
from .events._webhooks import Webhook
from .machines._definition import States
from .machines._machine import Machine
from .store import Location, connect
from .values._errors import ConfigError
from .values._names import check_label, check_name
from .values._records import Receipt
from .workflows._cron import Schedule
from .workflows._engine import Engine
from .workflows._runs import Runs
from .workflows._step import Step
from .workflows._workflow import Workflow

Payload = TypeVar("Payload")
Rewriter = TypeVar("Rewriter", bound=Rewrite)
Output = TypeVar("Output")
Fn = TypeVar("Fn", bound=Callback)


def _callers_names() -> Mapping[str, Any]:
    """The local names of the code that is declaring a function, which its annotations may use."""
    return sys._getframe(2).f_locals


class App:
    """Making one does no I/O.

    Its data is in the stack named by `stack`, in `table` and `bucket`, or else where `CRUX_TABLE` and
    `CRUX_BUCKET` say. `max_depth` is the longest chain of events and runs that may cause one another.
    """

    def __init__(
        self,
        name: str,
        *,
        table: str | None = None,
        bucket: str | None = None,
        stack: str | None = None,
        max_depth: int = 100,
    ) -> None:
        if stack and (table or bucket):
            raise ConfigError("Give App either stack=, or table= and bucket=, but not both.")
        if type(max_depth) is not int or max_depth < 1:
            raise ConfigError(f"max_depth must be a whole number, 1 or more, not {max_depth!r}.")
        self.name = check_label(name, "App name")
        self._location = Location(table, bucket, stack)
        self._bus = Bus(lambda: connect(self._location), max_depth)
        self._engine = Engine(self._bus)
        self._machines: dict[str, Machine] = {}
        self._inbound = Inbound(self._bus)
        self.events = EventLog(self._bus)
        self.runs = Runs(self._engine)

    def emit(
        self, name: str, payload: Any = None, *, idempotency_key: str | None = None, writes: Writes = ()
    ) -> Receipt:
        """Store an event, wake its waiters, start its runs and apply `writes`, in one transaction."""
        return self._bus.emit(name, payload, idempotency_key, writes)

    @overload
    def signal(self, id: str, schema: type[Payload], *, durable: bool = True) -> Signal[Payload]: ...
    @overload
    def signal(self, id: str, schema: Any = None, *, durable: bool = True) -> Signal[Any]: ...
    def signal(self, id: str, schema: Any = None, *, durable: bool = True) -> Signal[Any]:
        """Declare an event name with the type of its payload: anything that pydantic validates."""
        return self._bus.add_signal(id, schema, durable=durable)

    def subscriber(self, name: str, *, on: On | Sequence[On]) -> Callable[[Fn], Fn]:
        """Declare `fn(event)` to be called at least once for each matching event, from any emitter."""
        check_name(name, "Subscriber name")
        sources = self._bus.sources(on)

        def register(fn: Fn) -> Fn:
            self._bus.add_subscriber(Subscriber(name, Listener(f"subscriber {name!r}", sources, fn, _callers_names())))
            return fn

        return register

    def webhook(self, name: str, *, scheme: Literal["stripe", "github", "standard"], secret_parameter: str) -> None:
        """Take signed deliveries at `POST /webhooks/{name}`. The secret is in that SSM parameter."""
        self._inbound.add_webhook(Webhook(name, scheme, secret_parameter))

    def source(self, pattern: str) -> Callable[[Rewriter], Rewriter]:
        """Declare `fn(event)` for matching events from webhooks and AWS services, before they are stored.

        It returns a dict with any of `name`, `payload` and `idempotency_key` to change, or None to drop the event.
        """
        sources = [source_of(pattern)]

        def register(fn: Rewriter) -> Rewriter:
            self._inbound.rewrites.append(Listener(f"the source for {pattern!r}", sources, fn, _callers_names()))
            return fn

        return register

    def machine(self, name: str, *, initial: str, states: States) -> Machine:
        """Declare a state machine. Each transition emits `{name}.{state}`."""
        self._machines[name] = Machine(self._bus, name, initial, states)
        return self._machines[name]

    @overload
    def on(self, pattern: str, fn: Callback) -> Callable[[], None]: ...
    @overload
    def on(self, pattern: str) -> Callable[[Fn], Fn]: ...
    def on(self, pattern: str, fn: Callback | None = None) -> Callable[..., Any]:
        """Call `fn(event)` after each matching emit in this process. Returns the function that stops it."""
        source = source_of(pattern)
        if fn is not None:
            return self._bus.callbacks.add(source, fn, _callers_names())

        def register(listener: Fn) -> Fn:
            self._bus.callbacks.add(source, listener, _callers_names())
            return listener

        return register

    def workflow(
        self,
        name: str,
        *,
        on: On | Sequence[On] | None = None,
        retries: int = 2,
        cron: str | None = None,
        timezone: str = "UTC",
        cancel_on: Callable[[Any], On | Sequence[On] | Awaitable[On | Sequence[On]]] | None = None,
        key: Callable[[Any], str | Awaitable[str]] | None = None,
        on_conflict: Literal["skip", "replace"] = "skip",
        version: int = 1,
    ) -> Callable[[Callable[[Step, Any], Output]], Workflow[Output]]:
        """Declare `fn(step, input)` as a durable workflow."""
        check_name(name, "Workflow name")
        sources = () if on is None else self._bus.sources(on)
        schedule = None if cron is None else Schedule(cron, timezone)

        def register(fn: Callable[[Step, Any], Output]) -> Workflow[Output]:
            scope = _callers_names()
            workflow = Workflow(
                name, fn, self._bus, sources, retries, version, schedule, cancel_on, key, on_conflict, scope
            )
            self._engine.add(workflow)
            return workflow

        return register

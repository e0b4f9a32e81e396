"""`App`: where a program declares its workflows and consumers, and reaches its events and runs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from crux_cloud._errors import ConfigError
from crux_cloud._events import Callback, Listener, On, Rewrite, Signal, View, Writes, selector_for, stored_match
from crux_cloud._http import Webhook, WebhookScheme
from crux_cloud._limits import Limit
from crux_cloud._machines import Machine, States
from crux_cloud._runtime import Runtime
from crux_cloud._store import Location
from crux_cloud._types import AnswerReceipt, Event, Receipt, Run
from crux_cloud._user_code import Middleware, check_middleware
from crux_cloud._util import Duration, check_label, check_name, to_millis
from crux_cloud._workflows import (
    Batch,
    Cron,
    Debounce,
    DeclaresBatchedWorkflow,
    DeclaresTriggeredWorkflow,
    DeclaresWorkflow,
    Definition,
    OnConflict,
    Retry,
    RunOptions,
    Workflow,
    WorkflowOptions,
    answer_question,
    check_bundling,
    check_flag,
    check_limit_option,
    check_optional_text,
    check_priority_option,
    declare_step,
    explains_wrong_arguments,
    send_heartbeat,
)

from .events import Events
from .runs import Runs
from .schedules import Schedules

Payload = TypeVar("Payload")
Rewriter = TypeVar("Rewriter", bound=Rewrite)
Output = TypeVar("Output")
AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])
Fn = TypeVar("Fn", bound=Callback)
AnyMiddleware = TypeVar("AnyMiddleware", bound=Middleware)


def _callers_names() -> Mapping[str, Any]:
    """Return the local names of the code that is declaring a function, which its annotations may use."""
    return sys._getframe(2).f_locals  # noqa: SLF001


class App:
    """Your application: it declares workflows and subscribers, emits events and finds runs. Making one does no I/O.

    Its data is in the stack named by `stack`, in `table` and `bucket`, or else where `CRUX_TABLE` and
    `CRUX_BUCKET` say. `max_depth` is the longest chain of events and runs that may cause one another.
    """

    @explains_wrong_arguments("App")
    def __init__(
        self,
        name: str,
        *,
        table: str | None = None,
        bucket: str | None = None,
        stack: str | None = None,
        max_depth: int = 100,
    ) -> None:
        for option, given in (("table", table), ("bucket", bucket), ("stack", stack)):
            check_optional_text(given, f"The {option}= of App", f"Give the {option}'s name.")
        if stack and (table or bucket):
            raise ConfigError("Give App either stack=, or table= and bucket=, but not both.")
        if type(max_depth) is not int or max_depth < 1:
            raise ConfigError(f"max_depth must be a whole number, 1 or more, not {max_depth!r}.")
        self.name = check_label(name, "App name")
        """The name that the app was given."""
        self._runtime = Runtime(name, Location(table, bucket, stack), max_depth)
        self._bus = self._runtime.bus
        self.events = Events(self._runtime.jobs)
        """Reads and replays stored events."""
        self.runs = Runs(self._runtime.jobs)
        """Finds, waits for, cancels and retries runs."""
        self.schedules = Schedules(self._runtime.workflows)
        """Puts, lists and deletes schedules."""

    def emit(
        self, name: str, payload: Any = None, *, idempotency_key: str | None = None, writes: Writes = ()
    ) -> Receipt:
        """Store an event, wake the runs that wait for it and start those that it triggers, in one transaction.

        A repeat with the same `idempotency_key` stores nothing, and returns the first receipt. `writes` are
        DynamoDB writes of your own, which commit with the event or not at all.
        """
        return self._bus.emit(name, payload, idempotency_key, writes)

    @overload
    def signal(self, id: str, schema: type[Payload], *, durable: bool = True) -> Signal[Payload]: ...
    @overload
    def signal(self, id: str, schema: Any = None, *, durable: bool = True) -> Signal[Any]: ...
    def signal(self, id: str, schema: Any = None, *, durable: bool = True) -> Signal[Any]:
        """Declare an event name with the type of its payload: anything that pydantic validates."""
        durable = check_flag(durable, "durable=", tolerated=(0, 1))  # None would be false, which isn't the default.
        return Signal(self._bus, id, schema, durable=durable)

    @overload
    def subscriber(
        self, name: str, *, on: Signal[Payload] | View[Payload]
    ) -> Callable[[Callable[[Event[Payload]], Output]], Callable[[Event[Payload]], Output]]: ...
    @overload
    def subscriber(self, name: str, *, on: str | Sequence[On]) -> Callable[[Fn], Fn]: ...
    def subscriber(self, name: str, *, on: On | Sequence[On]) -> Any:
        """Declare `fn(event)` to be called at least once for each matching event, from any emitter."""
        check_name(name, "Subscriber name")
        selectors = self._bus.consumers.selectors(on)

        def register(fn: Fn) -> Fn:
            self._bus.consumers.add_subscriber(name, Listener(f"subscriber {name!r}", selectors, fn, _callers_names()))
            return fn

        return register

    def webhook(self, name: str, *, scheme: WebhookScheme, secret_parameter: str) -> None:
        """Take signed deliveries at `POST /webhooks/{name}`. The secret is in that SSM parameter."""
        self._runtime.add_webhook(Webhook(name, scheme, secret_parameter))

    def source(self, pattern: str) -> Callable[[Rewriter], Rewriter]:
        """Declare `fn(event)` for matching events from webhooks and AWS services, before they are stored.

        It returns a dict with any of `name`, `payload` and `idempotency_key` to change, or None to drop the event.
        """
        selectors = [selector_for(pattern)]

        def register(fn: Rewriter) -> Rewriter:
            self._runtime.inbound.rewrites.append(
                Listener(f"the source for {pattern!r}", selectors, fn, _callers_names())
            )
            return fn

        return register

    def machine(self, name: str, *, initial: str, states: States, data: Any = None) -> Machine:
        """Declare a state machine. Each transition emits `{name}.{state}`. `data` is the type of an instance's data."""
        machine = Machine(self._bus, self._runtime.jobs, name, initial, states, data)
        self._runtime.machines[name] = machine
        return machine

    @overload
    def on(self, pattern: str, fn: Callback) -> Callable[[], None]: ...
    @overload
    def on(self, pattern: str) -> Callable[[Fn], Fn]: ...
    def on(self, pattern: str, fn: Callback | None = None) -> Callable[..., Any]:
        """Call `fn(event)` after each matching emit in this process. Returns the function that stops it."""
        selector = selector_for(pattern)
        if fn is not None:
            return self._bus.consumers.add_callback(selector, fn, _callers_names())

        def register(listener: Fn) -> Fn:
            self._bus.consumers.add_callback(selector, listener, _callers_names())
            return listener

        return register

    @explains_wrong_arguments("app.limit", "For a limit on each key, call .per(key) on the result.")
    def limit(self, name: str, concurrency: int | None = None, rate: str | None = None, burst: int = 1) -> Limit:
        """Declare a limit, to give to the `limit=` of workflows and steps.

        `concurrency` is how many may be under way at once. `rate` is how many may start in a span, such as
        `"10/s"`, and `burst` is how many may start together after a quiet time.
        """
        limit = Limit(name, concurrency, rate, burst)
        self._runtime.workflows.limits.add(limit)
        return limit

    @overload
    def workflow(
        self, name: str, *, on: Signal[Payload] | View[Payload], batch: Batch, **options: Unpack[WorkflowOptions]
    ) -> DeclaresBatchedWorkflow[Payload]: ...
    @overload
    def workflow(
        self, name: str, *, on: str | Sequence[On], batch: Batch, **options: Unpack[WorkflowOptions]
    ) -> DeclaresBatchedWorkflow[Any]: ...
    @overload
    def workflow(
        self, name: str, *, on: Signal[Payload] | View[Payload], **options: Unpack[WorkflowOptions]
    ) -> DeclaresTriggeredWorkflow[Payload]: ...
    @overload
    def workflow(
        self, name: str, *, on: str | Sequence[On] | None = None, **options: Unpack[WorkflowOptions]
    ) -> DeclaresWorkflow: ...
    @explains_wrong_arguments("app.workflow", "For a concurrency or a rate, give limit=app.limit(...).")
    def workflow(
        self,
        name: str,
        *,
        on: On | Sequence[On] | None = None,
        retries: int | Retry = 2,
        cron: str | None = None,
        timezone: str = "UTC",
        cancel_on: Callable[[Any], object] | None = None,
        key: Callable[[Any], object] | None = None,
        tags: Callable[[Any], object] | None = None,
        on_conflict: OnConflict = "skip",
        version: int = 1,
        timeout: Duration | None = None,
        limit: Limit | Sequence[Limit] | None = None,
        priority: Duration | Callable[[Any], object] | None = None,
        debounce: Debounce | None = None,
        batch: Batch | None = None,
    ) -> Any:
        """Declare `fn(step, input)`, plain or async, as a durable workflow.

        A run is started by an event that matches `on`, by a tick of `cron` in `timezone`, or by `trigger`. It is
        stopped after `timeout`, or by an event that matches `cancel_on(input)`. `retries` is each step's default.

        Only one run at a time has the same `key(input)`, and `on_conflict` says what becomes of another: `"skip"`,
        `"replace"` or `"queue"`. `limit` holds runs back, and `batch` or `debounce` makes one run of several events.
        `tags(input)` gives the tags by which a run can be found. `version` is kept with each run, as `step.version`.
        With `priority`, a duration or `priority(input)`, a run waits for limits as if it had come that much earlier.
        """
        if callable(name):
            raise ConfigError("app.workflow needs the workflow's name. Write @app.workflow('name') above the function.")
        check_name(name, "Workflow name")
        selectors = () if on is None else self._bus.consumers.selectors(on)
        schedule = None if cron is None else Cron(cron, timezone)
        timeout_millis = None if timeout is None else to_millis(timeout)
        limits = () if limit is None else check_limit_option(limit, f"workflow {name!r}")
        bundling = check_bundling(name, debounce, batch)
        checked_priority = check_priority_option(priority, name)

        def register(fn: Callable[[Any, Any], Any]) -> Workflow[Any]:
            definition = Definition(
                name=name,
                body=fn,
                selectors=selectors,
                retries=retries,
                version=version,
                schedule=schedule,
                cancel_on=cancel_on,
                key=key,
                on_conflict=on_conflict,
                scope=_callers_names(),
                timeout=timeout_millis,
                limits=limits,
                bundling=bundling,
                tags=tags,
                priority=checked_priority,
            )
            self._runtime.workflows.add(definition)
            return Workflow(self._bus, definition)

        return register

    @overload
    def step(self, fn: AnyFunction, /) -> AnyFunction: ...
    @overload
    def step(
        self,
        fn: None = None,
        /,
        *,
        name: str | None = None,
        undo: Callable[[Any], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> Callable[[AnyFunction], AnyFunction]: ...
    def step(self, fn: Callable[..., Any] | None = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Declare a function whose every call in a workflow's body is a step. It takes the options of `step.run`."""
        if isinstance(fn, str):
            raise ConfigError(f"Give a step's name as @app.step(name={fn!r}), or leave it to the function's own.")
        declare = partial(declare_step, name=name, given=options, workflows=self._runtime.workflows)
        return declare if fn is None else declare(fn)

    def middleware(self, fn: AnyMiddleware) -> AnyMiddleware:
        """Declare a generator `fn(attempt)`, plain or async, to surround each attempt of a step or a subscriber.

        The function runs at its one `yield`, and the function's exception is raised there. Undos and an agent's tools
        are steps too. Of several, the first to be declared is the outermost.
        """
        check_middleware(fn)
        self._bus.middleware.append(fn)
        return fn

    def erase(self, pattern: str, match: Mapping[str, Any], *, cancel: bool = False, dry_run: bool = False) -> Run:
        """Remove the data of the events that match, and of all that came of them. `{}` matches every event.

        Under the pattern `**`, it also starts from the runs whose input or tags match. A run that is still going is
        left and reported, unless it is this person's alone and `cancel` is true. With `dry_run`, it only counts.
        The workers do the erasing, as a run: the one that is returned, whose output has the counts.
        """
        if match is None:
            raise ConfigError("An erasure needs a match=. To erase every event of those names, give {}.")
        check_flag(cancel, "cancel=", tolerated=())
        check_flag(dry_run, "dry_run=", tolerated=())
        wanted = stored_match(self._bus, pattern, match)
        return self._runtime.jobs.erase_events(pattern, wanted, cancel=cancel, dry_run=dry_run)

    def answer(self, token: str, value: Any = None, *, error: str | None = None) -> AnswerReceipt:
        """Answer a question. The first answer counts. With `error`, its wait raises `StepError`."""
        return answer_question(self._runtime.workflows, token, value, error)

    def heartbeat(self, token: str) -> None:
        """Say that the work which will answer a question is still going on."""
        send_heartbeat(self._bus, token)


def runtime_of(app: App) -> Runtime:
    """Return all that the app has declared. This is the one way in for handlers and tools."""
    return app._runtime  # noqa: SLF001

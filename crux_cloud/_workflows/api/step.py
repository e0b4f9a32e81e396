"""`Step`: all that a workflow's body can do durably."""

# Each method returns what `_take` gives, which is a coroutine in `AsyncStep`.
# mypy: disable-error-code="no-any-return"

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any, Literal, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

from crux_cloud._errors import ConfigError
from crux_cloud._events import Bus, On, Signal, View, Writes, current_origin
from crux_cloud._limits import Limit
from crux_cloud._machines import Machine, Sending
from crux_cloud._types import Answer, Event, Receipt, Transition
from crux_cloud._user_code import call_body
from crux_cloud._util import Duration, Tags, check_label, check_tags, from_datetime, now_millis, to_millis
from crux_cloud._workflows.declaring import Definition, Exceptions, Retry, check_step_options
from crux_cloud._workflows.replay import Branch, Plan, check_passed_over, drive
from crux_cloud._workflows.steps import (
    MAX_BRANCHES,
    Advance,
    Group,
    Question,
    WaitSources,
    after_cancelling_left_open,
    check_group,
    plan_all,
    plan_answer,
    plan_cancel_left_open,
    plan_continue,
    plan_emit,
    plan_invoke,
    plan_job,
    plan_now,
    plan_progress,
    plan_question,
    plan_race,
    plan_run,
    plan_send,
    plan_sleep,
    plan_undo_all,
    plan_wait,
)

from .run_log import RunLog
from .workflow import Workflow, definition_of

T = TypeVar("T")
Input = TypeVar("Input")
Args = TypeVarTuple("Args")
Since = datetime | Event[Any] | None

_current: ContextVar[Step | None] = ContextVar("step", default=None)


class RunOptions(TypedDict, total=False):
    retries: int | Retry | None
    timeout: Duration | None
    raises: Exceptions
    at_most_once: bool
    returns: Any
    limit: Limit | Sequence[Limit] | None


def _span(duration: Duration) -> int:
    """The time left until some moment is negative once that has passed, as it will have on a late replay."""
    return to_millis(max(duration, timedelta(0)) if isinstance(duration, timedelta) else duration)


class BaseStep:
    """What `Step` and `AsyncStep` have that isn't a step."""

    def __init__(self, branch: Branch, bus: Bus, definition: Definition) -> None:
        self._branch = branch
        self._bus = bus
        self._definition = definition

    @property
    def run_id(self) -> str:
        """The id of this run."""
        return self._branch.lease.run.id

    @property
    def started_at(self) -> datetime:
        """When the run was created."""
        return self._branch.replay.moments.started_at

    @property
    def woken_at(self) -> datetime:
        """When this branch was last woken: by the run's creation, an event, a timer, an answer or a child's end.

        As a wait's `since=`, it means "from now on", and misses no event however late the worker is.
        """
        return self._branch.replay.moments.time_of_waking(self._running_branch.woken)

    @property
    def version(self) -> int:
        """The workflow's `version=` when the run was created."""
        return self._branch.lease.run.version

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that adds the run's id, and is silent while the body is only being replayed."""
        return RunLog(self._running_branch)

    @property
    def _running_branch(self) -> Branch:
        """That of the code now running, which in an async body may be a task's."""
        return self._branch


class Step(BaseStep):
    """A workflow's first argument, through which it does everything that must be remembered.

    The workflow's function is called again from the top each time that its run wakes. A step that has a record,
    which is found by its `name`, then returns that record and doesn't run again.
    """

    def _take(self, plan_for: Callable[[Branch], Plan[Any]]) -> Any:
        return self._drive(lambda branch: after_cancelling_left_open(branch, self._bus, plan_for(branch)))

    def _drive(self, plan_for: Callable[[Branch], Plan[Any]]) -> Any:
        """The one thing that `AsyncStep` does otherwise."""
        return drive(self._branch, plan_for(self._branch))

    @overload
    def run(
        self,
        name: str,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        undo: Callable[[T], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...
    @overload
    def run(
        self,
        name: str,
        fn: Callable[[*Args], T],
        *args: *Args,
        undo: Callable[[T], object] | None = None,
        **options: Unpack[RunOptions],
    ) -> T: ...
    def run(self, name: str, fn: Callable[[*Args], Any], *args: *Args, **options: Any) -> Any:
        """Call `fn(*args)` at least once, and never again once its result is recorded.

        Raises `StepError` when the attempts run out.
        """
        if not callable(fn):
            raise ConfigError(f"Step {name!r} needs a function, and not the result of calling one.")
        checked, call = check_step_options(f"Step {name!r}", options, fn), partial(fn, *args)
        return self._take(lambda branch: plan_run(branch, name, call, checked, self._definition.retry))

    def sleep(self, name: str, duration: Duration) -> None:
        """Go on after `duration`. No compute is held meanwhile."""
        return self._take(lambda branch: plan_sleep(branch, name, now_millis() + _span(duration), duration))

    def sleep_until(self, name: str, when: datetime) -> None:
        """Go on at the time `when`, or at once if that has passed. No compute is held meanwhile."""
        return self._take(lambda branch: plan_sleep(branch, name, from_datetime(when, "The time to sleep until"), when))

    def now(self, name: str) -> datetime:
        """The time, recorded, so that it is the same on every replay."""
        return self._take(lambda branch: plan_now(branch, name))

    @overload
    def wait_for_event(
        self,
        name: str,
        source: Signal[T] | View[T],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: None = None,
        since: Since = None,
    ) -> Event[T]: ...
    @overload
    def wait_for_event(
        self,
        name: str,
        source: Signal[T] | View[T],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: Duration | None,
        since: Since = None,
    ) -> Event[T] | None: ...
    @overload
    def wait_for_event(
        self,
        name: str,
        source: str | Sequence[On],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: None = None,
        since: Since = None,
    ) -> Event[Any]: ...
    @overload
    def wait_for_event(
        self,
        name: str,
        source: str | Sequence[On],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: Duration | None,
        since: Since = None,
    ) -> Event[Any] | None: ...
    def wait_for_event(
        self,
        name: str,
        source: On | Sequence[On],
        *,
        match: Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        since: Since = None,
    ) -> Event[Any] | None:
        """The oldest matching event that this run hasn't had, or None at the timeout.

        The wait sees every event from the run's creation, or from `since`, until its deadline.
        """
        millis, consumers = None if timeout is None else _span(timeout), self._bus.consumers
        return self._take(lambda branch: plan_wait(branch, name, WaitSources(consumers, source, match), since, millis))

    @overload
    def question(self, name: str, *, returns: type[T]) -> Question[T]: ...
    @overload
    def question(self, name: str, *, returns: Any = None) -> Question[Any]: ...
    def question(self, name: str, *, returns: Any = None) -> Question[Any]:
        """A question with a `token` and a `url` of its own, to send to whoever should answer it."""
        return self._take(lambda branch: plan_question(branch, name, returns))

    @overload
    def wait_for_answer(
        self, name: str, question: Question[T], *, timeout: None = None, heartbeat: Duration | None = None
    ) -> Answer[T]: ...
    @overload
    def wait_for_answer(
        self, name: str, question: Question[T], *, timeout: Duration | None, heartbeat: Duration | None = None
    ) -> Answer[T] | None: ...
    def wait_for_answer(
        self, name: str, question: Question[Any], *, timeout: Duration | None = None, heartbeat: Duration | None = None
    ) -> Answer[Any] | None:
        """The question's answer, or None at the timeout.

        Raises `StepError` if it is answered with an error, or if as long as `heartbeat` passes without one.
        """
        if not isinstance(question, Question):
            raise ConfigError(f"Step {name!r} needs a question, as step.question returns it.")
        limits = None if timeout is None else _span(timeout), None if heartbeat is None else to_millis(heartbeat)
        return self._take(lambda branch: plan_answer(branch, name, question, *limits))

    @overload
    def invoke(
        self,
        name: str,
        workflow: Workflow[T, None],
        *,
        undo: Callable[[T], object] | None = None,
        tags: Tags | None = None,
    ) -> T: ...
    @overload
    def invoke(
        self,
        name: str,
        workflow: Workflow[T, Input],
        input: Input,
        *,
        undo: Callable[[T], object] | None = None,
        tags: Tags | None = None,
    ) -> T: ...
    def invoke(
        self, name: str, workflow: Workflow[Any], input: Any = None, *, undo: Any = None, tags: Any = None
    ) -> Any:
        """Run a child workflow and return its output. Raises `RunError` if it ends without one.

        If this run is stopped after the child has completed, `undo` is called with that output. The child inherits
        this run's tags, and `tags` are added to them.
        """
        if not isinstance(workflow, Workflow):
            raise ConfigError(f"Step {name!r} needs a workflow, as @app.workflow returns it.")
        child, options = definition_of(workflow), check_step_options(f"Step {name!r}", {"undo": undo})
        own_tags = {} if tags is None else check_tags(tags, f"The tags of step {name!r}")
        if own_tags:
            check_tags(self._running_branch.lease.run.tags | own_tags, f"The tags of step {name!r}")
        return self._take(lambda branch: plan_invoke(branch, self._bus, name, child, input, options, own_tags))

    def undo(self, name: str) -> None:
        """Undo the steps that this branch has completed so far, the newest first, and go on.

        If an undo fails, the others still run, and `StepError` is then raised.
        """
        scope = self._running_branch.path  # The caller's, even if it has a task of its own await this.
        return self._take(lambda branch: plan_undo_all(branch, name, scope, self._definition.retry))

    @overload
    def all(
        self,
        name: str,
        branches: Iterable[Callable[[Step], T]],
        *,
        limit: int = 32,
        concurrency: int | None = None,
        fail_fast: bool = False,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    def all(
        self,
        name: str,
        branches: Iterable[Callable[[Step], T]],
        *,
        limit: int = 32,
        concurrency: int | None = None,
        return_exceptions: bool,
    ) -> list[T | Exception]: ...
    def all(
        self,
        name: str,
        branches: Iterable[Callable[[Step], Any]],
        *,
        limit: int = 32,
        concurrency: int | None = None,
        fail_fast: bool = False,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """Run each `branch(step)` to its end, and return their results in order.

        At most `limit` compute at once, and at most `concurrency` are begun and unfinished. The first failure in
        order is raised at the end or, with `fail_fast`, the first in time stops the others.
        """
        for option, number in (("limit", limit), ("concurrency", 1 if concurrency is None else concurrency)):
            if type(number) is not int or number < 1:
                raise ConfigError(f"The {option} of step.all must be a whole number, 1 or more, not {number!r}.")
        if fail_fast and return_exceptions:
            raise ConfigError("step.all takes either fail_fast= or return_exceptions=, but not both.")
        group = self._group("all", name, branches)
        return self._take(
            lambda branch: plan_all(
                group(branch), name, limit, concurrency, return_exceptions=return_exceptions, fail_fast=fail_fast
            )
        )

    def race(self, name: str, branches: Mapping[str, Callable[[Step], T]]) -> tuple[str, T]:
        """The label and result of the first branch to end. The others start no further step."""
        if not isinstance(branches, Mapping) or not branches:
            raise ConfigError(f"Step {name!r} needs a dict of one or more labels, each with its branch.")
        group, labels = self._group("race", name, branches.values()), [check_label(each, "Label") for each in branches]
        return self._take(lambda branch: plan_race(group(branch), name, labels))

    def _group(self, method: str, name: str, branches: Iterable[Callable[[Step], Any]]) -> Callable[[Branch], Group]:
        listed = list(islice(branches, MAX_BRANCHES + 1))
        check_group(self._branch, method, name, listed, may_be_async=self._definition.is_async)

        def follow(body: Callable[[Step], Any], branch: Branch) -> Any:
            return self._call(branch, self._bus, self._definition, f"A branch of step.{method}", body)

        return lambda parent: Group(parent, self._bus, [partial(follow, body) for body in listed])

    @overload
    def emit(self, name: str, event: Signal[T], payload: T | None = None, *, writes: Writes = ()) -> Receipt: ...
    @overload
    def emit(self, name: str, event: str, payload: Any = None, *, writes: Writes = ()) -> Receipt: ...
    def emit(self, name: str, event: str | Signal[Any], payload: Any = None, *, writes: Writes = ()) -> Receipt:
        """Emit exactly once: the event commits with this step's record."""
        event_name = event.name if isinstance(event, Signal) else event
        return self._take(lambda branch: plan_emit(branch, self._bus, name, event_name, payload, writes))

    def send(
        self, name: str, machine: Machine, id: str, event: str, *, data: Any = None, expect: str | None = None
    ) -> Transition:
        """Make a machine's transition exactly once. A `TransitionError` is recorded too."""
        if not isinstance(machine, Machine):
            raise ConfigError(f"Step {name!r} needs a machine, as app.machine returns it.")
        return self._take(lambda branch: plan_send(branch, name, machine, Sending(id, event, data, expect)))

    def progress(self, value: Any) -> None:
        """Publish `value` as the run's `progress`, for others to read. A replay doesn't set it again."""
        return self._take(lambda branch: plan_progress(branch, value))

    def continue_as_new(self, input: Any = None) -> Any:
        """Complete this run, and start a successor with `input` and no recorded steps. It doesn't return."""
        return self._take(lambda branch: plan_continue(branch, self._definition, input))

    def _job(self, advance: Advance) -> Any:
        return self._take(lambda branch: plan_job(branch, advance))

    @classmethod
    def _call(
        cls, branch: Branch, bus: Bus, definition: Definition, what: str, fn: Callable[..., Any], *args: Any
    ) -> Any:
        """Call a body, or a branch of a group, with a step of its own."""
        result = cls(branch, bus, definition)._call_body(what, fn, *args)  # noqa: SLF001
        check_passed_over(branch)
        if branch.left_open:
            drive(branch, plan_cancel_left_open(branch, bus))
        return result

    def _call_body(self, what: str, fn: Callable[..., Any], *args: Any) -> Any:
        return call_body(what, with_step, self, fn, *args)


def with_step(step: Step, fn: Callable[..., Any], *args: Any) -> Any:
    _current.set(step)  # In the call's own copy of the context.
    return fn(step, *args)


def current_step() -> Step | None:
    """That of the body or branch whose own code is running, outside any step."""
    step = _current.get()
    return step if step and current_origin().in_body and not step._branch.is_in_step else None  # noqa: SLF001

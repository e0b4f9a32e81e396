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
from typing import Any, Literal, Never, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

from crux_cloud._errors import ConfigError, RunError, quote
from crux_cloud._events import Bus, On, Signal, View, Writes, current_origin
from crux_cloud._limits import Limit
from crux_cloud._machines import Machine, Sending
from crux_cloud._store import MAP_ROOT
from crux_cloud._types import Answer, Event, Receipt, Transition
from crux_cloud._user_code import call_body
from crux_cloud._util import Duration, Tags, check_label, check_tags, from_datetime, now_millis, to_millis
from crux_cloud._workflows.declaring import (
    Definition,
    Exceptions,
    Retry,
    check_flag,
    check_step_options,
    explains_wrong_arguments,
    may_take_one_argument,
)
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
    """The options of `step.run` and `@app.step`, but for `undo=`, whose type depends on the step's result."""

    retries: int | Retry | None
    timeout: Duration | None
    raises: Exceptions
    at_most_once: bool
    returns: Any
    limit: Limit | Sequence[Limit] | None


def _millis_to_wait(duration: Duration) -> int:
    """Return the duration in milliseconds, taking a negative `timedelta` for zero.

    The time left until some moment is negative once that has passed, as it will have on a late replay.
    """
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
        """The branch of the code now running, which in an async body may be a task's."""
        return self._branch


class Step(BaseStep):
    """A workflow's first argument, through which it does everything that must be remembered.

    The workflow's function is called again from the top each time that its run wakes. A step that has a record,
    which is found by its `name`, then returns that record and doesn't run again.
    """

    def _take(self, plan_for: Callable[[Branch], Plan[Any]]) -> Any:
        """Take one step, by the plan that `plan_for` makes, and return its result. `AsyncStep` returns a coroutine."""
        branch = self._branch
        return drive(branch, after_cancelling_left_open(branch, self._bus, plan_for(branch)))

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
        what = f"Step {name!r}"
        check_step_function(fn, what)
        checked = check_step_options(what, options, fn)
        call = partial(fn, *args)
        return self._take(lambda branch: plan_run(branch, name, call, checked, self._definition.retry))

    def sleep(self, name: str, duration: Duration) -> None:
        """Go on after `duration`. No compute is held meanwhile."""
        return self._take(lambda branch: plan_sleep(branch, name, now_millis() + _millis_to_wait(duration), duration))

    def sleep_until(self, name: str, when: datetime) -> None:
        """Go on at the time `when`, or at once if that has passed. No compute is held meanwhile."""
        return self._take(lambda branch: plan_sleep(branch, name, from_datetime(when, "The time to sleep until"), when))

    def now(self, name: str) -> datetime:
        """Return the time, which is recorded, so that it is the same on every replay."""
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
        **unknown: Never,
    ) -> Event[Any] | None:
        """Return the oldest matching event that this run hasn't had, or None at the timeout.

        The wait sees every event from the run's creation, or from `since`, until its deadline.
        """
        if unknown:  # `explains_wrong_arguments` would add a twentieth to the time that a wait takes to replay.
            raise ConfigError(
                f"step.wait_for_event has no option {quote(min(unknown))}. It takes (name, source, match=, timeout=, "
                "since=). Give an event's fields as match={...}."
            )
        millis = None if timeout is None else _millis_to_wait(timeout)
        consumers = self._bus.consumers
        return self._take(lambda branch: plan_wait(branch, name, WaitSources(consumers, source, match), since, millis))

    @overload
    def question(self, name: str, *, returns: type[T]) -> Question[T]: ...
    @overload
    def question(self, name: str, *, returns: Any = None) -> Question[Any]: ...
    def question(self, name: str, *, returns: Any = None) -> Question[Any]:
        """Return a question with a `token` and a `url` of its own, to send to whoever should answer it."""
        return self._take(lambda branch: plan_question(branch, name, returns))

    @overload
    def wait_for_answer(
        self, name: str, question: Question[T], *, timeout: None = None, heartbeat: Duration | None = None
    ) -> Answer[T]: ...
    @overload
    def wait_for_answer(
        self, name: str, question: Question[T], *, timeout: Duration | None, heartbeat: Duration | None = None
    ) -> Answer[T] | None: ...
    @explains_wrong_arguments("step.wait_for_answer", "The answer's type goes in step.question(returns=).")
    def wait_for_answer(
        self, name: str, question: Question[Any], *, timeout: Duration | None = None, heartbeat: Duration | None = None
    ) -> Answer[Any] | None:
        """Return the question's answer, or None at the timeout.

        Raises `StepError` if it is answered with an error, or if as long as `heartbeat` passes without one.
        """
        if not isinstance(question, Question):
            raise ConfigError(f"Step {name!r} needs a question, as step.question returns it.")
        timeout_millis = None if timeout is None else _millis_to_wait(timeout)
        heartbeat_millis = None if heartbeat is None else to_millis(heartbeat)
        return self._take(lambda branch: plan_answer(branch, name, question, timeout_millis, heartbeat_millis))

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
    @explains_wrong_arguments(
        "step.invoke", "Give the input as one value, and options such as timeout= to the child's @app.workflow."
    )
    def invoke(
        self, name: str, workflow: Workflow[Any], input: Any = None, *, undo: Any = None, tags: Any = None
    ) -> Any:
        """Run a child workflow and return its output. Raises `RunError` if it ends without one.

        If this run is stopped after the child has completed, `undo` is called with that output. The child inherits
        this run's tags, and `tags` are added to them.
        """
        child = _definition_of_child(name, workflow)
        options = check_step_options(f"Step {name!r}", {"undo": undo})
        own_tags = {} if tags is None else check_tags(tags, f"The tags of step {name!r}")
        if own_tags:  # With the inherited tags, there may be too many.
            check_tags(self._running_branch.lease.run.tags | own_tags, f"The tags of step {name!r}")
        return self._take(lambda branch: plan_invoke(branch, self._bus, name, child, input, options, own_tags))

    @overload
    def map(
        self,
        name: str,
        workflow: Workflow[T, Input],
        items: Iterable[Input],
        *,
        concurrency: int | None = None,
        fail_fast: bool = False,
        return_exceptions: Literal[False] = False,
        keep_outputs: Literal[True] = True,
    ) -> list[T]: ...
    @overload
    def map(
        self,
        name: str,
        workflow: Workflow[T, Input],
        items: Iterable[Input],
        *,
        concurrency: int | None = None,
        return_exceptions: bool,
        keep_outputs: Literal[True] = True,
    ) -> list[T | RunError]: ...
    @overload
    def map(
        self,
        name: str,
        workflow: Workflow[T, Input],
        items: Iterable[Input],
        *,
        concurrency: int | None = None,
        fail_fast: bool = False,
        return_exceptions: bool = False,
        keep_outputs: bool,
    ) -> list[T | RunError | None]: ...
    @explains_wrong_arguments("step.map", "Options such as retries=, limit= and tags= go on the child's @app.workflow.")
    def map(
        self,
        name: str,
        workflow: Workflow[Any, Any],
        items: Iterable[Any],
        *,
        concurrency: int | None = None,
        fail_fast: bool = False,
        return_exceptions: bool = False,
        keep_outputs: bool = True,
    ) -> list[Any]:
        """Run a child workflow for each of up to 100,000 items, and return their outputs in order.

        At most `concurrency` children, by default 1,000, are unfinished at once. The first failure in order is raised
        at the end as a `RunError` or, with `fail_fast`, the first in time stops the others. Without `keep_outputs`,
        the list has None for each output, so their size doesn't matter.
        """
        from crux_cloud._workflows.maps import check_map, plan_map  # Most apps' cold starts can do without.

        child = _definition_of_child(name, workflow)
        listed, terms = check_map(
            name,
            items,
            concurrency,
            fail_fast=fail_fast,
            return_exceptions=return_exceptions,
            keep_outputs=keep_outputs,
        )
        return self._take(lambda branch: plan_map(branch, self._bus, name, child, listed, terms))

    def undo(self, name: str) -> None:
        """Undo the steps that this branch has completed so far, the newest first, and go on.

        If an undo fails, the others still run, and `StepError` is then raised.
        """
        scope = self._running_branch.path  # The calling branch's, even if that has a task await this call.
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
    @explains_wrong_arguments("step.all", "Options such as retries= go on the steps inside the branches.")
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
        _check_branch_count(limit, "limit")
        if concurrency is not None:
            _check_branch_count(concurrency, "concurrency")
        check_flag(fail_fast, "The fail_fast= of step.all")
        check_flag(return_exceptions, "The return_exceptions= of step.all")
        if fail_fast and return_exceptions:
            raise ConfigError("step.all takes either fail_fast= or return_exceptions=, but not both.")
        if not _is_list_like(branches):
            raise ConfigError(
                f"Step {name!r} needs a list of branches, not {type(branches).__name__}. "
                "Give one such as [lambda step: ..., lambda step: ...]."
            )
        group = self._group("all", name, branches)
        return self._take(
            lambda branch: plan_all(
                group(branch), name, limit, concurrency, return_exceptions=return_exceptions, fail_fast=fail_fast
            )
        )

    @explains_wrong_arguments("step.race", "For a timeout, add a branch that calls step.sleep.")
    def race(self, name: str, branches: Mapping[str, Callable[[Step], T]]) -> tuple[str, T]:
        """Return the label and result of the first branch to end. The others start no further step."""
        if not isinstance(branches, Mapping) or not branches:
            raise ConfigError(f"Step {name!r} needs a dict of one or more labels, each with its branch.")
        group = self._group("race", name, branches.values())
        labels = [check_label(each, "Label") for each in branches]
        return self._take(lambda branch: plan_race(group(branch), name, labels))

    def _group(self, method: str, name: str, branches: Iterable[Callable[[Step], Any]]) -> Callable[[Branch], Group]:
        """Check the branches of a `step.all` or `step.race`, and return what makes their group in a parent branch."""
        listed = list(islice(branches, MAX_BRANCHES + 1))
        for body in listed:
            _check_branch(body, method)
        check_group(self._branch, method, name, listed, may_be_async=self._definition.is_async)

        def call_branch(body: Callable[[Step], Any], branch: Branch) -> Any:
            return self._call(branch, self._bus, self._definition, f"A branch of step.{method}", body)

        return lambda parent: Group(parent, self._bus, [partial(call_branch, body) for body in listed])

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
        """Take the one step of a built-in job."""
        return self._take(lambda branch: plan_job(branch, advance))

    def _part_of_map(self, definitions: Mapping[str, Definition]) -> Any:
        """Do the work of a map's root or page."""
        from crux_cloud._workflows.maps import plan_page, plan_root

        if self._definition.name == MAP_ROOT:
            return self._take(lambda branch: plan_root(branch, self._bus))
        return self._take(lambda branch: plan_page(branch, self._bus, definitions))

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
    """Call `fn(step, *args)`, with `step` as the one that functions of `@app.step` will use."""
    _current.set(step)  # This needs no reset, since the call has its own copy of the context.
    return fn(step, *args)


def current_step() -> Step | None:
    """Return the `Step` of the body or branch whose own code is running, or None inside a step or outside a run."""
    step = _current.get()
    if step is None or not current_origin().in_body:
        return None
    return None if step._branch.is_in_step else step  # noqa: SLF001


def check_step_function(fn: object, what: str) -> None:
    if callable(fn):
        return
    if isinstance(fn, Workflow):
        raise ConfigError(
            f"{what} needs a function, not the workflow {fn.name!r}. Call that with step.invoke(name, workflow, input)."
        )
    raise ConfigError(f"{what} needs a function, and not the result of calling one.")


def _definition_of_child(name: str, workflow: object) -> Definition:
    if not isinstance(workflow, Workflow):
        raise ConfigError(
            f"Step {name!r} needs a workflow, as @app.workflow returns it, not {type(workflow).__name__}. "
            "To call a function, use step.run."
        )
    return definition_of(workflow)


def _check_branch_count(given: object, option: str) -> None:
    if type(given) is int and given >= 1:
        return
    items = given if isinstance(given, list | tuple) else [given]
    if any(isinstance(item, Limit) for item in items):
        raise ConfigError(
            f"The {option}= of step.all is a number of branches, not a Limit. A Limit goes on the steps inside the "
            "branches, as in step.run(name, fn, limit=...)."
        )
    raise ConfigError(f"The {option} of step.all must be a whole number, 1 or more, not {quote(given)}.")


def _is_list_like(branches: object) -> bool:
    """Return whether `branches` can be a list of them. A dict gives only its keys, so those must be the branches."""
    if isinstance(branches, Mapping):
        return all(callable(key) for key in branches)
    has_items = isinstance(branches, Iterable) or hasattr(branches, "__getitem__")
    return has_items and not isinstance(branches, str)


def _check_branch(body: object, method: str) -> None:
    if not callable(body):
        call = "step.invoke(name, workflow, input)" if isinstance(body, Workflow) else "step.run(name, fn)"
        raise ConfigError(
            f"A branch of step.{method} must be a function, not {type(body).__name__}. Give lambda step: {call}."
        )
    if not may_take_one_argument(body):
        raise ConfigError(
            f"A branch of step.{method} must take one argument, which is its own step. Give lambda step: ..., and "
            "bind any other values with functools.partial."
        )

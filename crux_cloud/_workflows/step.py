"""`Step`: all that a workflow's body can do durably."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, Literal, TypeVar, TypeVarTuple, overload

from crux_cloud._errors import ConfigError
from crux_cloud._events import Bus, On, Signal, View, Writes
from crux_cloud._machines import Machine
from crux_cloud._types import Event, Receipt, Transition
from crux_cloud._user_code import call_body
from crux_cloud._util import Duration, from_datetime, now_millis, to_millis

from .branch import Branch, Raised, Returned
from .definition import check_retries
from .driver import drive
from .steps import (
    BRANCH,
    MAX_BRANCHES,
    EventWait,
    check_group,
    plan_all,
    plan_emit,
    plan_invoke,
    plan_now,
    plan_run,
    plan_send,
    plan_sleep,
    window_start,
)
from .workflow import Workflow, definition_of

T = TypeVar("T")
Args = TypeVarTuple("Args")
Since = datetime | Event[Any] | None


class _RunLog(logging.LoggerAdapter):  # type: ignore[type-arg]
    def __init__(self, branch: Branch) -> None:
        super().__init__(logging.getLogger("crux_cloud.run"))
        self._branch = branch

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        return not self._branch.is_repeating and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        run = self._branch.lease.run
        return msg, {
            **kwargs,
            "extra": {
                "run_id": run.id,
                "workflow": run.workflow,
                "step": self._branch.step_name,
                **kwargs.get("extra", {}),
            },
        }


def _span(duration: Duration) -> int:
    """The time left until some moment is negative once that has passed, as it will have on a late replay."""
    return to_millis(max(duration, timedelta(0)) if isinstance(duration, timedelta) else duration)


class Step:
    """The body is replayed from the top on each wake-up, and a step that has a record returns it."""

    def __init__(self, branch: Branch, bus: Bus, retries: int) -> None:
        self._branch = branch
        self._bus = bus
        self._retries = retries

    @property
    def run_id(self) -> str:
        return self._branch.lease.run.id

    @property
    def started_at(self) -> datetime:
        """When the run was created."""
        return self._branch.replay.started_at

    @property
    def version(self) -> int:
        """The workflow's `version=` when the run was created."""
        return self._branch.lease.run.version

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that adds the run's id, and is silent while the body is only being replayed."""
        return _RunLog(self._branch)

    @overload
    def run(
        self,
        name: str,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        retries: int | None = None,
        returns: Any = None,
    ) -> T: ...
    @overload
    def run(
        self, name: str, fn: Callable[[*Args], T], *args: *Args, retries: int | None = None, returns: Any = None
    ) -> T: ...
    def run(
        self, name: str, fn: Callable[[*Args], Any], *args: *Args, retries: int | None = None, returns: Any = None
    ) -> Any:
        """Call `fn(*args)` at least once, and never again once its result is recorded.

        Raises `StepError` when the attempts run out.
        """
        if not callable(fn):
            raise ConfigError(f"Step {name!r} needs a function, and not the result of calling one.")
        allowed = self._retries if retries is None else check_retries(retries)
        return drive(self._branch, plan_run(self._branch, name, fn, args, allowed, returns))

    def sleep(self, name: str, duration: Duration) -> None:
        """Go on after `duration`. No compute is held meanwhile."""
        drive(self._branch, plan_sleep(self._branch, name, now_millis() + _span(duration)))

    def sleep_until(self, name: str, when: datetime) -> None:
        drive(self._branch, plan_sleep(self._branch, name, from_datetime(when, "The time to sleep until")))

    def now(self, name: str) -> datetime:
        """The time, recorded, so that it is the same on every replay."""
        return drive(self._branch, plan_now(self._branch, name))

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
        wait = EventWait(self._branch, self._bus.consumers, source, match)
        after, millis = window_start(self._branch.replay, since), None if timeout is None else _span(timeout)
        return drive(self._branch, wait.plan(name, after, millis))

    def invoke(self, name: str, workflow: Workflow[T], input: Any = None) -> T:
        """Run a child workflow and return its output. Raises `RunError` if it ends without one."""
        if not isinstance(workflow, Workflow):
            raise ConfigError(f"Step {name!r} needs a workflow, as @app.workflow returns it.")
        output: T = drive(self._branch, plan_invoke(self._branch, self._bus, name, definition_of(workflow), input))
        return output

    @overload
    def all(
        self,
        name: str,
        branches: Iterable[Callable[[Step], T]],
        *,
        limit: int = 32,
        return_exceptions: Literal[False] = False,
    ) -> list[T]: ...
    @overload
    def all(
        self, name: str, branches: Iterable[Callable[[Step], T]], *, limit: int = 32, return_exceptions: bool
    ) -> list[T | Exception]: ...
    def all(
        self, name: str, branches: Iterable[Callable[[Step], Any]], *, limit: int = 32, return_exceptions: bool = False
    ) -> list[Any]:
        """Run each `branch(step)` to its end, `limit` at a time, and return their results in order.

        A branch that waits holds no slot. If any fails, the first failure in order is raised at the end.
        """
        listed = list(islice(branches, MAX_BRANCHES + 1))
        check_group(self._branch, listed, limit)

        def with_own_step(body: Callable[[Step], Any]) -> Callable[[Branch], Any]:
            return lambda branch: call_body(BRANCH, body, Step(branch, self._bus, self._retries))

        plan = plan_all(self._branch, name, [*map(with_own_step, listed)], limit, return_exceptions=return_exceptions)
        match drive(self._branch, plan):
            case Raised(error):
                raise error
            case Returned(results):
                return list(results)

    def emit(self, name: str, event: str | Signal[Any], payload: Any = None, *, writes: Writes = ()) -> Receipt:
        """Emit exactly once: the event commits with this step's record."""
        event_name = event.name if isinstance(event, Signal) else event
        return drive(self._branch, plan_emit(self._branch, self._bus, name, event_name, payload, writes))

    def send(self, name: str, machine: Machine, id: str, event: str) -> Transition:
        """Make a machine's transition exactly once. A `TransitionError` is recorded too."""
        if not isinstance(machine, Machine):
            raise ConfigError(f"Step {name!r} needs a machine, as app.machine returns it.")
        return drive(self._branch, plan_send(self._branch, name, machine, id, event))

"""`Step`: all that a workflow's body can do durably."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, Literal, TypeVar, TypeVarTuple, overload

from crux_cloud.events._bus import Bus
from crux_cloud.events._signals import On, Signal, View, Writes
from crux_cloud.machines._machine import Machine
from crux_cloud.values import _clock
from crux_cloud.values._calling import call_body
from crux_cloud.values._durations import Duration, to_millis
from crux_cloud.values._errors import ConfigError
from crux_cloud.values._records import Event, Receipt, Transition

from ._attempts import check_retries, run_step
from ._branch import Branch, is_due
from ._children import invoke
from ._effects import emit, send
from ._groups import BRANCH, MAX_BRANCHES, check_group, run_all
from ._moments import moment_of, new_moment
from ._waits import Waiting, new_wait, window_start
from ._workflow import Workflow

T = TypeVar("T")
Args = TypeVarTuple("Args")
Since = datetime | Event[Any] | None


class _RunLog(logging.LoggerAdapter):  # type: ignore[type-arg]
    def __init__(self, branch: Branch) -> None:
        super().__init__(logging.getLogger("crux_cloud.run"))
        self._branch = branch

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        branch = self._branch
        return not (branch.replaying or branch.dry or branch.unwinding) and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        run = self._branch.turn.run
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
        return self._branch.turn.run.id

    @property
    def started_at(self) -> datetime:
        """When the run was created."""
        return self._branch.turn.started_at

    @property
    def version(self) -> int:
        """The workflow's `version=` when the run was created."""
        return self._branch.turn.run.version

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
        with self._branch:
            return run_step(self._branch, name, fn, args, allowed, returns)

    def sleep(self, name: str, duration: Duration) -> None:
        """Go on after `duration`. No compute is held meanwhile."""
        self._sleep(name, _clock.now() + _span(duration))

    def sleep_until(self, name: str, when: datetime) -> None:
        self._sleep(name, _clock.from_datetime(when, "The time to sleep until"))

    def _sleep(self, name: str, wake_at: int) -> None:
        with self._branch as branch:
            record = branch.reach(name, "sleep")
            while not record.finished:
                if record.revision and not is_due(record):
                    branch.park(record)
                branch.begin()
                if record.revision or wake_at <= _clock.now():
                    record = branch.save(record, status="completed")
                else:
                    record = branch.save(record, status="waiting", wake_at=wake_at)

    def now(self, name: str) -> datetime:
        """The time, recorded, so that it is the same on every replay."""
        with self._branch as branch:
            record = branch.reach(name, "now")
            if not record.finished:
                branch.begin()
                record = branch.save(record, status="completed", **new_moment(branch.turn.moments))
            _clock.observe(record.after)
            branch.turn.moments[moment_of(record)] = record.after
            return moment_of(record)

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
        waiting = Waiting(self._branch, self._bus, source, match)
        after = window_start(self._branch, since)
        millis = None if timeout is None else _span(timeout)
        with self._branch as branch:
            return waiting.outcome(new_wait(branch.reach(name, "wait_for_event"), after, millis))

    def invoke(self, name: str, workflow: Workflow[T], input: Any = None) -> T:
        """Run a child workflow and return its output. Raises `RunError` if it ends without one."""
        if not isinstance(workflow, Workflow):
            raise ConfigError(f"Step {name!r} needs a workflow, as @app.workflow returns it.")
        with self._branch as branch:
            output: T = invoke(branch, name, workflow, input)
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

        with self._branch as branch:
            outcome = run_all(branch, name, [*map(with_own_step, listed)], limit, return_exceptions=return_exceptions)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def emit(self, name: str, event: str | Signal[Any], payload: Any = None, *, writes: Writes = ()) -> Receipt:
        """Emit exactly once: the event commits with this step's record."""
        with self._branch as branch:
            return emit(branch, self._bus, name, event.name if isinstance(event, Signal) else event, payload, writes)

    def send(self, name: str, machine: Machine, id: str, event: str) -> Transition:
        """Make a machine's transition exactly once. A `TransitionError` is recorded too."""
        if not isinstance(machine, Machine):
            raise ConfigError(f"Step {name!r} needs a machine, as app.machine returns it.")
        with self._branch as branch:
            return send(branch, name, machine, id, event)

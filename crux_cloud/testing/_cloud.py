"""LocalCloud: the template's stack in this process, run by hand."""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from json import dumps
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar, Self
from unittest.mock import patch
from urllib.parse import urlsplit

import boto3

from crux_cloud._app import App, runtime_of
from crux_cloud._client import AsyncClient, Client, async_client_over, client_over
from crux_cloud._errors import ConfigError, CruxError
from crux_cloud._http import create_key
from crux_cloud._project import Json
from crux_cloud._store import Location, disconnect
from crux_cloud._user_code import check_function, use_mocks
from crux_cloud._util import (
    Duration,
    ProcessClock,
    Tags,
    from_datetime,
    keep_requests_in_order,
    new_code_id,
    to_millis,
    use_clock,
)
from crux_cloud._workflows import Cron

from ._account import Interceptor, Request, place_at
from ._billing import Cost
from ._clock import Clock
from ._cloudformation import load_template
from ._environment import dummy_account, environment
from ._faults import Faults
from ._gateway import Response
from ._lambda import APP_MODULE, variables
from ._mocks import Mocks
from ._simulator import Simulator
from ._stack import Stack
from ._webhooks import signed_delivery

# Ids hold the time, and choose shards, so a seed replays only from the same start.
_SIMULATED_START = datetime(2030, 1, 1, tzinfo=UTC)


class _Unhurried(ProcessClock):
    runs_by_itself = False

    def pause(self, seconds: float) -> None:
        """The cloud's time stands still, so a pause between tries only lets other threads go on."""
        time.sleep(0)


class LocalCloud:
    """The whole stack in this process, for tests. It needs no AWS account.

    Inside `with LocalCloud(app) as cloud:`, boto3 talks to moto and the clock moves only when told to.
    Nothing runs in the background: `drain` and `advance` deliver to the real handlers. More than
    `max_invocations` of them at one instant count as an endless loop. The clock begins at `start`, or now.

    `template` is a project's crux.yaml, and `parameters` are the stack's.
    With `endpoint_url`, an outside emulator takes moto's place. With `faults`, a simulator runs the functions.
    """

    _entered: ClassVar["LocalCloud | None"] = None
    _clock_type: ClassVar[type[Clock]] = Clock
    _engine_clock_type: ClassVar[type[ProcessClock]] = _Unhurried
    _functions_overlap: ClassVar[bool] = False

    def __init__(
        self,
        app: App,
        *,
        faults: Faults | None = None,
        template: str | os.PathLike[str] | None = None,
        endpoint_url: str | None = None,
        parameters: Mapping[str, str] | None = None,
        start: datetime | None = None,
        max_invocations: int = 50_000,
    ) -> None:
        if faults is not None and endpoint_url:
            raise ConfigError("faults= needs the built-in emulator, so it can't go with endpoint_url=.")
        self._faults = faults
        self._simulator: Simulator | None = None
        start = start or (None if faults is None else _SIMULATED_START)
        self._start = None if start is None else from_datetime(start, "start")
        self._app = app
        self._max_invocations = max_invocations
        place = None if endpoint_url is None else place_at(endpoint_url)
        self.endpoint_url = place.queue_host if place else None
        """The address of the outside emulator, or None if there is none."""
        path = None if template is None else Path(template)
        self._template = load_template(path, tuple((parameters or {}).items()), place)
        self.outputs = dict(self._template.outputs)
        """The stack's outputs, by name."""
        self.skipped = dict(self._template.skipped)
        """What was left out of the template, and why."""
        self.table_name = self._template.outputs["TableName"]
        """The name of the stack's DynamoDB table."""
        self.bucket_name = self._template.outputs["BucketName"]
        """The name of the stack's S3 bucket."""

    def __enter__(self) -> Self:
        if LocalCloud._entered:
            raise ConfigError("Another LocalCloud is open, and a process has only one clock", code="cloud_open")
        clock = self._clock_type(self._start)
        self._simulator = None
        self._stack = stack = Stack(self._template, self.endpoint_url, clock, self._schedules)
        with ExitStack() as exits:
            exits.enter_context(patch.object(LocalCloud, "_entered", self))
            exits.enter_context(environment(dummy_account() | self._variables()))
            exits.enter_context(clock.installed())
            self._resources = exits.enter_context(ExitStack())
            self._resources.enter_context(stack.account.opened())
            exits.enter_context(stack.requests.captured())
            exits.enter_context(_engine_reset(self._engine_clock_type()))
            self._locations = exits.enter_context(ExitStack())
            self._raised: BaseException | None = None
            self._mocks = Mocks()
            self._deployed: list[App] = []
            use_mocks(self._mocks)
            exits.callback(use_mocks)
            self.deploy(self._app)
            stack.sweep_if_due()  # Cron schedules begin when a sweep first sees them.
            if self._faults is not None:
                self._simulator = Simulator(stack, self._faults)
                exits.enter_context(self.intercept(self._simulator.network.carry))
                self._simulator.start()
                exits.callback(lambda: self._simulation().stop(self._raised))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, _kind: object = None, raised: BaseException | None = None, _traceback: object = None) -> None:
        # The exception isn't passed on: `contextmanager` assigns to it, and a user's may be frozen.
        self._raised = raised
        self._exits.close()
        if raised is None:
            self._mocks.check_names(self._deployed)

    @property
    def now(self) -> datetime:
        """The time on the cloud's clock."""
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=self._stack.clock.now)

    @property
    def dead_letters(self) -> list[Json]:
        """What is in the stack's dead-letter queues, as Lambda records."""
        return [
            record for queue in self._template.dead_letter_queues() for record in self._stack.account.messages(queue)
        ]

    def drain(self) -> None:
        """Run stream, queues and sweeper until nothing is due. An engine fault raises."""
        self._check_open()
        if self._simulator:
            self._simulator.drain(self._max_invocations)
            return
        for _ in range(self._max_invocations + 1):
            if not self._stack.deliver_one():
                return
        raise CruxError(
            f"Still busy after {self._max_invocations:,} invocations at one instant: an endless loop? "
            "If not, raise LocalCloud's max_invocations",
            code="endless_loop",
        )

    def advance(self, duration: timedelta | float | str) -> None:
        """Drain, then move the clock from timer to timer, draining at each."""
        self._check_open()
        end = self._stack.clock.now + to_millis(duration)
        self.drain()
        while self._stack.clock.now < end:
            self._stack.clock.move_to(min(end, (self._simulator or self._stack).next_timer() or end))
            self.drain()

    def skip(self, duration: timedelta | float | str) -> None:
        """Move the clock and run nothing: an outage, a backlog, or from inside a step, a slow step."""
        self._check_open()
        self._stack.clock.move_to(self._stack.clock.now + to_millis(duration))

    def deploy(self, app: App, *, keep: bool = True) -> None:
        """Replace the functions' code with `app`, which they start cold. Data and messages stay as they are.

        A run that `app` doesn't fit goes on with the build that it last ran on. `keep=False` drops those builds.
        """
        self._check_open()
        worker = self._stack.functions["worker"]
        if app is not self._app:  # On AWS a sweep comes before, and one after.
            old = runtime_of(self._app)
            old.publish(worker.resource.name)
            if old.workflows.limits.manifest():
                self._stack.timers.ask_for_a_sweep()
        self._app = vars(sys.modules[APP_MODULE])["app"] = app
        self._deployed.append(app)
        runtime_of(app).workflows.code_id = new_code_id()  # A test may have changed what the same app does.
        self._locations.enter_context(patch.object(runtime_of(app).bus, "location", Location()))
        if "AutoPublishAlias" in worker.resource.properties:
            self._stack.builds.publish(app, keeps_earlier=keep)
        for function in self._stack.functions.values():
            function.stop()
        if self._simulator:
            self._simulator.forget_hosts()

    def mock(self, step: Callable[..., Any] | str, replacement: Callable[..., Any]) -> None:
        """Until the cloud closes, call `replacement`, plain or async, with the arguments of a step's function.

        `step` is that function, or the step's name. It stays a step, with its retries, undo, limit and middleware.
        If a name turns out to be no step's, closing the cloud raises `ConfigError`.
        """
        self._check_open()
        self._mocks.add(step, replacement)

    def http(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        body: str | bytes | None = None,
        headers: Mapping[str, str] | None = None,
        signed: bool = True,
    ) -> Response:
        """Call the API through its gateway. `signed=False` is a caller with no IAM identity.

        `path` may begin with the API's URL, as a question's `url` does.
        """
        self._check_open()
        for url in filter(None, (self._template.api_url, self.outputs.get("ApiUrl"))):
            if path.startswith(base := url.rstrip("/") + "/"):
                path = "/" + path.removeprefix(base)
        if json is not None:
            if body is not None:
                raise ConfigError("Give json= or body=, not both", code="invalid_request")
            body, headers = dumps(json), {"content-type": "application/json", **(headers or {})}
        content = body.encode() if isinstance(body, str) else body or b""
        self._stack.meter.add("HTTP requests")
        return self._stack.gateway.request(method.upper(), path, content, headers or {}, signed, self.now)

    def create_key(
        self, *allow: str, grants: Collection[str] = (), read_only: bool = False, tags: Tags | None = None
    ) -> str:
        """Make an API key for the names that match `allow`, as `crux keys create` does, and return it."""
        self._check_open()
        if not self._stack.gateway.takes_keys:
            raise ConfigError('This stack takes no API keys. Use LocalCloud(app, parameters={"Auth": "ApiKey"}).')
        return create_key(runtime_of(self._app).store, "test", allow, grants, read_only=read_only, tags=tags)[1]

    def client(self, *, api_key: str | None = None) -> Client:
        """A `Client` that calls the API through its gateway: with an IAM identity, unless there is an `api_key`."""
        return client_over(partial(self._carry, signed=api_key is None), api_key)

    def async_client(self, *, api_key: str | None = None) -> AsyncClient:
        """As `client`, for an event loop."""
        return async_client_over(partial(self._carry, signed=api_key is None), api_key)

    def _carry(self, request: Any, *, signed: bool) -> SimpleNamespace:
        url = urlsplit(request.url)
        target = f"{url.path}?{url.query}"
        answer = self.http(request.method, target, body=request.body, headers=request.headers, signed=signed)
        return SimpleNamespace(status_code=answer.status_code, headers=answer.headers, content=answer.text.encode())

    def webhook(self, name: str, payload: Any, *, type: str | None = None, id: str | None = None) -> Response:  # noqa: A002
        """Send a correctly signed delivery. If the webhook's secret isn't in SSM yet, one is put there."""
        self._check_open()
        with self.record() as requests:
            body, headers = signed_delivery(self._app, name, payload, type, id)
        for request in requests:
            if self.endpoint_url and request.operation == "PutParameter":  # It would outlive the cloud.
                self._locations.callback(boto3.client("ssm").delete_parameter, Name=request.params["Name"])
        return self.http("POST", f"/webhooks/{name}", body=body, headers=headers, signed=False)

    def invoke(self, name: str, event: Any, context: Any = None) -> Any:
        """Give a raw Lambda event to the handler of the function `name`, such as "worker"."""
        self._check_open()
        if name not in self._stack.functions:
            known = ", ".join(self._stack.functions)
            raise ConfigError(f"The stack has no function {name!r}, only {known}", code="unknown_function")
        return self._stack.functions[name].invoke(event, context)

    def cost(self) -> Cost:
        """What everything so far would have cost on AWS, the test's own requests included."""
        if self.endpoint_url:
            raise ConfigError("cost() needs the built-in emulator, which measures items as it stores them.")
        return self._stack.meter.cost()

    def take_records(self) -> list[Json]:
        """Remove the stream records that await delivery, to drop them or to pass them to `invoke`."""
        self._stack.collect_all()
        return [record for stream in self._stack.streams for record in stream.take()]

    def take_messages(self, function: str = "worker") -> list[Json]:
        """Remove the messages that are due for a function, to drop them or to pass them to `invoke`."""
        self._stack.collect_all()
        return [record for queue in self._stack.queues if queue.function.name == function for record in queue.take()]

    @contextmanager
    def intercept(self, interceptor: Interceptor) -> Iterator[None]:
        """Pass each attempt at an AWS request to `interceptor(request, send)`.

        It returns `send()`'s reply, or raises or returns an error, such as `request.fail(code)`, which the
        client retries if it would on AWS. It may call AWS or the cloud meanwhile, and sees that too.
        """
        check_function(interceptor, "An interceptor", may_be_async=False)
        self._stack.requests.interceptors.append(interceptor)
        try:
            yield
        finally:
            self._stack.requests.interceptors.remove(interceptor)

    @contextmanager
    def record(self) -> Iterator[list[Request]]:
        """Collect each attempt at an AWS request, failed ones too."""
        key = object()
        try:
            yield self._stack.requests.recordings.setdefault(key, [])
        finally:
            del self._stack.requests.recordings[key]

    @property
    def faults(self) -> Faults:
        """With `faults=`: the rates. Assign to it to change them from now on."""
        return self._simulation().trace.faults if self._simulator else Faults.only()

    @faults.setter
    def faults(self, faults: Faults) -> None:
        self._simulation().trace.faults = faults

    @property
    def faults_injected(self) -> Counter[str]:
        """With `faults=`: how many faults of each kind there have been."""
        return Counter(self._simulator.trace.injected if self._simulator else ())

    def trace(self) -> str:
        """With `faults=`: the latest requests and faults, a line each."""
        return self._simulation().trace.show()

    def report(self) -> str | None:
        """The seed and the end of the trace, to add to a test's failure. None without `faults=`."""
        return self._simulator.report() if self._simulator else None

    def spawn(self, fn: Callable[[], object]) -> None:
        """With `faults=`: run `fn` beside the functions, as another service. If it crashes, it is called again."""
        self._simulation().spawn(fn)

    def sleep(self, duration: Duration) -> None:
        """In a function given to `spawn`: let the cloud's time pass."""
        self._simulation().sleep(to_millis(duration))

    def _schedules(self) -> Mapping[str, Cron]:
        return runtime_of(self._app).workflows.schedules

    def _variables(self) -> dict[str, str | None]:
        # Functions that overlap share one environment, so none may take a variable away as it ends.
        sharing = self._stack.functions.values() if self._functions_overlap or self._faults is not None else ()
        return {
            **{key: value for each in sharing for key, value in variables(each.resource.properties).items()},
            **variables(self._template.function_defaults),
            "AWS_ENDPOINT_URL": self.endpoint_url,
            "CRUX_APP": f"{APP_MODULE}:app",
            "POWERTOOLS_METRICS_DISABLED": os.environ.get("POWERTOOLS_METRICS_DISABLED", "true"),
            "POWERTOOLS_LOG_LEVEL": os.environ.get("POWERTOOLS_LOG_LEVEL", "WARNING"),
        }

    def _simulation(self) -> Simulator:
        if self._simulator is None:
            raise ConfigError("This needs the fault simulator: use `with LocalCloud(app, faults=Faults()) as cloud:`")
        return self._simulator

    def _check_open(self) -> None:
        if LocalCloud._entered is not self:
            raise ConfigError("This cloud isn't open: use `with LocalCloud(app) as cloud:`", code="cloud_closed")


@contextmanager
def _engine_reset(clock: ProcessClock) -> Iterator[None]:
    """Let no client or clock correction cross the boundary, and give the handlers a module to find the app in."""
    sys.modules[APP_MODULE] = ModuleType(APP_MODULE)
    disconnect()
    use_clock(clock)
    keep_requests_in_order(in_order=True)
    try:
        yield
    finally:
        disconnect()
        use_clock()
        keep_requests_in_order(in_order=False)
        del sys.modules[APP_MODULE]

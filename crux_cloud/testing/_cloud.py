"""LocalCloud: the template's stack in this process, run by hand."""

import os
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from json import dumps
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self, overload
from unittest.mock import patch

import boto3

from crux_cloud import store
from crux_cloud.testing import _template
from crux_cloud.testing._backend import Backend
from crux_cloud.testing._clock import Clock
from crux_cloud.testing._cost import Cost
from crux_cloud.testing._emulator import Emulator, place_at
from crux_cloud.testing._environment import dummy_account, environment
from crux_cloud.testing._faults import Faults
from crux_cloud.testing._functions import Function, variables
from crux_cloud.testing._gateway import Gateway, Response
from crux_cloud.testing._meter import Meter
from crux_cloud.testing._moto import Account, Change
from crux_cloud.testing._queue import Queue
from crux_cloud.testing._requests import Interceptor, Request, Requests
from crux_cloud.testing._stream import Stream
from crux_cloud.testing._template import ACCOUNT, REGION, Json, Resource
from crux_cloud.testing._timers import Timers
from crux_cloud.testing._webhooks import signed_delivery
from crux_cloud.values import _clock as engine_clock
from crux_cloud.values._calling import check_function
from crux_cloud.values._durations import to_millis
from crux_cloud.values._errors import ConfigError, CruxError
from crux_cloud.values._names import RESERVED

if TYPE_CHECKING:
    from crux_cloud.app import App
    from crux_cloud.testing._simulator import SimulatedCloud

_APP_MODULE = "_crux_local_app"


class _Unhurried(engine_clock.Clock):
    def pause(self, seconds: float) -> None:
        """The cloud's time stands still, so a pause between tries only lets other threads go on."""
        time.sleep(0)


class LocalCloud:
    """Inside `with LocalCloud(app) as cloud:`, boto3 talks to moto and the clock moves only when told to.

    Nothing runs in the background: `drain` and `advance` deliver to the real handlers. More than
    `max_invocations` of them at one instant count as an endless loop. The clock begins at `start`, or now.
    `template` is a project's own template.yaml, with handlers/ beside it, and `parameters` are the stack's.
    With `endpoint_url`, an outside emulator takes moto's place. With `faults`, a simulator runs the functions.
    """

    _entered: ClassVar["LocalCloud | None"] = None
    _clock_type: ClassVar[type[Clock]] = Clock
    _engine_clock_type: ClassVar[type[engine_clock.Clock]] = _Unhurried
    _functions_overlap: ClassVar[bool] = False

    @overload
    def __new__(cls, app: "App", *, faults: Faults, **options: Any) -> "SimulatedCloud": ...
    @overload
    def __new__(cls, app: "App", **options: Any) -> Self: ...
    def __new__(cls, app: "App", *, faults: Faults | None = None, **options: Any) -> Any:
        if faults is None:
            return super().__new__(cls)
        from crux_cloud.testing._simulator import SimulatedCloud

        return super().__new__(SimulatedCloud)

    def __init__(
        self,
        app: "App",
        *,
        faults: Faults | None = None,
        template: str | os.PathLike[str] | None = None,
        endpoint_url: str | None = None,
        parameters: Mapping[str, str] | None = None,
        start: datetime | None = None,
        max_invocations: int = 50_000,
    ) -> None:
        self._start = None if start is None else engine_clock.from_datetime(start, "start")
        self._app = app
        self._max_invocations = max_invocations
        place = None if endpoint_url is None else place_at(endpoint_url)
        self.endpoint_url = place.queue_host if place else None
        path = _template.stack_root() if template is None else Path(template)
        self._template = _template.load(path, tuple((parameters or {}).items()), place)
        self.outputs = dict(self._template.outputs)
        self.skipped = dict(self._template.skipped)
        self.table_name = self._template.outputs["TableName"]
        self.bucket_name = self._template.outputs["BucketName"]

    def __enter__(self) -> Self:
        if LocalCloud._entered:
            raise ConfigError("Another LocalCloud is open, and a process has only one clock", code="cloud_open")
        self._build()
        with ExitStack() as stack:
            stack.enter_context(patch.object(LocalCloud, "_entered", self))
            stack.enter_context(environment(dummy_account() | self._variables()))
            stack.enter_context(self._clock.installed())
            self._resources = stack.enter_context(ExitStack())
            self._resources.enter_context(self._account.opened())
            stack.enter_context(self._requests.captured())
            stack.enter_context(_engine_reset(self._engine_clock_type()))
            self._locations = stack.enter_context(ExitStack())
            self.deploy(self._app)
            self._sweep()  # Cron schedules begin when a sweep first sees them.
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=self._clock.now)

    @property
    def dead_letters(self) -> list[Json]:
        """What is in the stack's dead-letter queues, as Lambda records."""
        return [record for queue in self._template.dead_letter_queues() for record in self._account.messages(queue)]

    def drain(self) -> None:
        """Run stream, queues and sweeper until nothing is due. An engine fault raises."""
        self._check_open()
        for _ in range(self._max_invocations + 1):
            if not (any(source.deliver() for source in self._sources) or self._account.collect() or self._sweep()):
                return
        raise CruxError(
            f"Still busy after {self._max_invocations:,} invocations at one instant: an endless loop? "
            "If not, raise LocalCloud's max_invocations",
            code="endless_loop",
        )

    def advance(self, duration: timedelta | float | str) -> None:
        """Drain, then move the clock from timer to timer, draining at each."""
        self._check_open()
        end = self._clock.now + to_millis(duration)
        self.drain()
        while self._clock.now < end:
            self._clock.move_to(min(end, self._next_timer() or end))
            self.drain()

    def skip(self, duration: timedelta | float | str) -> None:
        """Move the clock and run nothing: an outage, a backlog, or from inside a step, a slow step."""
        self._check_open()
        self._clock.move_to(self._clock.now + to_millis(duration))

    def deploy(self, app: "App") -> None:
        """Replace the functions' code with `app`, which they start cold. Data and messages stay as they are."""
        self._check_open()
        self._app = vars(sys.modules[_APP_MODULE])["app"] = app
        self._locations.enter_context(patch.object(app, "_location", store.Location()))
        for function in self._functions.values():
            function.stop()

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
        """Call the API through its gateway. `signed=False` is a caller with no IAM identity."""
        self._check_open()
        if json is not None:
            if body is not None:
                raise ConfigError("Give json= or body=, not both", code="invalid_request")
            body, headers = dumps(json), {"content-type": "application/json", **(headers or {})}
        content = body.encode() if isinstance(body, str) else body or b""
        self._meter.add("HTTP requests")
        return self._gateway.request(method.upper(), path, content, headers or {}, signed, self.now)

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
        """Give a raw Lambda event to `handlers/<name>.py`."""
        self._check_open()
        if name not in self._functions:
            known = ", ".join(self._functions)
            raise ConfigError(f"The stack has no function {name!r}, only {known}", code="unknown_function")
        return self._functions[name].invoke(event, context)

    def cost(self) -> Cost:
        """What everything so far would have cost on AWS, the test's own requests included."""
        if self.endpoint_url:
            raise ConfigError("cost() needs the built-in emulator, which measures items as it stores them.")
        return self._meter.cost()

    def take_records(self) -> list[Json]:
        """Remove the stream records that await delivery, to drop them or to pass them to `invoke`."""
        self._collect_all()
        return [record for stream in self._streams for record in stream.take()]

    def take_messages(self, function: str = "worker") -> list[Json]:
        """Remove the messages that are due for a function, to drop them or to pass them to `invoke`."""
        self._collect_all()
        return [record for queue in self._queues if queue.function.name == function for record in queue.take()]

    @contextmanager
    def intercept(self, interceptor: Interceptor) -> Iterator[None]:
        """Pass each attempt at an AWS request to `interceptor(request, send)`.

        It returns `send()`'s reply, or raises or returns an error, such as `request.fail(code)`, which the
        client retries if it would on AWS. It may call AWS or the cloud meanwhile, and sees that too.
        """
        check_function(interceptor, "An interceptor", may_be_async=False)
        self._requests.interceptors.append(interceptor)
        try:
            yield
        finally:
            self._requests.interceptors.remove(interceptor)

    @contextmanager
    def record(self) -> Iterator[list[Request]]:
        """Collect each attempt at an AWS request, failed ones too."""
        key = object()
        try:
            yield self._requests.recordings.setdefault(key, [])
        finally:
            del self._requests.recordings[key]

    def _build(self) -> None:
        template = self._template
        self._clock = clock = self._clock_type(self._start)
        self._meter = meter = Meter()
        account: Backend = (
            Emulator(template, self.endpoint_url) if self.endpoint_url else Account(template, clock, meter)
        )
        self._account = account
        self._requests = Requests(account, clock, meter)
        self._timers = Timers(clock, lambda: self._app._engine.schedules)
        account.watchers[self.table_name].append(self._timers.track)
        account.watchers[self.table_name].append(self._count_run)
        self._functions = {name: Function(template, each, clock, meter) for name, each in template.functions().items()}
        self._gateway = Gateway(template, self._functions.values())
        self._streams: list[Stream] = []
        self._queues: list[Queue] = []
        for function in self._functions.values():
            for mapping in function.triggers("DynamoDB"):
                if (table := template.find(mapping["Stream"])) and "StreamSpecification" in table.properties:
                    view = table.properties["StreamSpecification"].get("StreamViewType", "NEW_AND_OLD_IMAGES")
                    self._streams.append(stream := Stream(function, mapping, view, clock))
                    account.watchers[table.name].append(stream.add)
            for mapping in function.triggers("SQS"):
                if source := template.find(mapping["Queue"]):
                    self._queues.append(
                        queue := Queue(source, function, mapping, clock, partial(self._give_up, source))
                    )
                    account.fed[source.ref] = queue
        self._sources: list[Stream | Queue] = [*self._streams, *self._queues]

    def _variables(self) -> dict[str, str | None]:
        # Functions that overlap share one environment, so none may take a variable away as it ends.
        sharing = self._functions.values() if self._functions_overlap else ()
        return {
            **{key: value for each in sharing for key, value in variables(each.resource.properties).items()},
            **variables(self._template.function_defaults),
            "AWS_ENDPOINT_URL": self.endpoint_url,
            "CRUX_APP": f"{_APP_MODULE}:app",
            "POWERTOOLS_METRICS_DISABLED": os.environ.get("POWERTOOLS_METRICS_DISABLED", "true"),
            "POWERTOOLS_LOG_LEVEL": os.environ.get("POWERTOOLS_LOG_LEVEL", "WARNING"),
        }

    def _count_run(self, change: Change) -> None:
        if not change.old and change.new and change.new.get("kind") == {"S": "run"}:
            self._meter.runs += not change.new.get("workflow", {}).get("S", "").startswith(RESERVED)

    def _collect_all(self) -> None:
        while self._account.collect():
            pass

    def _give_up(self, queue: Resource, record: Json) -> None:
        if target := self._template.find(queue.properties["RedrivePolicy"].get("deadLetterTargetArn")):
            self._account.dead_letter(target, record)

    def _next_timer(self) -> int | None:
        with self._account.lock:
            timers = [self._timers.next_due(), *(queue.next_due() for queue in self._queues)]
        return min((when for when in timers if when is not None), default=None)

    def _sweep(self) -> bool:
        if is_due := self._take_sweep():
            self._invoke_sweeper()
        return is_due

    def _take_sweep(self) -> bool:
        with self._account.lock:
            return self._timers.take_sweep()

    def _invoke_sweeper(self) -> None:
        event = {
            "version": "0",
            "id": str(uuid.uuid4()),
            "detail-type": "Scheduled Event",
            "source": "aws.events",
            "account": ACCOUNT,
            "region": REGION,
            "time": self.now.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "resources": [],
            "detail": {},
        }
        self._functions["sweeper"].invoke(event)

    def _check_open(self) -> None:
        if LocalCloud._entered is not self:
            raise ConfigError("This cloud isn't open: use `with LocalCloud(app) as cloud:`", code="cloud_closed")


@contextmanager
def _engine_reset(clock: engine_clock.Clock) -> Iterator[None]:
    """Let no client or clock correction cross the boundary, and give the handlers a module to find the app in."""
    sys.modules[_APP_MODULE] = ModuleType(_APP_MODULE)
    store.disconnect()
    engine_clock.reset(clock)
    try:
        yield
    finally:
        store.disconnect()
        engine_clock.reset()
        del sys.modules[_APP_MODULE]

"""The stack's functions: the real files in handlers/, called as Lambda calls them."""

import gc
import json
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from importlib.util import module_from_spec, spec_from_file_location
from threading import RLock
from typing import Any
from unittest.mock import patch

from crux_cloud._project import Json, as_text
from crux_cloud.testing._account import Death, running
from crux_cloud.testing._billing import Meter
from crux_cloud.testing._clock import Clock
from crux_cloud.testing._cloudformation import Template
from crux_cloud.testing._environment import environment

_starting = RLock()


def variables(properties: Json) -> dict[str, str]:
    return {key: as_text(value) for key, value in properties.get("Environment", {}).get("Variables", {}).items()}


class Function:
    def __init__(self, template: Template, name: str, clock: Clock, meter: Meter) -> None:
        self.meter = meter
        self.name = name
        self.resource = resource = template.functions()[name]
        properties = template.function_defaults | resource.properties
        self.timeout: int = int(properties.get("Timeout", 3)) * 1000
        self.memory: int = int(properties.get("MemorySize", 128))
        # A failure is the engine's fault, and stops the test, unless the function runs users' code and its
        # template entry says `Metadata: {LocalFailures: retry}`.
        self.retries_failures: bool = resource.metadata.get("LocalFailures") == "retry"
        self._path, self._attribute = template.handlers[name]
        self._variables = variables(resource.properties)
        self._clock = clock
        self._template = template
        self._idle: list[Callable[[Any, Any], Any]] = []

    def triggers(self, *types: str) -> list[Json]:
        return self._template.triggers(self.resource, *types)

    def stop(self) -> None:
        """The next invocation starts cold."""
        self._idle = []

    def use(self, idle: list[Callable[[Any, Any], Any]]) -> None:
        """Have the next invocation take its instance from these, and put it back there."""
        self._idle = idle

    def invoke(self, event: Any, context: Any = None) -> Any:
        # An empty Context, since an invocation inherits nothing from the code that happened to start it.
        return Context().run(self._invoke, event, context or LambdaContext(self, self._clock))

    def _invoke(self, event: Any, context: Any) -> Any:
        running.set(self.name)
        self.meter.add("invocations")
        with environment(self._variables):
            # As on Lambda, an instance has one invocation at a time.
            with _starting:
                idle = self._idle
                handler = idle.pop() if idle else self._cold_start()
            try:
                return _through_json(handler(_through_json(event), context))
            except Death as death:
                raise death.raised from None
            finally:
                idle.append(handler)

    def _cold_start(self) -> Any:
        spec = spec_from_file_location(f"handlers.{self.name}", self._path)
        assert spec and spec.loader
        module = module_from_spec(spec)
        # A handler tunes the garbage collector, which here is the whole test's.
        with _logging_left_alone(), patch.multiple(gc, disable=_nothing, enable=_nothing, freeze=_nothing):
            spec.loader.exec_module(module)
        return getattr(module, self._attribute)


class LambdaContext:
    function_version = "$LATEST"
    log_stream_name = "local"
    identity = client_context = tenant_id = None

    def __init__(self, function: Function, clock: Clock) -> None:
        self.function_name = function.resource.name
        self.invoked_function_arn = function.resource.arn
        self.memory_limit_in_mb = function.memory
        self.log_group_name = f"/aws/lambda/{self.function_name}"
        self.aws_request_id = str(uuid.uuid4())
        self._clock = clock
        self._deadline = clock.now + function.timeout

    def get_remaining_time_in_millis(self) -> int:
        return max(0, self._deadline - self._clock.now)


@contextmanager
def _logging_left_alone() -> Iterator[None]:
    """A handler sends the engine's log to stdout as JSON. Here the test's own logging decides where it goes."""
    logger = logging.getLogger("crux_cloud")
    handlers, level, propagate = logger.handlers[:], logger.level, logger.propagate
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


def _nothing() -> None:
    pass


def _through_json(value: Any) -> Any:
    """Events and results cross a wire, so each side has its own copy, and only JSON gets through."""
    return json.loads(json.dumps(value))

"""The code of one deploy, and the instances of a function that run it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest.mock import patch

from crux_cloud._app import App, runtime_of

APP_MODULE = "_crux_local_app"
"""The handlers find the app in a module of this name."""


class Instance(NamedTuple):
    """A function's handler that has started, with the version that it started as."""

    handler: Callable[[Any, Any], Any]
    version: str


@dataclass(eq=False)
class Build:
    number: int
    app: App
    code_id: str
    published_at: int
    idle: list[Instance] = field(default_factory=list)
    """Its instances, once it is no longer the deployed one."""

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Have a handler that starts now find this build's code."""
        with (
            patch.object(sys.modules[APP_MODULE], "app", self.app),
            patch.object(runtime_of(self.app).workflows, "code_id", self.code_id),
        ):
            yield

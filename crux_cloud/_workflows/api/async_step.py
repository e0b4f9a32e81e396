"""`AsyncStep`: `Step`'s own methods, each of which gives a coroutine. `async_signatures.py` tells type checkers so."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from types import FrameType
from typing import TYPE_CHECKING, Any

from crux_cloud._user_code import call_body
from crux_cloud._workflows.replay import Branch, Plan
from crux_cloud._workflows.steps import after_cancelling_left_open, plan_progress, refuse_progress

from .step import Step, with_step

if TYPE_CHECKING:
    from crux_cloud._workflows.aio import AsyncDriver


class AsyncStep(Step):
    """What an `async def` workflow is given: every method of `Step`, to be awaited."""

    _driver: AsyncDriver

    def _take(self, plan_for: Callable[[Branch], Plan[Any]]) -> Any:
        call = _describe_call(sys._getframe(1))  # noqa: SLF001
        return self._driver.take(lambda branch: after_cancelling_left_open(branch, self._bus, plan_for(branch)), call)

    def progress(self, value: Any) -> Any:
        if self._driver.current_branch() is None:
            refuse_progress(self._branch)
        call = _describe_call(sys._getframe())  # noqa: SLF001
        return self._driver.take(lambda branch: plan_progress(branch, value), call, is_recorded=False)

    @property
    def _running_branch(self) -> Branch:
        return self._driver.current_branch() or self._branch

    def _call_body(self, what: str, fn: Callable[..., Any], *args: Any) -> Any:
        # asyncio would slow the cold start of an app that has no use for it.
        from crux_cloud._workflows.aio import AsyncDriver

        self._driver = AsyncDriver(self._branch, self._bus)
        return call_body(what, self._driver.run, partial(with_step, self, fn, *args))


def _describe_call(method: FrameType) -> str:
    """Describe a call of one of `Step`'s methods, as in `step.sleep('nap') at flows.py:12`."""
    caller = method
    while caller.f_back and caller.f_globals.get("__name__", "").startswith("crux_cloud."):
        caller = caller.f_back
    name = method.f_locals.get("name")
    arguments = f"{name!r:.200}" if isinstance(name, str) else ""
    return f"step.{method.f_code.co_name}({arguments}) at {PurePath(caller.f_code.co_filename).name}:{caller.f_lineno}"

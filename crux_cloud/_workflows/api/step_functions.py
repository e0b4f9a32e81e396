"""`@app.step`: a function that is a step in a workflow's body, and a plain call anywhere else."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from crux_cloud._types import Attempt
from crux_cloud._user_code import attempt_for_plain_call, attempting, check_function, mocked
from crux_cloud._util import check_label
from crux_cloud._workflows.declaring import DECLARED, check_step_options
from crux_cloud._workflows.registry import Workflows

from .step import check_step_function, current_step


def declare_step(
    fn: Callable[..., Any], name: str | None, given: Mapping[str, Any], workflows: Workflows
) -> Callable[..., Any]:
    """Check the options that `@app.step` was `given`, and return the function that takes the place of `fn`."""
    check_step_function(fn, "@app.step")
    check_function(fn, "A step's function")
    if name is None:
        name = getattr(fn, "__name__", type(fn).__name__)
    label = check_label(name, "Step name")
    options = check_step_options(f"Step {label!r}", given)
    workflows.limits.note_user(f"step {label}", options.limit)
    workflows.declared_steps.add(label)

    @functools.wraps(fn)
    def call(*args: Any, **keywords: Any) -> Any:
        if step := current_step():
            bound = partial(fn, *args, **keywords)
            setattr(bound, DECLARED, options)
            return step.run(label, bound)
        attempt = attempt_for_plain_call(label)
        with attempting(attempt):
            result = mocked(label, fn, is_plain_call=True)(*args, **keywords)
        return _awaited_as(attempt, result) if inspect.iscoroutine(result) else result

    setattr(call, DECLARED, options)
    return call


async def _awaited_as(attempt: Attempt, coroutine: Awaitable[Any]) -> Any:
    with attempting(attempt):
        return await coroutine

"""The options of a step that calls a function, as `step.run` and `@app.step` take them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._errors import ConfigError, quote
from crux_cloud._limits import Limit, check_limits
from crux_cloud._user_code import check_function
from crux_cloud._util import Backoff, Duration, to_millis

_JITTER = 0.2
DECLARED = "__crux_options__"
"""The attribute in which a function of `@app.step` keeps its options."""

Exceptions = type[Exception] | tuple[type[Exception], ...]


class Retry:
    """For `retries=`: how often a step that raises is tried, and how long it waits in between.

    It makes up to `attempts` tries in all. The delay begins at `first`, and is multiplied by `factor` each time,
    up to `longest`.
    """

    def __init__(
        self,
        attempts: int = 3,
        first: Duration = "1s",
        factor: float = 2,
        longest: Duration = "60s",
        on: Exceptions = Exception,
    ) -> None:
        if type(attempts) is not int or attempts < 1:
            raise ConfigError(f"attempts must be a whole number, 1 or more, not {quote(attempts)}.")
        if type(factor) not in (int, float) or not 1 <= factor <= 1000:
            raise ConfigError(f"factor must be a number from 1 to 1,000, not {quote(factor)}.")
        self.attempts, self.first, self.factor, self.longest = attempts, first, factor, longest
        self.on = _exception_types(on, "on=")
        """The classes of exception that are retried. Any other fails the step at once."""
        self.backoff = Backoff(to_millis(first), to_millis(longest), factor, _JITTER)

    def __repr__(self) -> str:
        return f"Retry(attempts={self.attempts}, first={self.first!r}, factor={self.factor}, longest={self.longest!r})"


def check_retries(retries: object) -> Retry:
    if isinstance(retries, Retry):
        return retries
    if type(retries) is not int or retries < 0:
        raise ConfigError(f"retries must be a whole number, 0 or more, or a Retry, not {quote(retries)}.")
    return Retry(retries + 1)


class StepOptions(NamedTuple):
    retries: Retry | None = None
    """None for the workflow's own."""
    timeout: int | None = None
    raises: tuple[type[Exception], ...] = ()
    at_most_once: bool = False
    undo: Callable[[Any], object] | None = None
    returns: Any = None
    limit: tuple[Limit, ...] = ()


def check_step_options(what: str, given: Mapping[str, Any], fn: object = None) -> StepOptions:
    """Those that were `given`, over any that `fn` was declared with."""
    if unknown := sorted(given.keys() - StepOptions._fields):
        raise ConfigError(
            f"{what} has no option {unknown[0]!r}. To pass keyword arguments to its function, use functools.partial, "
            f"or declare it with @app.step and call it. The options are {', '.join(StepOptions._fields)}."
        )
    changes = {name: value for name, value in given.items() if value is not None}
    if "retries" in changes:
        changes["retries"] = check_retries(changes["retries"])
    if "timeout" in changes:
        changes["timeout"] = to_millis(changes["timeout"])
        if not changes["timeout"]:
            raise ConfigError(f"{what} needs a timeout of more than zero.")
    if "raises" in changes:
        changes["raises"] = _exception_types(changes["raises"], "raises=")
    if "limit" in changes:
        changes["limit"] = check_limits(changes["limit"], what)
    if "undo" in changes:
        check_function(changes["undo"], "undo=")
    return declared_options(fn)._replace(**changes)


def declared_options(fn: object) -> StepOptions:
    while isinstance(fn, partial) and not hasattr(fn, DECLARED):
        fn = fn.func
    options = getattr(fn, DECLARED, None)
    return options if isinstance(options, StepOptions) else StepOptions()


def _exception_types(given: object, what: str) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise ConfigError(f"{what} takes a class of exception, or a tuple of them.")
    return kinds

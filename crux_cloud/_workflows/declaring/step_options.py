"""The options of a step that calls a function, as `step.run` and `@app.step` take them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from crux_cloud._errors import ConfigError, quote
from crux_cloud._limits import Limit
from crux_cloud._util import Backoff, Duration, to_millis

from .option_checks import check_flag, check_function_of_one, check_limit_option, explains_wrong_arguments

_JITTER = 0.2
DECLARED = "__crux_options__"
"""The attribute in which a function of `@app.step` keeps its options."""

Exceptions = type[Exception] | tuple[type[Exception], ...]


class Retry:
    """For `retries=`: how often a step that raises is tried, and how long it waits in between.

    It makes up to `attempts` tries in all. The delay begins at `first`, and is multiplied by `factor` each time,
    up to `longest`.
    """

    @explains_wrong_arguments("Retry")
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
        self.attempts = attempts
        """The most tries that a step makes, counting the first."""
        self.first = first
        """The delay after the first try."""
        self.factor = factor
        """What each delay is multiplied by, to give the next."""
        self.longest = longest
        """The longest delay."""
        self.on = _exception_types(on, "on=")
        """The classes of exception that are retried. Any other fails the step at once."""
        self.backoff = Backoff(to_millis(first), to_millis(longest), factor, _JITTER)

    def __repr__(self) -> str:
        return f"Retry(attempts={self.attempts}, first={self.first!r}, factor={self.factor}, longest={self.longest!r})"


def check_retries(retries: object) -> Retry:
    """Return a `retries=` as a `Retry`. A number counts the tries after the first."""
    if isinstance(retries, Retry):
        return retries
    if type(retries) is not int or retries < 0:
        raise ConfigError(f"retries must be a whole number, 0 or more, or a Retry, not {quote(retries)}.")
    return Retry(retries + 1)


class StepOptions(NamedTuple):
    """A step's options, once they are checked."""

    retries: Retry | None = None
    """It is None if the workflow's own `retries=` applies."""
    timeout: int | None = None
    """In milliseconds."""
    raises: tuple[type[Exception], ...] = ()
    at_most_once: bool = False
    undo: Callable[[Any], object] | None = None
    returns: Any = None
    limit: tuple[Limit, ...] = ()


_DEFAULTS = StepOptions()


def check_step_options(what: str, given: Mapping[str, Any], fn: object = None) -> StepOptions:
    """Return the options that `fn` was declared with, overridden by those that are `given` and aren't None."""
    if not given:
        return declared_options(fn)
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
        changes["limit"] = check_limit_option(changes["limit"], what)
    if "undo" in changes:
        check_function_of_one(changes["undo"], "undo=", "lambda result: refund(result)")
    if "at_most_once" in changes:
        check_flag(changes["at_most_once"], "at_most_once=")
    if "returns" in changes:
        _check_returns(changes["returns"])
    return declared_options(fn)._replace(**changes)


def declared_options(fn: object) -> StepOptions:
    """Return the options that `@app.step` gave to `fn`, or to the function of which `fn` is a partial."""
    while isinstance(fn, partial) and not hasattr(fn, DECLARED):
        fn = fn.func
    options = getattr(fn, DECLARED, None)
    return options if isinstance(options, StepOptions) else _DEFAULTS


def _check_returns(given: object) -> None:
    """Refuse a value in a type's place, which would otherwise be noticed only after the step's function has run.

    Text passes, since it may be a type in quotes.
    """
    is_plain_value = isinstance(given, (int, float, list, tuple, dict, set))
    is_model_instance = hasattr(type(given), "__pydantic_serializer__")
    if is_plain_value or is_model_instance:
        raise ConfigError(f"returns= takes a type, such as Order or list[Order], not the value {quote(given)}.")


def _exception_types(given: object, what: str) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise ConfigError(f"{what} takes a class of exception, or a tuple of them.")
    return kinds

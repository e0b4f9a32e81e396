"""Refusing an option of the wrong kind, with a message that names the cause and the remedy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeVar, cast

from crux_cloud._errors import ConfigError, quote
from crux_cloud._limits import Limit, check_limits
from crux_cloud._user_code import check_function
from crux_cloud._util import DAY, to_millis

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

_HIGHEST_PRIORITY = 365 * DAY


def explains_wrong_arguments(what: str, advice: str = "") -> Callable[[AnyFunction], AnyFunction]:
    """Make a function raise `ConfigError`, and not `TypeError`, for arguments that don't fit its signature.

    `advice` is added for an unknown keyword. A `**unknown` parameter would hide that mistake from type checkers.
    """

    def decorate(fn: AnyFunction) -> AnyFunction:
        @functools.wraps(fn)
        def call(*args: Any, **keywords: Any) -> Any:
            try:
                return fn(*args, **keywords)
            except TypeError as error:
                was_entered = error.__traceback__ is not None and error.__traceback__.tb_next is not None
                if was_entered:
                    raise
                raise _wrong_arguments(what, fn, list(keywords), error, advice) from None

        return cast("AnyFunction", call)

    return decorate


def _wrong_arguments(
    what: str, fn: Callable[..., Any], keywords: list[str], error: TypeError, advice: str
) -> ConfigError:
    parameters = [each for each in inspect.signature(fn).parameters.values() if each.name != "self"]
    names = [each.name for each in parameters]
    shown = [f"{each.name}=" if each.kind is each.KEYWORD_ONLY else each.name for each in parameters]
    usage = f"It takes ({', '.join(shown)})."
    unknown = [keyword for keyword in keywords if keyword not in names]
    if unknown:
        return ConfigError(f"{what} has no option {quote(unknown[0])}. {usage} {advice}".rstrip())
    return ConfigError(f"{what} was given the wrong arguments: {error}. {usage}")


def check_flag(given: object, what: str, *, tolerated: tuple[object, ...] = (None, 0, 1)) -> bool:
    """Refuse anything but True, False and the `tolerated` values, since text such as "no" would count as true."""
    if not isinstance(given, bool) and given not in tolerated:
        raise ConfigError(f"{what} must be True or False, not {quote(given)}.")
    return bool(given)


def check_optional_text(given: object, what: str, remedy: str) -> None:
    """Refuse anything but text and None. The message doesn't show the value, which may be a secret."""
    if given is not None and not isinstance(given, str):
        raise ConfigError(f"{what} must be text, not {type(given).__name__}. {remedy}")


def check_function_of_one(fn: object, what: str, example: str) -> None:
    """Refuse anything but a function that can be called with one argument."""
    if not callable(fn):
        raise ConfigError(f"{what} must be a function, not {type(fn).__name__}. Give one such as {example}.")
    check_function(fn, what)
    if not may_take_one_argument(fn):
        raise ConfigError(f"{what} must take one argument. Give a function such as {example}.")


def may_take_one_argument(fn: object) -> bool:
    """Return False for a function whose parameters rule that out. Any other kind of callable passes.

    This reads the code object, since `inspect.signature` is too slow for every replay of a step.
    """
    if not isinstance(fn, FunctionType):
        return True
    code = fn.__code__
    required = code.co_argcount - len(fn.__defaults__ or ())
    takes_any = code.co_argcount > 0 or bool(code.co_flags & inspect.CO_VARARGS)
    return takes_any and required <= 1


def check_priority_option(given: object, workflow: str) -> int | Callable[[Any], object] | None:
    """Return a workflow's `priority=`, with a duration as milliseconds."""
    what = f"The priority= of workflow {workflow!r}"
    if callable(given):
        check_function_of_one(given, what, "lambda input: '10m' if input['paid'] else 0")
        return given
    return None if given is None else checked_priority(given, f"{what} must be a function of the input, or")


def checked_priority(given: object, demand: str) -> int:
    """Return a priority in milliseconds. The refusal doesn't show the value, which may be a part of a payload."""
    with suppress(ConfigError):
        if (priority := to_millis(given)) <= _HIGHEST_PRIORITY:
            return priority
    raise ConfigError(
        f"{demand} a duration from 0 to 365 days, such as '10m'. The {type(given).__name__} that it gave isn't one.",
        code="invalid_priority",
    )


def check_limit_option(given: object, what: str) -> tuple[Limit, ...]:
    """Return the limits in the `limit=` of a workflow or a step."""
    if isinstance(given, int | float | str):
        raise ConfigError(
            f"The limit= of {what} takes what app.limit returns, not {quote(given)}. Declare one, such as "
            "app.limit('mail', concurrency=5) or app.limit('mail', rate='10/s'), and pass that."
        )
    return check_limits(given, what)

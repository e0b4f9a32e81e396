"""An exception of `raises=` as text, and back: the same type, arguments and attributes on every replay."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from crux_cloud._codec import decode_result, encode_result
from crux_cloud._errors import ConfigError

_WHAT = "Its exception"


def write_exception(error: BaseException) -> str:
    state = object.__getstate__(error)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    every_attribute = {**(in_dict or {}), **(in_slots or {})}
    attributes = {name: value for name, value in every_attribute.items() if not name.startswith("__")}
    _, arguments, *_ = _built_in_base(type(error)).__reduce__(error)
    return encode_result([type(error).__qualname__, tuple(arguments), attributes], _WHAT, lambda: None)


def read_exception(text: str, declared: Iterable[type[Exception]]) -> Exception:
    """Rebuild an exception. Its own constructor isn't called, since that may take other arguments than it keeps."""
    name, arguments, attributes = decode_result(text, _WHAT)
    kind = next((each for each in _with_subclasses(declared) if each.__qualname__ == name), None)
    if kind is None:
        raise ConfigError(f"It was recorded as raising {name}, which raises= no longer covers.", code="code_changed")
    base = _built_in_base(kind)
    error: Exception = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    for attribute, value in attributes.items():
        object.__setattr__(error, attribute, value)  # It may be frozen.
    return error


def _built_in_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _with_subclasses(kinds: Iterable[type[Exception]]) -> Iterator[type[Exception]]:
    for kind in kinds:
        yield kind
        yield from _with_subclasses(reversed(kind.__subclasses__()))  # The newest first: a body may define its own.

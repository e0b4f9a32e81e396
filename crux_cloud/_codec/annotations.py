"""What a function's annotations say about its input and its result."""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from crux_cloud._errors import ConfigError

if TYPE_CHECKING:
    from .match_validator import MatchValidator
    from .schemas import Schema


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """Return a function's signature, even if an annotation names a type that is imported for type checkers alone."""
    if sys.version_info >= (3, 14):  # Annotations are evaluated only when they are read.
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)


def written_annotation(fn: Callable[..., Any], parameter: int | None) -> Any:
    """Return the annotation of the parameter at this index, or of the result if `parameter` is None.

    The annotation is as it was written, so it may be text. Return None if there is none.
    """
    try:
        signature = signature_of(fn)
        if parameter is None:
            written = signature.return_annotation
        else:
            written = list(signature.parameters.values())[parameter].annotation
    except (TypeError, ValueError, IndexError):
        return None
    return None if written is inspect.Signature.empty else written


def annotation_of(
    fn: Callable[..., Any],
    parameter: int | None = None,
    scope: Mapping[str, Any] | None = None,
    fallback: Mapping[str, Any] | None = None,
) -> Any:
    """Return the type that `written_annotation` names, or None if there is no annotation.

    `scope` has the local names where `fn` was defined, and `fallback` has names to use if they aren't found elsewhere.
    """
    target = fn
    while isinstance(target, functools.partial):
        target = target.func
    if parameter is None and isinstance(target, type):
        return target
    written = written_annotation(fn, parameter)
    if written is None:
        return None
    annotation = _resolve(written, target, scope or {}, fallback or {})
    owner = getattr(target, "__self__", None)
    if annotation is typing.Self and owner is not None:
        return owner if isinstance(owner, type) else type(owner)
    return annotation


def _resolve(written: Any, fn: Callable[..., Any], scope: Mapping[str, Any], fallback: Mapping[str, Any]) -> Any:
    """Resolve one annotation of `fn`. Its others may name types that are imported for type checkers alone."""
    function = inspect.unwrap(fn)
    if not (inspect.isroutine(function) or isinstance(function, type)):
        function = type(function).__call__
    global_names = {**fallback, **getattr(function, "__globals__", {})}
    local_names = dict(scope)
    stand_in = SimpleNamespace(__annotations__={"it": written})
    try:
        if inspect.isfunction(function):
            local_names.update(inspect.getclosurevars(function).nonlocals)
        return typing.get_type_hints(stand_in, global_names, local_names, include_extras=True)["it"]
    except (AttributeError, NameError, TypeError, ValueError) as error:
        shown = written.__forward_arg__ if isinstance(written, typing.ForwardRef) else written
        raise ConfigError(
            f"The annotation {shown!r} can't be resolved ({error}). Define or import that type at module level.",
            code="invalid_schema",
        ) from None


def needs_schema(annotation: Any) -> bool:
    """Tell whether an annotation describes more than plain JSON, which isn't worth loading pydantic for."""
    if annotation in (None, type(None), Any, object, dict, list, str, int, float, bool):
        return False
    arguments = typing.get_args(annotation)
    if not arguments or typing.get_origin(annotation) in (typing.Annotated, typing.Literal, set, tuple):
        return True
    return any(map(needs_schema, arguments))


def schema_for(annotation: Any) -> Schema:
    try:
        hash(annotation)
    except TypeError:  # It can't be a key of the cache.
        return _cached_schema.__wrapped__(annotation)
    return _cached_schema(annotation)


@functools.lru_cache(maxsize=256)
def _cached_schema(annotation: Any) -> Schema:
    from .schemas import Schema

    return Schema(annotation)


@functools.lru_cache(maxsize=256)
def match_validator_for(schema: Schema) -> MatchValidator:
    from .match_validator import MatchValidator

    return MatchValidator(schema)

"""The JSON form of a pydantic value, made the same in every process. It never imports pydantic."""

from __future__ import annotations

import dataclasses
import json
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any

Leaf = Callable[[Any, Any], Any]
"""Given a scalar and pydantic's JSON form of it, returns the form to keep."""

JSON_SCALARS = (str, int, float, bool, type(None))
_COLLECTIONS = (dict, list, tuple, Mapping, set, frozenset, deque)


def is_model(value: object) -> bool:
    return hasattr(type(value), "__pydantic_serializer__")


def dump_model(model: Any) -> Any:
    return stable_form(model, model.__pydantic_serializer__.to_python(model, mode="json"))


def is_container(value: Any) -> bool:
    if type(value) in JSON_SCALARS:
        return False
    return isinstance(value, _COLLECTIONS) or is_model(value) or dataclasses.is_dataclass(value)


def members(value: Any) -> dict[Any, Any] | None:
    """Return the parts of a container by name or index, or None for a scalar."""
    if is_model(value) and hasattr(value, "model_extra"):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return dict(enumerate(value))
    return None


def serialized_parts(value: Any) -> Iterable[Any]:
    """Return what a container's JSON form is made of, a mapping's keys included."""
    if isinstance(value, Mapping):
        return chain(value, value.values())
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    fields = getattr(type(value), "__pydantic_fields__", {})
    parts = members(value) or {}
    return [part for name, part in parts.items() if not (name in fields and fields[name].exclude)]


def stable_form(value: Any, form: Any, leaf: Leaf | None = None, path: tuple[Any, ...] = ()) -> Any:
    """Return pydantic's JSON `form` of `value` with its sets sorted, so that it is the same in every process.

    Raise ValueError if the form has lost part of the value. `leaf` may replace the form of each scalar.
    """
    if getattr(value, "__pydantic_root_model__", False):
        return stable_form(value.root, form, leaf, path)
    parts = members(value)
    if parts is None:
        _refuse_if_lost(value, form, path)
        return leaf(value, form) if leaf else form
    if isinstance(form, list) and len(form) == len(parts):
        pairs = enumerate(zip(parts.values(), form, strict=True))
        items = [stable_form(part, item, leaf, (*path, at)) for at, (part, item) in pairs]
        return sorted(items, key=_set_order) if isinstance(value, set | frozenset) else items
    if isinstance(form, dict):
        parts = _keyed_as_in_form(value, parts, form)
        return {
            key: stable_form(parts[key], item, leaf, (*path, key)) if key in parts else item
            for key, item in form.items()
        }
    return form


def _keyed_as_in_form(value: Any, parts: dict[Any, Any], form: dict[str, Any]) -> dict[Any, Any]:
    """Return the parts of `value` under the keys that they have in its JSON form."""
    if isinstance(value, Mapping) and len(form) == len(parts) and parts.keys() != form.keys():
        parts = dict(zip(form, parts.values(), strict=True))  # The mapping's keys were turned into text.
    for name, field in getattr(type(value), "model_fields", {}).items():
        if field.serialization_alias and name not in form:
            parts[field.serialization_alias] = parts[name]
    return parts


def _set_order(item: Any) -> tuple[int, Any]:
    """Sort text first, then numbers, and then everything else."""
    if isinstance(item, str):
        return (0, item)
    if isinstance(item, int | float):
        return (1, item)
    return (2, json.dumps(item, sort_keys=True))


def _refuse_if_lost(value: Any, form: Any, path: tuple[Any, ...]) -> None:
    where = repr(".".join(map(str, path))) if path else "the value"
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{where} is NaN or infinite, which JSON can't hold")
    if hasattr(value, "get_secret_value") and form == "**********":
        raise ValueError(f"{where} is a secret, and only its mask would be stored; pass the secret's name instead")

"""Merging crux.yaml over the library's template.

Mappings merge key by key, the items of a few lists add up, and any other value replaces the library's.
"""

from __future__ import annotations

from typing import Any, TypeGuard

from crux_cloud._errors import ConfigError

from .spelling import suggestion
from .yaml_files import Json, Removal

Where = tuple[str, ...]
"""The keys that lead to a value."""

COLLECTIONS = frozenset(
    {"AttributeDefinitions", "Filters", "GlobalSecondaryIndexes", "ManagedPolicyArns", "Policies", "Statement"}
)
"""The lists whose items add up. Their order means nothing, and the library needs its own items to stay."""

_NAME_KEYS = ("PolicyName", "IndexName")


def merged(base: Any, own: Any, where: Where = ()) -> Any:
    """Return the library's value, `base`, with the user's changes. Neither is altered."""
    if own is None:  # A key with only comments under it.
        return base
    if is_mapping(base) and is_mapping(own):
        return _merged_mapping(base, own, where)
    if isinstance(base, list) and isinstance(own, list) and where[-1] in COLLECTIONS:
        return _merged_collection(base, own, where)
    if _shape(base) != _shape(own) and not (_is_call(base) or _is_call(own)):
        raise refusal(where, f"must be {_shape(base)}, not {_shape(own)}.")
    return _checked_as_new(own, where)


def with_globals(document: Json, resource: Json) -> Json:
    """Return a resource's properties, with what it takes from `Globals` by SAM's rules."""
    section = str(resource.get("Type")).removeprefix("AWS::Serverless::")
    inherited = (document.get("Globals") or {}).get(section) or {}
    properties: Json = _inheriting(inherited, resource.get("Properties") or {}, "")
    return properties


def is_mapping(value: Any) -> TypeGuard[Json]:
    return isinstance(value, dict) and not _is_call(value)


def item_name(item: Any) -> Any:
    """Return the name of a list's item, such as an inline policy, or None if it has none."""
    return next((item[key] for key in _NAME_KEYS if is_mapping(item) and key in item), None)


def refusal(where: Where, reason: str) -> ConfigError:
    return ConfigError(f"In crux.yaml, {'.'.join(map(str, where))} {reason}", code="invalid_template")


def _merged_mapping(base: Json, own: Json, where: Where) -> Json:
    result = dict(base)
    for key, value in own.items():
        if isinstance(value, Removal):
            if key not in base:
                raise refusal((*where, key), f"isn't the library's, so it can't be removed.{suggestion(key, base)}")
            del result[key]
        elif key in base:
            result[key] = merged(base[key], value, (*where, key))
        else:
            result[key] = _checked_as_new(value, (*where, key))
    return result


def _merged_collection(base: list[Any], own: list[Any], where: Where) -> list[Any]:
    result = list(base)
    for item in own:
        names = [item_name(each) for each in result]
        if isinstance(item, Removal):
            if item.item not in result:
                raise refusal(where, "removes an item that the library's list doesn't have. Has that item changed?")
            result.remove(item.item)
        elif (name := item_name(item)) and name in names:
            place = names.index(name)
            result[place] = merged(result[place], item, (*where, name))
        elif item not in result:
            result.append(_checked_as_new(item, where))
    return result


def _checked_as_new(value: Any, where: Where) -> Any:
    """Return a value that is to be taken whole, in which nothing can stand for the library's."""
    if value is None:
        raise refusal(where, "has no value. Give it one, or delete it.")
    if isinstance(value, Removal):
        raise refusal(where, "has a !Remove, and the library has nothing there to remove.")
    if isinstance(value, dict):
        for key, inner in value.items():
            _checked_as_new(inner, (*where, key))
    elif isinstance(value, list):
        for inner in value:
            _checked_as_new(inner, where)
    return value


def _inheriting(inherited: Any, own: Any, key: str) -> Any:
    if is_mapping(inherited) and is_mapping(own):
        return inherited | {name: _inheriting(inherited.get(name), value, name) for name, value in own.items()}
    if isinstance(inherited, list) and isinstance(own, list) and key != "Architectures":
        return inherited + own
    return own


def _is_call(value: Any) -> bool:
    """Tell whether the value is a call of one of CloudFormation's functions, which may stand for any shape."""
    if not isinstance(value, dict) or len(value) != 1:
        return False
    (key,) = map(str, value)
    return key == "Ref" or (key.startswith("Fn::") and not key.startswith("Fn::ForEach::"))


def _shape(value: Any) -> str:
    if isinstance(value, dict):
        return "a mapping of `Name: value` lines"
    return "a list" if isinstance(value, list) else "a single value"

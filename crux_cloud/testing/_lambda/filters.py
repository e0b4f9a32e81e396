"""An event source mapping's FilterCriteria."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from crux_cloud._errors import ConfigError
from crux_cloud._project import Json

_MISSING = object()


class _Field(NamedTuple):
    """A leaf of a pattern. The value at its path must satisfy one of its rules."""

    path: tuple[str, ...]
    rules: list[Any]


class Filter:
    def __init__(self, mapping: Json) -> None:
        filters = mapping.get("FilterCriteria", {}).get("Filters", [])
        self._patterns = [list(_fields(json.loads(entry["Pattern"]))) for entry in filters] or [[]]

    def passes(self, record: Json) -> bool:
        return any(_matches(pattern, record) for pattern in self._patterns)


def _fields(pattern: Any, path: tuple[str, ...] = ()) -> Iterator[_Field]:
    if isinstance(pattern, list):
        yield _Field(path, pattern)
    else:
        for name, part in pattern.items():
            yield from _fields(part, (*path, name))


def _matches(pattern: list[_Field], record: Json) -> bool:
    for path, rules in pattern:
        value: Any = record
        for name in path:
            value = value.get(name, _MISSING) if isinstance(value, dict) else _MISSING
        if not any(_satisfies(rule, value) for rule in rules):
            return False
    return True


def _satisfies(rule: Any, value: Any) -> bool:
    match rule:
        case {"exists": wanted}:  # AWS applies it to leaves only.
            return bool(wanted) == (value is not _MISSING and not isinstance(value, dict))
        case {"prefix": str(prefix)}:
            return isinstance(value, str) and value.startswith(prefix)
        case {"suffix": str(suffix)}:
            return isinstance(value, str) and value.endswith(suffix)
        case {"equals-ignore-case": str(text)}:
            return isinstance(value, str) and value.lower() == text.lower()
        case {"anything-but": str(other)}:
            return value is not _MISSING and value != other
        case {"anything-but": list(others)}:
            return value is not _MISSING and value not in others
        case dict():
            raise ConfigError(f"LocalCloud can't apply the filter rule {rule}", code="invalid_template")
    return bool(rule == value)

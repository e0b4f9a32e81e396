"""An event source mapping's FilterCriteria."""

import json
from typing import Any

from crux_cloud._errors import ConfigError
from crux_cloud.testing._cloudformation import Json

_MISSING = object()


class Filter:
    def __init__(self, mapping: Json) -> None:
        filters = mapping.get("FilterCriteria", {}).get("Filters", [])
        self._patterns = [json.loads(entry["Pattern"]) for entry in filters] or [{}]

    def passes(self, record: Json) -> bool:
        return any(_matches(pattern, record) for pattern in self._patterns)


def _matches(pattern: Any, value: Any) -> bool:
    if isinstance(pattern, list):
        return any(_satisfies(rule, value) for rule in pattern)
    fields = value if isinstance(value, dict) else {}
    return all(_matches(part, fields.get(name, _MISSING)) for name, part in pattern.items())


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

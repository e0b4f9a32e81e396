"""Matches as key look-ups.

A match is a set of paths with the value wanted at each. Its paths are its *shape*. An event projects its
payload on a shape, and matches if that gives the same values, so both sides can hash their way to one
*channel*.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from crux_cloud._errors import ConfigError, SignalError

from .json_text import canonical, digest
from .limits import show_path
from .payloads import normalize

MAX_PATHS = 32
MAX_MATCH_BYTES = 8192

# A path that ends in None asks only that there is an object there.
FieldPath = tuple[str | None, ...]
Paths = tuple[FieldPath, ...]
MISSING = object()


def value_at(payload: Any, path: FieldPath) -> Any:
    """Return the payload's value at a path, or `MISSING`."""
    for key in path:
        if not isinstance(payload, dict):
            return MISSING
        payload = {} if key is None else payload.get(key, MISSING)
    return payload


def channel_of(name: str, paths: Paths, payload: Any) -> str | None:
    """Return the payload's channel in this shape, or None if the payload lacks one of the paths."""
    values = [value_at(payload, path) for path in paths]
    if any(value is MISSING for value in values):
        return None
    return _channel(name, paths, values)


@functools.lru_cache(maxsize=1024)
def log_channel(name: str) -> str:
    """Return the channel that has every event of a name."""
    return _channel(name, (), [])


def _channel(name: str, paths: Paths, values: list[Any]) -> str:
    return digest([name, paths, values])[:32]


@dataclass(frozen=True)
class Match:
    """The values that a payload must have at some paths."""

    conditions: tuple[tuple[FieldPath, str], ...] = ()
    """Each path with its value's canonical text, in a fixed order."""

    @classmethod
    def deep(cls, fields: object) -> Match:
        """Make a match from a dict of fields. A nested dict matches any object that has its fields."""
        return cls._of(list(_conditions_in(_as_json(fields), ())))

    @classmethod
    def read(cls, conditions: list[list[Any]]) -> Match:
        """Make a match from its `conditions`, as they are stored in JSON."""
        return cls(tuple((tuple(path), text) for path, text, *_ in conditions))

    @classmethod
    def _of(cls, conditions: list[tuple[FieldPath, str]]) -> Match:
        distinct = tuple(set(conditions))
        if len(distinct) > MAX_PATHS or len(canonical(distinct)) > MAX_MATCH_BYTES:
            raise ConfigError(
                f"A match may have {MAX_PATHS} fields and {MAX_MATCH_BYTES:,} bytes at most. Match on an id.",
                code="invalid_match",
            )
        return cls(tuple(sorted(distinct, key=canonical)))

    def __and__(self, other: Match) -> Match:
        """Return the match that wants what both do. Two that contradict each other are refused."""
        if not self.conditions:
            return other
        both = Match._of([*self.conditions, *other.conditions])
        contradicted = next(both.mismatches(both.as_json()), None)
        if contradicted is not None:
            where = show_path(key for key in contradicted if key)
            raise ConfigError(
                f"The view and match= want different values for {where!r}, so nothing could match. Drop one of them.",
                code="invalid_match",
            )
        return both

    @property
    def paths(self) -> Paths:
        return tuple(path for path, _ in self.conditions)

    def channel(self, name: str) -> str:
        return _channel(name, self.paths, [json.loads(text) for _, text in self.conditions])

    def mismatches(self, payload: Any) -> Iterator[FieldPath]:
        """Yield each path at which the payload lacks the value that is wanted."""
        for path, text in self.conditions:
            found = value_at(payload, path)
            if found is MISSING or canonical(found) != text:
                yield path

    def accepts(self, payload: Any) -> bool:
        return next(self.mismatches(payload), None) is None

    def excludes(self, other: Match) -> bool:
        """Tell whether the two matches want different values at one path."""
        wanted = dict(self.conditions)
        return any(wanted.get(path, text) != text for path, text in other.conditions)

    def as_json(self) -> dict[str, Any]:
        """Return the smallest payload that matches."""
        payload: dict[str, Any] = {}
        shortest_first = sorted(self.conditions, key=lambda condition: len(condition[0]))
        for path, text in shortest_first:
            _put_if_free(payload, path, json.loads(text))
        return payload


def _put_if_free(payload: dict[str, Any], path: FieldPath, value: Any) -> None:
    """Put a value at a path, and make the objects on the way. Nothing that is already there is replaced."""
    *parents, last = path
    node: Any = payload
    for key in parents:
        node = node.setdefault(key, {})
        if not isinstance(node, dict):
            return
    if last is not None:
        node.setdefault(last, value)


def _conditions_in(fields: dict[str, Any], path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    for key, value in fields.items():
        if not isinstance(value, dict):
            yield (*path, key), canonical(value)
        elif value:
            yield from _conditions_in(value, (*path, key))
        else:
            yield (*path, key, None), "{}"


def _as_json(fields: object) -> dict[str, Any]:
    if not isinstance(fields, Mapping):
        raise ConfigError(
            f"A match must be a dict of fields and values, not {type(fields).__name__}.", code="invalid_match"
        )
    try:
        return dict(normalize(fields, "The match"))
    except SignalError as error:
        raise ConfigError(str(error), code="invalid_match") from None

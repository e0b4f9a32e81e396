"""Results as plain JSON, for a reader that isn't Python."""

from __future__ import annotations

import dataclasses
import json
from typing import Any


def as_json(value: Any) -> Any:
    """Return the value made of only what `json.dumps` takes."""
    from pydantic_core import to_jsonable_python  # Only the API and the tools need it.

    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {_as_key(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(as_json, value))
    if type(value) in (str, int, float, bool):
        return value
    return to_jsonable_python(value, bytes_mode="base64")


def _as_key(key: object) -> str:
    """Return a dict's key as text. A step's result may have keys that JSON has no form for."""
    return key if isinstance(key, str) else json.dumps(as_json(key))

"""Which of a template's names a part of it uses."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any


def names_used(part: Any) -> Iterator[str]:
    """Yield each parameter, resource, condition and mapping that the part refers to."""
    if isinstance(part, list):
        for item in part:
            yield from names_used(item)
    elif isinstance(part, dict):
        for key, value in part.items():
            yield from _names_in_entry(key, value)
            yield from names_used(value)


def _names_in_entry(key: object, value: Any) -> list[str]:
    match key, value:
        case "Ref" | "Condition" | "DependsOn", str(name):
            return [name]
        case "DependsOn", list(names):
            return [name for name in names if isinstance(name, str)]
        case "Fn::GetAtt" | "Fn::If" | "Fn::FindInMap", [str(name), *_] | str(name):
            return [name.partition(".")[0]]
        case "Fn::Sub", str(text):
            return re.findall(r"\$\{([\w:]+)", text)
        case "Fn::Sub", [str(text), dict(values)]:
            return [name for name in re.findall(r"\$\{([\w:]+)", text) if name not in values]
    return []

"""DynamoDB's typed values as plain JSON. boto3's deserializer gives Decimals, sets and bytes, which aren't."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from crux_cloud._codec import normalize
from crux_cloud._errors import SignalError
from crux_cloud.lambdas._setup import Json


def plain_item(image: Json | None) -> Json | None:
    return None if image is None else {name: _plain(value) for name, value in image.items()}


def _plain(typed: Json) -> Any:
    ((kind, value),) = typed.items()
    match kind:
        case "S" | "B" | "BOOL":
            return value
        case "NULL":
            return None
        case "N":
            return _number(value)
        case "M":
            return plain_item(value)
        case "L":
            return [_plain(each) for each in value]
        # A set comes in any order. Sorted, equal sets give equal lists.
        case "SS" | "BS":
            return sorted(value)
        case "NS":
            return [_number(each) for each in sorted(value, key=Decimal)]
    raise SignalError("An attribute has a type that is not one of DynamoDB's.", code="malformed")


def _number(digits: str) -> Any:
    try:
        return normalize(Decimal(digits))
    except SignalError:  # A float would round it.
        return digits

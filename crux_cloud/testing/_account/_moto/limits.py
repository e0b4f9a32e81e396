"""What DynamoDB refuses in a value, an item or an expression, and how it measures them."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from crux_cloud._project import Json

ITEM_BYTES = 400 * 1024
PAGE_BYTES = 2**20
TRANSACTION_BYTES = 4 * 2**20
KEY_BYTES = {"HASH": 2048, "RANGE": 1024}

_EXPRESSIONS = [f"{kind}Expression" for kind in ("Condition", "Filter", "KeyCondition", "Projection", "Update")]
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,9})?", re.ASCII)
_PLACEHOLDER = re.compile(r"[#:]\w+", re.ASCII)


class Refusal(Exception):
    """An AWS error, before it is given a client's exception class."""

    def __init__(self, code: str, message: str, **fields: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.fields = code, message, fields


def invalid(message: str) -> Refusal:
    return Refusal("ValidationException", message)


def item_size(item: Json, depth: int = 0) -> int:
    if "" in item:
        raise invalid("Empty attribute name")
    size = len("".join(item).encode())
    for value in item.values():
        size += value_size(value, depth)
    return size


def value_size(value: Json, depth: int = 0) -> int:
    if len(value) != 1:
        raise invalid("An AttributeValue must contain exactly one of the supported datatypes")
    if depth >= 32:
        raise invalid("Nesting Levels have exceeded supported limits")
    ((kind, content),) = value.items()
    match kind:
        case "S":
            return len(content.encode(errors="surrogatepass"))
        case "B":
            return len(content)
        case "N":
            return _number_size(content)
        case "L":
            return 3 + sum(1 + value_size(member, depth + 1) for member in content)
        case "M":
            return 3 + len(content) + item_size(content, depth + 1)
        case "SS" | "NS" | "BS":
            size = sum(value_size({kind[0]: member}) for member in content)
            if not content:
                raise invalid("One or more parameter values were invalid: A set may not be empty")
            if len(set(map(Decimal, content) if kind == "NS" else content)) < len(content):
                raise invalid("One or more parameter values were invalid: Input collection has duplicates")
            return size
        case "NULL" if not content:
            raise invalid("Null attribute value types must have the value of true")
    return 1


@lru_cache(maxsize=2048)
def _number_size(text: str) -> int:
    if not (found := _NUMBER.fullmatch(text)):
        raise invalid(f"The parameter cannot be converted to a numeric value: {text}")
    digits = len(found[1].replace(".", "").strip("0"))
    if digits > 38:
        raise invalid("Attempting to store more than 38 significant digits in a Number")
    if digits and not -130 <= Decimal(text).adjusted() <= 125:
        raise invalid("Attempting to store a number with magnitude outside the supported range")
    return (digits + 1) // 2 + 1


def check_expressions(params: Json) -> None:
    names = params.get("ExpressionAttributeNames")
    values = params.get("ExpressionAttributeValues")
    _check_placeholders(
        tuple(map(params.get, _EXPRESSIONS)),
        None if names is None else tuple(names),
        None if values is None else tuple(values),
    )
    for value in (values or {}).values():
        value_size(value)


@lru_cache(maxsize=2048)  # An app sends the same few expressions again and again, with other values.
def _check_placeholders(
    texts: tuple[str | None, ...], names: tuple[str, ...] | None, values: tuple[str, ...] | None
) -> None:
    used: set[str] = set()
    for field, text in zip(_EXPRESSIONS, texts, strict=True):
        if text is not None:
            if not 0 < len(text.encode()) <= 4096:
                raise invalid(f"Invalid {field}: The expression is empty, or exceeds the maximum size")
            used.update(_PLACEHOLDER.findall(text))
    for field, mark, defined in (("ExpressionAttributeNames", "#", names), ("ExpressionAttributeValues", ":", values)):
        if defined == ():
            raise invalid(f"{field} must not be empty")
        given = set(defined or ())
        wanted = {name for name in used if name[0] == mark}
        if unused := given - wanted:
            raise invalid(f"Value provided in {field} unused in expressions: keys: {sorted(unused)}")
        if missing := wanted - given:
            raise invalid(f"Used in an expression but not defined in {field}: {sorted(missing)}")

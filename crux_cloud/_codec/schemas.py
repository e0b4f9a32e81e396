"""A pydantic type at the edge of the store. Import it only where a type is given: pydantic loads slowly."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, get_args

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, to_jsonable_python
from pydantic_core.core_schema import ErrorType

from crux_cloud._errors import ConfigError, Issue, SignalError
from crux_cloud._user_code import STOPS

from .json_text import digest
from .limits import check_extent, invalid, show_path
from .models import Leaf, is_container, members, serialized_parts, stable_form
from .payloads import is_plain, normalize


class LenientJsonSchema(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}  # One type that JSON Schema can't describe shouldn't cost the whole document.


# pydantic lists all of its errors or none, and a million take more memory than a function has.
_MAX_LISTED = 10_000
# A payload is built several times while it is checked. This many values then take about 200 MB at worst.
_MAX_VALUES = 500_000
_CONTAINER_WEIGHT = 5


class Schema:
    """Validates, stores and loads the values of one type. `what` always names the value, for an error's message."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        try:
            self.adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        except PydanticUserError as error:
            raise ConfigError(
                f"pydantic can't validate {annotation!r}. Use a model, a dataclass or a standard type.",
                code="invalid_schema",
            ) from error

    def json_schema(self) -> dict[str, Any]:
        return self.adapter.json_schema(schema_generator=LenientJsonSchema)

    def validate(self, given: Any, what: str) -> Any:
        """Return the schema's output for what a caller passed. Fields may go by alias or by name."""
        plain = is_plain(given, what)
        with _refusing(what):
            if plain:  # In JSON mode a strict model takes text for a datetime, as it must over HTTP.
                return self.adapter.validate_json(json.dumps(given), by_alias=True, by_name=True)
            return self.adapter.validate_python(given, by_alias=True, by_name=True)

    def load(self, stored: Any, what: str) -> Any:
        """Return the value that a stored JSON form stands for."""
        with _refusing(what):
            return self.adapter.validate_json(
                json.dumps(stored, default=to_jsonable_python), by_alias=False, by_name=True
            )

    def dump(self, value: Any, what: str, leaf: Leaf | None = None) -> Any:
        """Return the JSON form to store, after checking that it loads as `value` again."""
        stored = self.form(value, what, leaf)
        where = _difference(value, self.load(stored, f"{what}, read back from JSON,"))
        if where is not None:
            reason = (
                "it would not read back as it was written. Look for a validator that changes a value "
                "each time it runs, an excluded field, or a union or Any that JSON can't tell apart"
            )
            raise invalid(what, Issue(show_path(where), reason))
        return stored

    def form(self, value: Any, what: str, leaf: Leaf | None = None) -> Any:
        """Return the JSON form of a value, by field name."""
        check_extent(value, what)
        with _refusing(what):
            form = self.adapter.dump_python(value, mode="json", by_alias=False, round_trip=True, warnings=False)
        try:
            return normalize(stable_form(value, form, leaf), what)
        except ValueError as error:
            raise invalid(what, Issue("", str(error))) from None

    def accept(self, given: Any, what: str) -> tuple[Any, frozenset[str]]:
        """Validate a payload. Return its form to store, and the digests by which a repeat of it is known."""
        plain = is_plain(given, what)
        _check_count(given, what)
        # The input counts too: a default such as uuid4 gives the same input another output each time.
        digests = {digest(["input", given])} if plain else set()
        value = self.validate(given, what)
        stored = self.dump(value, what, in_utc)
        digests.add(digest(self.form(value, what, _by_value)))
        if not plain and not self._gives_again(given, stored, what):
            given_form = stable_form(given, to_jsonable_python(given, fallback=repr), in_utc)
            digests.add(digest(["input", given_form]))
        return stored, frozenset(digests)

    def _gives_again(self, given: Any, stored: Any, what: str) -> bool:
        """Tell whether validating the same input a second time gives the same stored form."""
        again = self.form(self.validate(given, what), what, in_utc)
        return digest(again) == digest(stored)


def _check_count(given: Any, what: str) -> None:
    """Refuse a value that has too many parts for a schema to check."""
    count = 0
    pending = [given]
    while pending and count <= _MAX_VALUES:
        value = pending.pop()
        if is_container(value):
            count += _CONTAINER_WEIGHT
            pending += value.values() if isinstance(value, Mapping) else serialized_parts(value)
        else:
            count += 1
    if count > _MAX_VALUES:
        raise SignalError(
            f"{what} is over the limit of {_MAX_VALUES:,} values for a schema to check, where an object or array "
            f"counts as {_CONTAINER_WEIGHT}. Put the data in S3 and pass its key.",
            code="too_large",
        )


def in_utc(value: Any, form: Any) -> Any:
    """Put a time in UTC, since equal instants must match whatever zone they were given in."""
    if isinstance(value, datetime) and value.utcoffset() and form == to_jsonable_python(value):
        with suppress(OverflowError):  # In UTC it would fall outside the years 1 to 9999, so it keeps its zone.
            return to_jsonable_python(value.astimezone(UTC))
    return form


def _by_value(value: Any, form: Any) -> Any:
    """Give equal values one form: a time in any zone, and a Decimal with any number of trailing zeros."""
    if not (isinstance(value, Decimal) and value.is_finite() and isinstance(form, str)):
        return in_utc(value, form)
    if value.is_zero():
        return "0"
    sign, digits, _ = value.as_tuple()
    significant = "".join(map(str, digits)).rstrip("0")
    return f"{sign}:{significant}:{value.adjusted()}"


def _difference(left: Any, right: Any) -> tuple[Any, ...] | None:
    """Return the path to the first part in which two values differ, or None if they are equal."""
    if left == right:
        return None
    left_parts = members(left)
    right_parts = members(right)
    if left_parts and right_parts and type(left) is type(right):
        for key, part in left_parts.items():
            below = _difference(part, right_parts[key]) if key in right_parts else None
            if below is not None:
                return (key, *below)
    return ()


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    """Turn whatever pydantic or a validator raises into a refusal of the value."""
    try:
        yield
    except ValidationError as error:
        if error.error_count() > _MAX_LISTED:
            raise invalid(what, Issue("", f"it fails its schema in {error.error_count():,} places")) from None
        issues = (Issue(show_path(detail["loc"]), _reason(detail)) for detail in error.errors(include_url=False))
        raise invalid(what, *issues) from None
    except BaseException as error:  # pydantic passes on what a validator raises for input that it didn't expect.
        if isinstance(error, STOPS):
            raise
        raise invalid(what, Issue("", f"its schema raised {type(error).__name__}")) from error


def _reason(detail: ErrorDetails) -> str:
    """Return pydantic's message, or a plainer one if pydantic's may quote the value."""
    kind = detail["type"]
    context = detail.get("ctx", {})
    if kind == "union_tag_invalid":
        return f"{context['discriminator']} should be one of {context['expected_tags']}"
    if kind in ("value_error", "assertion_error"):
        return "a validator of the schema refused it"
    if kind not in get_args(ErrorType) or "error" in context:
        return f"it failed the check {kind!r}"
    return detail["msg"]

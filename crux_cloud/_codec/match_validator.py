"""Checking a match against a schema, so that it can't silently miss.

Events are matched in the form in which they are stored: the schema's output, by field name. This walks pydantic's
core schema, which has one form for models, dataclasses and typed dicts, and holds each field's validators.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic_core import SchemaSerializer, SchemaValidator, ValidationError, to_jsonable_python

from crux_cloud._errors import ConfigError, SignalError

from .json_text import canonical
from .limits import MAX_DEPTH, check_extent, show_path
from .models import members, stable_form
from .payloads import is_plain, normalize
from .schemas import Schema, in_utc

Node = Any
"""A part of a core schema."""

_ANY = {"type": "any"}
_FUNCTIONS = {"function-after", "function-before", "function-wrap"}
_WRAPPERS = {"custom-error", "dataclass", "default", "definitions", "model", "nullable"} | _FUNCTIONS
"""The types of node that have one other node within them, under "schema"."""
_MAY_BE_OBJECTS = {"model-fields", "dataclass-args", "typed-dict", "dict", "any", "function-plain"}


class MatchValidator:
    """Turns the values of a match into the form in which one schema stores them, or refuses them."""

    def __init__(self, schema: Schema) -> None:
        self._root = schema.adapter.core_schema
        self._definitions: dict[str, Node] = {}
        self._compiled: dict[int, tuple[SchemaValidator, SchemaSerializer]] = {}
        self._collect_definitions(self._root)

    def match(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return `fields` in their stored form."""
        try:
            check_extent(fields, "The match")
        except SignalError as error:
            raise ConfigError(str(error), code="invalid_match") from None
        return self._object_form(self._root, None, fields, ())

    def _collect_definitions(self, node: Node) -> None:
        """Find every node that others can refer to."""
        if isinstance(node, list | tuple):
            for child in node:
                self._collect_definitions(child)
        elif isinstance(node, dict):
            if isinstance(node.get("ref"), str):
                self._definitions[node["ref"]] = node
            if node.get("type") == "default":
                self._collect_definitions(node["schema"])  # The default value itself is no schema.
            else:
                for child in node.values():
                    self._collect_definitions(child)

    def _alternatives(self, node: Node, config: Any) -> Iterator[tuple[Node, Any]]:
        """Yield each type that a node allows, with its config, by looking through wrappers, references and unions."""
        kind = node["type"]
        config = node.get("config", config)
        if kind == "model" and "serialization" in node:
            yield _ANY, config  # Its own serializer decides what the fields are.
        elif kind == "definition-ref":
            yield from self._alternatives(self._definitions[node["schema_ref"]], config)
        elif kind in _WRAPPERS:
            yield from self._alternatives(node["schema"], config)
        elif kind == "json-or-python":
            yield from self._alternatives(node["json_schema"], config)
        elif kind == "lax-or-strict":
            yield from self._alternatives(node["lax_schema"], config)
        elif kind in ("union", "tagged-union"):
            for choice in _choices_of(node):
                yield from self._alternatives(choice, config)
        else:
            yield node, config

    def _object_form(self, node: Node, config: Any, wanted: Mapping[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
        """Return the stored form of a dict of fields. Each type that the node allows and that fits must agree on it."""
        if len(path) > MAX_DEPTH:
            raise _refuse(path[:3], "it is nested too deep")
        forms = []
        refusals = []
        for option, option_config in self._alternatives(node, config):
            if option["type"] in _MAY_BE_OBJECTS:
                try:
                    forms.append(self._fields_form(option, option_config, wanted, path))
                except ConfigError as refusal:
                    refusals.append(refusal)
        if not forms:
            raise refusals[0] if refusals else _refuse(path, "the schema never has an object there")
        if len(set(map(canonical, forms))) > 1:
            raise _refuse(path, "the members of the union would store it differently; use a predicate")
        return forms[0]

    def _fields_form(self, node: Node, config: Any, wanted: Mapping[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
        form = {}
        for key, value in wanted.items():
            field = _field(node, config, key, (*path, key))
            if isinstance(value, Mapping):
                form[key] = self._object_form(field, config, value, (*path, key))
            else:
                form[key] = self._value_form(field, config, value, (*path, key))
        return form

    def _value_form(self, node: Node, config: Any, given: Any, path: tuple[str, ...]) -> Any:
        """Return the stored form of one value, by validating and serializing it as the schema would."""
        validator, serializer = self._compile(node, config)
        try:
            if is_plain(given, "The match"):
                value = validator.validate_json(canonical(given), by_alias=False, by_name=True)
            else:
                value = validator.validate_python(given, by_alias=False, by_name=True)
        except ValidationError as error:
            raise _refuse(path, f"the schema can never produce that ({error.errors()[0]['msg']})") from None
        except SignalError as error:
            raise _refuse(path, str(error)) from None
        except (AttributeError, KeyError, TypeError):
            if node["type"] not in _WRAPPERS:
                raise
            # A validator that looks at other fields can't run on this one alone.
            return self._value_form(node["schema"], config, given, path)
        try:
            form = serializer.to_python(value, mode="json", by_alias=False, round_trip=True, warnings=False)
            form = normalize(stable_form(value, form, _matchable))
        except (ValueError, SignalError) as error:
            raise _refuse(path, str(error)) from None
        if not _is_spelling(given, value, form):
            raise _refuse(path, f"the schema can never produce that: it would make it {canonical(form)[:80]}")
        return form

    def _compile(self, node: Node, config: Any) -> tuple[SchemaValidator, SchemaSerializer]:
        if id(node) not in self._compiled:
            shared = self._root["definitions"] if self._root["type"] == "definitions" else []
            alone: Any = {"type": "definitions", "schema": node, "definitions": shared} if shared else node
            self._compiled[id(node)] = (SchemaValidator(alone, config), SchemaSerializer(alone, config))
        return self._compiled[id(node)]


def _choices_of(union: Node) -> list[Node]:
    choices = union["choices"].values() if union["type"] == "tagged-union" else union["choices"]
    return [choice[0] if isinstance(choice, tuple) else choice for choice in choices]  # A tuple adds a label.


def _field(node: Node, config: Any, key: str, path: tuple[str, ...]) -> Node:
    """Return the node of one field of an object, or refuse a key that is never stored."""
    if "fields" not in node:
        return node.get("values_schema", _ANY)
    listed = node["fields"]
    fields = listed if isinstance(listed, dict) else {field["name"]: field for field in listed}
    if key in fields and not fields[key].get("serialization_exclude"):
        return fields[key]["schema"]
    for name, field in fields.items():
        if key in (field.get("validation_alias"), field.get("serialization_alias")):
            raise _refuse(path, f"that is an alias; use the field's name, {name!r}")
    allows_extra_fields = "allow" in (node.get("extra_behavior"), (config or {}).get("extra_fields_behavior"))
    if allows_extra_fields:
        return _ANY
    raise _refuse(path, f"the schema has no such field, only {', '.join(fields) or 'none'}")


def _matchable(value: Any, form: Any) -> Any:
    if isinstance(value, Decimal):
        raise ValueError("a Decimal keeps its digits, so 1.10 would miss 1.1; use a predicate")
    return in_utc(value, form)


def _is_spelling(given: Any, value: Any, form: Any) -> bool:
    """Tell whether `given` is another way to write `value`, and not something that the schema would change."""
    if isinstance(value, date | time | timedelta | UUID):
        return True
    parts = members(value)
    given_parts = members(given)
    if parts is not None and given_parts is not None:
        if isinstance(value, set | frozenset):
            return all(any(_is_spelling(item, part, None) for part in value) for item in given_parts.values())
        return all(key not in parts or _is_spelling(item, parts[key], None) for key, item in given_parts.items())
    spelled = canonical(to_jsonable_python(given, fallback=repr))
    if spelled == canonical(to_jsonable_python(value, fallback=repr)):
        return True
    return form is not None and spelled == canonical(form)


def _refuse(path: tuple[str, ...], reason: str) -> ConfigError:
    where = repr(show_path(path)) if path else "the payload"
    return ConfigError(f"The match on {where} is refused: {reason}.", code="invalid_match")

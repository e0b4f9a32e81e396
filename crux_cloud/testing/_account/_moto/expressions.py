"""moto's expression parsers and executors, with each expression parsed once and its values bound late."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from moto.dynamodb.comparisons import AttributeValue, ConditionExpressionParser
from moto.dynamodb.models.dynamo_type import DynamoType
from moto.dynamodb.parsing import ast_nodes as ast
from moto.dynamodb.parsing import validators
from moto.dynamodb.parsing.executors import UpdateExpressionExecutor
from moto.dynamodb.parsing.expressions import UpdateExpressionParser
from moto.dynamodb.parsing.key_condition_expression import parse_expression
from moto.dynamodb.responses import ProjectionExpressionParser

from crux_cloud._project import Json

from .limits import invalid

_Names = tuple[tuple[str, str], ...]


class _Subject(NamedTuple):
    """Stands in for a moto item, and carries the request's values to the operands that need them."""

    attrs: Json
    values: Json


def _names(params: Json) -> _Names:
    return tuple(params.get("ExpressionAttributeNames", {}).items())


def _placeholders(text: str) -> Json:
    return {name: {"S": name} for name in re.findall(r":\w+", text)}


@dataclass(frozen=True)
class _LateValue:
    name: str

    def expr(self, subject: _Subject) -> Any:
        return AttributeValue(subject.values[self.name]).expr(None)

    def get_type(self, subject: _Subject | None) -> str | None:
        return next(iter(subject.values[self.name])) if subject else None


class _LateParser(ConditionExpressionParser):  # type: ignore[misc]
    attributes: set[str]

    def _make_operand(self, node: Any) -> Any:
        if node.kind == self.Kind.EXPRESSION_ATTRIBUTE_VALUE:
            return _LateValue(node.text)
        if node.kind == self.Kind.PATH:
            self.attributes.add(node.children[0].value)
        return super()._make_operand(node)


@lru_cache(maxsize=2048)
def _parse_condition(text: str, names: _Names) -> tuple[Any, set[str]]:
    parser = _LateParser(text, dict(names), _placeholders(text))
    parser.attributes = set()
    try:
        return parser.parse(), parser.attributes
    except (ValueError, KeyError, IndexError) as error:
        raise invalid(f"Invalid expression {text!r}: {error}") from None


def condition(params: Json, field: str, forbidden: tuple[str, ...] = ()) -> Callable[[Json], bool]:
    """A test of an item's moto attributes. Without the field, everything passes."""
    if field not in params:
        return lambda attrs: True
    tree, attributes = _parse_condition(params[field], _names(params))
    if keys := attributes.intersection(forbidden):
        raise invalid(f"Filter Expression can only contain non-primary key attributes: {sorted(keys)}")

    def holds(attrs: Json) -> bool:
        try:
            return bool(tree.expr(_Subject(attrs, params.get("ExpressionAttributeValues", {}))))
        except (TypeError, ValueError):  # Unlike types compared, or size() of nothing: false on AWS.
            return False

    return holds


@lru_cache(maxsize=2048)
def _parse_key_condition(text: str, names: _Names, keys: tuple[str, ...]) -> tuple[str, str, list[str]]:
    schema = [{"AttributeName": k, "KeyType": t} for k, t in zip(keys, ("HASH", "RANGE"), strict=False)]
    hashes, ranges, _ = parse_expression(
        key_condition_expression=text,
        expression_attribute_names=dict(names),
        expression_attribute_values=_placeholders(text),
        schema=schema,
    )
    _, operator, bounds = ranges[0] if ranges else ("", "", [])
    return hashes[0][1]["S"], operator, [bound["S"] for bound in bounds]


def key_condition(params: Json, keys: tuple[str, ...]) -> tuple[Json, str, list[Json]]:
    """The partition's value, and the operator and bounds on the sort key."""
    partition, operator, bounds = _parse_key_condition(params["KeyConditionExpression"], _names(params), keys)
    values = params["ExpressionAttributeValues"]
    return values[partition], operator, [values[bound] for bound in bounds]


def projection(params: Json) -> list[list[str]]:
    text = params.get("ProjectionExpression")
    return _parse_projection(text, _names(params)) if text else []


@lru_cache(maxsize=2048)
def _parse_projection(text: str, names: _Names) -> list[list[str]]:
    return list(ProjectionExpressionParser(text, dict(names)).parse())


class _Action(NamedTuple):
    node: Any
    attribute: str
    """The top-level attribute that it changes."""
    is_nested: bool


@lru_cache(maxsize=2048)
def _parse_update(text: str, names: _Names) -> list[_Action]:
    tree = UpdateExpressionParser.make(text)
    validators.ActionCountValidator().traverse(tree)
    validators.OverlappingPathsValidator(dict(names)).traverse(tree)
    for attribute in tree.find_clauses([ast.ExpressionAttribute]):
        validators.ExpressionPathResolver.raise_exception_if_keyword(attribute.get_attribute_name())
    tree.normalize()
    return [_action(node, dict(names)) for node in tree.children]


def _action(node: Any, names: dict[str, str]) -> _Action:
    root, *rest = node.children[0].children
    name = root.children[0]
    return _Action(node, names.get(name, name), is_nested=bool(rest))


class Update:
    def __init__(self, params: Json) -> None:
        self._names = params.get("ExpressionAttributeNames", {})
        self._values = params.get("ExpressionAttributeValues", {})
        self._paths = validators.ExpressionPathResolver(self._names)
        text = params.get("UpdateExpression")
        self._actions = _parse_update(text, _names(params)) if text else []
        self.touched = {action.attribute for action in self._actions}

    def apply(self, attrs: Json) -> Json:
        """The attributes afterwards. Every operand is read from the item as it was before."""
        before = _Subject(attrs, self._values)
        after = dict(attrs)
        for node, attribute, is_nested in self._actions:
            # Most actions set or remove a whole attribute, which needs neither a copy nor moto's executor.
            if not is_nested and type(node) is ast.UpdateExpressionSetAction:
                after[attribute] = self._value(node.children[1], before)
            elif not is_nested and type(node) is ast.UpdateExpressionRemoveAction:
                after.pop(attribute, None)
            else:
                if attribute in attrs and after.get(attribute) is attrs[attribute]:
                    after[attribute] = copy.deepcopy(attrs[attribute])  # The executor changes it in place.
                self._execute(node, before, _Subject(after, {}))
        return after

    def _execute(self, action: Any, before: _Subject, after: _Subject) -> None:
        path, *operands = action.children
        target = self._paths.resolve_expression_path(before, path)
        if isinstance(target, ast.NoneExistingPath) and not target.is_creatable():
            raise invalid("The document path provided in the update expression is invalid for update")
        values = [ast.DDBTypedValue(copy.deepcopy(self._value(node, before))) for node in operands]
        UpdateExpressionExecutor(type(action)(children=[path, *values]), after, self._names).execute()

    def _value(self, node: Any, item: _Subject) -> Any:
        # moto's nodes are abstract base classes, for which `isinstance` is slow.
        if type(node) is ast.ExpressionAttributeValue:
            return DynamoType(self._values[node.get_value_name()])
        if type(node) is ast.UpdateExpressionPath:
            found = self._paths.resolve_expression_path(item, node)
            if isinstance(found, ast.NoneExistingPath):
                raise invalid("The provided expression refers to an attribute that does not exist in the item")
            return found.get_value()
        match node.children:
            case [only]:
                return self._value(only, item)
            case ["if_not_exists", path, default]:
                absent = isinstance(self._paths.resolve_expression_path(item, path), ast.NoneExistingPath)
                return self._value(default if absent else path, item)
            case ["list_append", left, right]:
                head, tail = self._typed("L", item, left, right)
                return DynamoType({"L": head.value + tail.value})
        left, operator, right = node.children
        a, b = self._typed("N", item, left, right)
        return a + b if operator.get_operator() == "+" else a - b

    def _typed(self, kind: str, item: _Subject, *nodes: Any) -> list[Any]:
        values = [self._value(node, item) for node in nodes]
        if any(value.type != kind for value in values):
            raise invalid("An operand in the update expression has an incorrect data type")
        return values

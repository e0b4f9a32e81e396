"""A YAML file as a tree of its own lines, so that parts can be exchanged while all else stays as it was typed.

A round trip through a YAML library would reflow the text, and leave comments behind when their parts move.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import yaml

from crux_cloud._errors import ConfigError

# The order of these lists means nothing, so their items are parts. Any other list is one value.
_SETS = {
    "Action",
    "AttributeDefinitions",
    "Filters",
    "GlobalSecondaryIndexes",
    "ManagedPolicyArns",
    "Policies",
    "Statement",
}
_ITEM_NAMES = ("PolicyName", "IndexName")


@dataclass(frozen=True)
class Part:
    """An entry of a mapping, or an item of a list."""

    value: Any
    """Without comments or layout."""
    lead: list[str]
    """The comments and blank lines above it."""
    own: list[str]
    """Its lines. If it has children, only those before the first."""
    column: int
    children: dict[str, Part] = field(default_factory=dict)
    is_item: bool = False
    flow: Any = None
    """Its key's and its value's nodes, if it could have children but is written in brackets."""

    def lines(self, column: int | None = None) -> list[str]:
        """Its text, indented to start at `column`."""
        shift = 0 if column is None else column - self.column
        lines = [_shifted(line, shift) for line in (*self.lead, *self.own)]
        first = len(lines)
        for child in self.children.values():
            lines += child.lines(next(iter(self.children.values())).column + shift)
        if self.is_item and self.children:
            first += len(next(iter(self.children.values())).lead)
            lines[first] = f"{' ' * (self.column + shift)}-{lines[first][self.column + shift + 1 :]}"
        return lines

    def text(self) -> str:
        return "".join(self.lines())

    def at(self, *path: str) -> Part | None:
        child = self.children.get(path[0])
        return child.at(*path[1:]) if child and path[1:] else child

    def with_part(self, path: tuple[str, ...], part: Part) -> Part:
        child = self.children[path[0]].with_part(path[1:], part) if path[1:] else part
        return self.with_children(self.children | {path[0]: child})

    def with_children(self, children: dict[str, Part]) -> Part:
        """They take the indentation of those that it had."""
        column = next(iter(self.children.values())).column
        values = {key: child.value for key, child in children.items()}
        return replace(self, value=values, children={key: child.moved_to(column) for key, child in children.items()})

    def moved_to(self, column: int) -> Part:
        shift = column - self.column
        return replace(
            self,
            lead=[_shifted(line, shift) for line in self.lead],
            own=[_shifted(line, shift) for line in self.own],
            column=column,
            children={key: child.moved_to(child.column + shift) for key, child in self.children.items()},
        )

    def opened(self) -> Part:
        """With a line for each child, if it is written in brackets."""
        if self.flow is None:
            return self
        key, node = self.flow
        block = yaml.MappingNode("tag:yaml.org,2002:map", [(key, type(node)(node.tag, node.value, flow_style=False))])
        (part,) = outline(yaml.serialize(block, width=10_000, allow_unicode=True)).children.values()
        comments = [" " * self.column + comment for comment in self.comments()]
        return replace(part.moved_to(self.column), lead=self.lead + comments)

    def comments(self) -> list[str]:
        """Those in it, without its lead."""
        return [
            f"{found[1]}\n" for line in self.lines()[len(self.lead) :] if (found := re.search(r"(?:^|\s)(#.*)", line))
        ]


@lru_cache(maxsize=16)  # A plan comes back to the same few texts.
def outline(text: str) -> Part:
    try:
        root = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise ConfigError(f"template.yaml isn't valid YAML: {error}", code="invalid_template") from None
    # These are all that YAML counts as ends of lines.
    lines = re.split("(?<=[\n\x85\u2028\u2029])", text.removesuffix("\n") + "\n")[:-1]
    part = _part("", None, root, lines, 0, 0, len(lines), 0) if isinstance(root, yaml.MappingNode) else None
    if part is None or not part.children:
        message = "template.yaml must be YAML with each section once, on lines of its own, as `crux init` writes it."
        raise ConfigError(message, code="invalid_template")
    return part


def _part(name: str, key: Any, node: Any, lines: list[str], top: int, start: int, end: int, column: int) -> Part:
    """Its lead is `lines[top:start]`, and the rest of it is `lines[start:end]`. An item has no `key`."""
    is_item = key is None and bool(name)
    members = _members(name, node, is_item=is_item)
    whole = Part(_value(name, node, is_item=is_item), lines[top:start], lines[start:end], column, is_item=is_item)
    if not members:
        return whole
    if node.flow_style:
        return replace(whole, flow=key and (key, node))
    starts = [(inner_key or inner).start_mark.line for _, inner_key, inner in members]
    # An alias stands where its anchor is, and a list's dash may be on a line of its own. Such a part stays whole.
    is_laid_out = starts == sorted(set(starts)) and start <= starts[0] and starts[-1] < end
    has_dashes = isinstance(node, yaml.MappingNode) or all(re.match(r" *- ", lines[at]) for at in starts)
    if not (is_laid_out and has_dashes):
        return whole
    if is_item:
        lines = [*lines[:start], lines[start].replace("-", " ", 1), *lines[start + 1 :]]
    indent = len(lines[starts[0]]) - len(lines[starts[0]].lstrip(" "))
    tops = [_top_of_lead(lines, at, start, indent) for at in starts]
    spans = zip(members, tops, starts, [*tops[1:], end], strict=True)
    children = {member[0]: _part(*member, lines, above, at, below, indent) for member, above, at, below in spans}
    return replace(whole, own=lines[start : tops[0]], children=children)


def _members(name: str, node: Any, *, is_item: bool) -> list[tuple[str, Any, Any]]:
    """The name, the key and the value of each child. A function's call has none, nor has an item without a name."""
    members: list[tuple[str, Any, Any]] = []
    if isinstance(node, yaml.MappingNode) and not node.tag.startswith("!"):
        members = [(str(key.value), key, value) for key, value in node.value]
        is_call = any(key == "Ref" or key.startswith("Fn::") for key, _, _ in members)
        if is_call or (is_item and not _item_name(node)):
            return []
    elif isinstance(node, yaml.SequenceNode) and not node.tag.startswith("!") and name in _SETS:
        members = [
            (_item_name(item) or json.dumps(_value("", item), sort_keys=True), None, item) for item in node.value
        ]
    return members if len({key for key, _, _ in members}) == len(members) else []


def _item_name(node: Any) -> str | None:
    entries = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((json.dumps(_value("", value)) for key, value in entries if key.value in _ITEM_NAMES), None)


def _value(name: str, node: Any, *, is_item: bool = False) -> Any:
    if members := _members(name, node, is_item=is_item):
        return {key: _value(key, inner, is_item=inner_key is None) for key, inner_key, inner in members}
    value = node.value
    if isinstance(node, yaml.MappingNode):
        value = {str(key.value): _value(str(key.value), inner) for key, inner in node.value}
    elif isinstance(node, yaml.SequenceNode):
        value = [_value("", inner) for inner in node.value]
    if name == "Fn::GetAtt" or node.tag == "!GetAtt":
        value = ".".join(map(str, value)) if isinstance(value, list) else value
    return {"Ref" if node.tag == "!Ref" else f"Fn::{node.tag[1:]}": value} if node.tag.startswith("!") else value


def _top_of_lead(lines: list[str], start: int, floor: int, indent: int) -> int:
    """A comment that is indented further belongs to the part above."""
    while start > floor and re.match(rf"\s*$| {{0,{indent}}}#", lines[start - 1]):
        start -= 1
    return start


def _shifted(line: str, shift: int) -> str:
    if not line.strip():
        return line
    return " " * shift + line if shift >= 0 else re.sub(f"^ {{0,{-shift}}}", "", line)

"""Writing a crux.yaml from the user's own lines of their template, so that their layout and comments stay.

A round trip through a YAML library would reflow the text, and give a comment to the entry above it.
"""

import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from crux_cloud._errors import ConfigError
from crux_cloud._project import FILE_NAME, Json, item_name, parse_yaml, to_yaml

_HEADING = "# This app's part of its stack. `crux build` merges it over crux-cloud's own CloudFormation template.\n"
_LEFT_OVER = "\n# These comments stood beside parts of the template that are now the library's.\n"


class _Entry(NamedTuple):
    """An entry of a mapping or an item of a list. Its comments begin at line `top`, and its text at `start`."""

    key: Any
    node: Any
    top: int
    start: int
    stop: int


def as_users_text(own: Json, template: str, librarys_template: str) -> str:
    """Return the YAML of `own`, which is a part of the user's `template`."""
    writer = _Writer(template, librarys_template)
    text = to_yaml(own)
    with suppress(ConfigError):  # An alias, for one, may have lost its anchor.
        if parse_yaml(copied := writer.copy(own), FILE_NAME) == own:
            text = copied
    left_over = "".join(comment for comment in writer.users_comments() if comment not in text)
    return _HEADING + text + (_LEFT_OVER + left_over if left_over else "")


class _Writer:
    def __init__(self, template: str, librarys_template: str) -> None:
        self._template = template
        self._lines = [f"{line}\n" for line in template.removesuffix("\n").split("\n")]
        self._librarys_comments = set(_comments(librarys_template.split("\n")))

    def copy(self, own: Json) -> str:
        root = yaml.compose(self._template, yaml.SafeLoader)
        mine = parse_yaml(self._template, "template.yaml")
        sections = ("".join(self._inside({name: own[name]}, mine, root, len(self._lines))) for name in own)
        return "".join(f"\n{section.strip()}\n" for section in sections)

    def users_comments(self, start: int = 0, stop: int | None = None) -> list[str]:
        return [each for each in _comments(self._lines[start:stop]) if each not in self._librarys_comments]

    def _inside(self, own: Any, mine: Any, node: Any, stop: int) -> Iterator[str]:
        """Yield the lines of `own`, which is a part of the mapping or list `mine`."""
        entries = self._entries(node, stop)
        indent = _indent(self._lines[entries[0].start])
        for number, (key, value) in enumerate(own.items() if isinstance(own, dict) else enumerate(own)):
            alone = {key: value} if isinstance(own, dict) else [value]
            entry = next((each for each in entries if each.key == _place_in(mine, key, value)), None)
            if entry is None:
                yield textwrap.indent(to_yaml(alone), indent)
                continue
            if number and not all(map(str.strip, self._lines[entry.top : entry.start])):
                yield "\n"
            yield from (indent + comment for comment in self.users_comments(entry.top, entry.start))
            if value == mine[entry.key]:
                lines = self._lines[entry.start : entry.stop]
                yield from (line for line in lines if line.lstrip() not in self._librarys_comments)
            elif isinstance(own, dict) and self._is_laid_out_in_lines(entry):
                yield self._lines[entry.start]
                yield from self._inside(value, mine[key], entry.node, entry.stop)
            else:
                yield from (indent + comment for comment in self.users_comments(entry.start, entry.stop))
                yield textwrap.indent(to_yaml(alone), indent)

    def _entries(self, node: Any, stop: int) -> list[_Entry]:
        if isinstance(node, yaml.MappingNode):
            members = [(key.value, value, key.start_mark.line) for key, value in node.value]
        else:
            members = [(number, item, item.start_mark.line) for number, item in enumerate(node.value)]
        tops = [self._top_of_comments(start) for _, _, start in members]
        spans = zip(members, tops, [*tops[1:], stop], strict=True)
        return [_Entry(key, inner, top, start, below) for (key, inner, start), top, below in spans]

    def _top_of_comments(self, start: int) -> int:
        """A comment that is indented further belongs to the entry above."""
        depth = len(_indent(self._lines[start]))
        while start > 0 and re.match(rf"\s*$| {{0,{depth}}}#", self._lines[start - 1]):
            start -= 1
        return start

    @staticmethod
    def _is_laid_out_in_lines(entry: _Entry) -> bool:
        return isinstance(entry.node, yaml.CollectionNode) and not entry.node.flow_style and entry.node.tag[0] != "!"


def _place_in(mine: Any, key: Any, value: Any) -> Any:
    """Return the key or the index of the part of `mine` that a value stands for, if there is one."""
    if isinstance(mine, dict):
        return key
    name = item_name(value)
    return next((at for at, item in enumerate(mine) if item == value or (name and item_name(item) == name)), None)


def _comments(lines: list[str]) -> list[str]:
    return [f"{found[1]}\n" for line in lines if (found := re.search(r"(?:^|\s)(#.*)", line))]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" "))]

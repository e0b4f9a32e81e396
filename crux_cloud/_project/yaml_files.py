"""CloudFormation's YAML as plain values, in which a short form such as `!Ref Table` becomes its long one."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from crux_cloud._errors import ConfigError, quote

from .spelling import suggestion

Json = dict[str, Any]

_FUNCTIONS = (
    *("And", "Base64", "Cidr", "Contains", "EachMemberEquals", "EachMemberIn", "Equals", "FindInMap", "GetAtt"),
    *("GetAZs", "GetStackOutput", "If", "ImportValue", "Join", "Length", "Not", "Or", "RefAll", "Select", "Split"),
    *("Sub", "ToJsonString", "Transform", "ValueOf", "ValueOfAll"),
)
_LONG_FORMS = {"Ref": "Ref", "Condition": "Condition"} | {name: f"Fn::{name}" for name in _FUNCTIONS}


@dataclass(frozen=True)
class Removal:
    """`!Remove`, which takes an entry out of the library's template. In a list, the item to remove follows it."""

    item: Any = ""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.", code="invalid_template") from None
    except UnicodeError:
        raise ConfigError(
            f"{path} can't be read as UTF-8. Save it in that encoding.", code="invalid_template"
        ) from None


def parse_yaml(text: str, file_name: str) -> Any:
    if found := re.search(r"(?m)^[ -]*([\w.]+:)?\xa0", text):  # YAML would take it for a part of a name.
        line = text.count("\n", 0, found.end()) + 1
        raise ConfigError(
            f"{file_name} has a no-break space at line {line}. Make it a plain one.", code="invalid_template"
        )
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        has_tab = "\t" in "".join(text.split("\n")[line - 1 : line])
        problem = "indent with spaces, not tabs" if has_tab else error.problem
        raise ConfigError(f"{file_name} isn't valid YAML, at line {line}: {problem}", code="invalid_template") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{file_name} isn't valid YAML: {error}", code="invalid_template") from None


def to_yaml(document: Any) -> str:
    text: str = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
    return re.sub(r"(?m)(?<=: !Remove) ''$", "", text)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Refuse a key that comes twice. YAML would drop the first, and CloudFormation delete what it declared."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise _error_at(key, f"{quote(key.value)} is there twice. Put its entries together.")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_as_typed(self, node: Any) -> Any:
        """Refuse a number or a boolean that wouldn't be deployed as it was typed, such as 0123, 1.10 or NO."""
        value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        if (read := str(value).lower()) != node.value.lower():
            raise _error_at(node, f"{node.value} would be read as {read}. Write that, or put it in quotes.")
        return value

    def construct_short_form(self, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.ScalarNode):
            value = node.value
        elif isinstance(node, yaml.SequenceNode):
            value = self.construct_sequence(node, deep=True)
        else:
            value = self.construct_mapping(node, deep=True)
        if tag == "Remove":
            return Removal(value)
        if tag not in _LONG_FORMS:
            raise _error_at(node, f"there is no tag {quote(tag)}.{suggestion(tag, [*_LONG_FORMS, 'Remove'])}")
        if tag == "GetAtt" and isinstance(value, str):
            value = value.split(".", 1)
        return {_LONG_FORMS[tag]: value}


def _error_at(node: Any, problem: str) -> Any:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True  # CloudFormation takes none.

    def represent_removal(self, removal: Removal) -> Any:
        node = self.represent_data(removal.item)
        node.tag = "!Remove"
        return node


_Loader.add_multi_constructor("!", _Loader.construct_short_form)
# To CloudFormation, a policy's `Version: 2012-10-17` is text.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)
for _kind in ("bool", "float", "int"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_as_typed)
_Dumper.add_representer(Removal, _Dumper.represent_removal)

"""A project's stack: the library's template, with the project's crux.yaml merged over it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from crux_cloud import _release
from crux_cloud._errors import ConfigError

from .checking import check_names, check_result
from .folders import FILE_NAME, OLD_PROJECTS_RECORD
from .merging import is_mapping, merged
from .yaml_files import Json, parse_yaml, read_text

FUNCTIONS = {
    name: f"{name.capitalize()}Function" for name in ("api", "ingest", "relay", "worker", "subscribers", "sweeper")
}
"""The resource of each of the engine's functions, by the name of its handler."""


@dataclass(frozen=True, eq=False)
class Stack:
    """It is shared by all who read the same files, so none of it may be changed."""

    folder: Path
    """The folder of crux.yaml."""
    base: Json
    """The library's template."""
    own: Json
    """What crux.yaml says."""
    document: Json
    """The two, merged."""

    @property
    def app(self) -> str | None:
        """The app as module:attribute, if crux.yaml names it."""
        return _at(self.own, "Parameters", "App", "Default")  # type: ignore[no-any-return]

    def has_own_handler(self, resource: str) -> bool:
        return _at(self.own, "Resources", resource, "Properties", "Handler") is not None

    def overrides(self) -> list[str]:
        """Name each part of the library's template that crux.yaml changes, other than the settings."""
        variables = ("Globals", "Function", "Environment", "Variables")
        parts: list[tuple[str, ...]] = [(*variables, name) for name in _at(self.base, *variables)]
        for section in ("Conditions", "Resources", "Outputs"):
            parts += [(section, name) for name in self.base[section] if name != "AppAccess"]
        return [".".join(where) for part in parts for where in self._changes(part)]

    def _changes(self, where: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        """A resource's changes are named by its properties."""
        before, after = _at(self.base, *where), _at(self.document, *where)
        if where[0] == "Resources" and where[2:] in ((), ("Properties",)) and is_mapping(before) and is_mapping(after):
            for key in before | after:
                yield from self._changes((*where, key))
        elif before != after or (where[-1] == "Handler" and self.has_own_handler(where[1])):
            yield where


def library_template() -> str:
    return read_text(_release.stack_root() / "template.yaml")


def read_stack(path: Path | None) -> Stack:
    """Read a crux.yaml, or the one in a folder. With None, the stack is the library's as it stands."""
    if path is None:
        return _stack_of("", _release.stack_root(), library_template())
    path = (path / FILE_NAME if path.is_dir() else path).absolute()
    if path.with_name(OLD_PROJECTS_RECORD).exists():
        raise _not_converted(path.parent)
    if not path.exists() and path.with_name(FILE_NAME).exists():
        raise ConfigError(f"There is no {path}. Name the {FILE_NAME} beside it.", code="invalid_template")
    return stack_of(read_text(path), path.parent)


def stack_of(text: str, folder: Path) -> Stack:
    """Return the stack that a crux.yaml with this text would give."""
    return _stack_of(text, folder, library_template())


@lru_cache(maxsize=16)
def _stack_of(text: str, folder: Path, librarys_text: str) -> Stack:
    base, sections = _parsed_library(librarys_text), parse_yaml(text, FILE_NAME) or {}
    if not isinstance(sections, dict):
        message = "crux.yaml must have sections such as `Parameters:`, as `crux init` writes it."
        raise ConfigError(message, code="invalid_template")
    if _at(sections, "Outputs", "StackVersion") and _at(sections, "Resources", "Table", "Type"):
        raise _not_converted(folder)
    check_names(base, sections)
    own = {name: section for name, section in sections.items() if section is not None}
    document = merged(base, {name: section for name, section in own.items() if name != "Transform"})
    document["Transform"] = _transforms(base["Transform"], own.get("Transform"))
    check_result(base, own, document)
    return Stack(folder, base, own, document)


@lru_cache(maxsize=4)
def _parsed_library(text: str) -> Json:
    document: Json = parse_yaml(text, "The library's template")
    return document


def _transforms(sam: str, own: Any) -> Any:
    """SAM's comes last unless the user has placed it, as AWS::LanguageExtensions needs."""
    if own is None:
        return sam
    listed = own if isinstance(own, list) else [own]
    return listed if sam in listed else [*listed, sam]


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _not_converted(folder: Path) -> ConfigError:
    return ConfigError(
        f"The project in {folder} has a whole template, and now needs only a {FILE_NAME}. Run `crux upgrade` there.",
        code="invalid_template",
    )

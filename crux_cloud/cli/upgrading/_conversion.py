"""What converting one project would do, worked out in full before anything is written."""

import difflib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from crux_cloud._codec import parse_json
from crux_cloud._errors import ConfigError
from crux_cloud._packaging import left_out_by_git
from crux_cloud._project import (
    FILE_NAME,
    FUNCTIONS,
    OLD_PROJECTS_RECORD,
    Json,
    library_template,
    parse_yaml,
    read_text,
    stack_of,
    to_yaml,
)

from ._changes import Changes
from ._other_files import updated_files
from ._writing import as_users_text

_TEMPLATE = "template.yaml"
_BUILD_SCRIPT = "infra/build_function.py"


def is_converted(folder: Path) -> bool:
    """The record is the last file to go, so a conversion that was cut short doesn't count."""
    return (folder / FILE_NAME).exists() and not (folder / OLD_PROJECTS_RECORD).exists()


class Conversion:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lost: list[tuple[str, Any]] = []
        was_cut_short = (folder / FILE_NAME).exists() and not (folder / _TEMPLATE).exists()
        template = None if was_cut_short else self._template()
        self._given = self._given_files()
        self._edited = [name for name in self._given if name != _TEMPLATE and self._is_edited(name)]
        text = read_text(folder / FILE_NAME) if template is None else self._crux_yaml(template)
        try:
            self._stack = stack_of(text, folder.absolute())
        except ConfigError as error:
            reason = str(error).replace(f"In {FILE_NAME}", f"In {_TEMPLATE}")
            raise ConfigError(f"Nothing was changed. {reason}") from None

        unedited = [name for name in self._given if name not in (_TEMPLATE, *self._edited)]
        self.removed = [
            folder / name for name in (*unedited, _TEMPLATE, OLD_PROJECTS_RECORD) if (folder / name).exists()
        ]
        updated, self.outdated = updated_files(folder, self.removed)
        self.written = {folder / FILE_NAME: text.encode()} | updated
        self.no_longer_shipped = left_out_by_git(folder.absolute())

    def carried_over(self) -> Iterator[tuple[str, str]]:
        """Yield each part of the library's that the user has edited, with their edit."""
        paths = (tuple(each.split(".")) for each in self._stack.overrides())
        for path in dict.fromkeys(path[:2] if path[0] == "Resources" else path for path in paths):
            yield ".".join(path), to_yaml({path[-1]: reduce(getitem, path, self._stack.own)})

    def not_carried_over(self) -> Iterator[tuple[str, str]]:
        """Yield each list from which the user took an item that the library has changed since, with that item."""
        return ((where, to_yaml([item])) for where, item in self._lost)

    def edit_of_build_script(self) -> str | None:
        if _BUILD_SCRIPT not in self._edited:
            return None
        given, mine = self._given[_BUILD_SCRIPT].splitlines(), read_text(self._folder / _BUILD_SCRIPT).splitlines()
        return "\n".join(difflib.unified_diff(given, mine, "the library's", "yours", lineterm=""))

    def apply(self) -> None:
        try:
            for path, content in self.written.items():
                _replace(path, content)
            for path in self.removed:
                path.unlink()
        except OSError as error:
            message = f"Couldn't change {error.filename}: {error.strerror}. Mend that, and run this again."
            raise ConfigError(message) from None
        for name in ("handlers", "infra"):
            shutil.rmtree(self._folder / name / "__pycache__", ignore_errors=True)
            with suppress(OSError):  # It may hold files of the user's.
                (self._folder / name).rmdir()

    def _template(self) -> str:
        if not (self._folder / _TEMPLATE).exists():
            raise ConfigError(f"There is no {_TEMPLATE} here. Run this in the project's folder.", code="not_found")
        text = read_text(self._folder / _TEMPLATE)
        if _version(text) == "1":
            raise ConfigError(
                "This project is of release 0.1. Install crux-cloud 0.2.0 and run its `crux upgrade`. "
                "Then install this version, and run this again."
            )
        if not (self._folder / OLD_PROJECTS_RECORD).exists():
            raise ConfigError(
                f"{OLD_PROJECTS_RECORD} is missing. Restore it, or run `crux upgrade` of crux-cloud 0.2.0 first."
            )
        return text

    def _given_files(self) -> dict[str, str]:
        """Read what release 0.2 last gave the project, by which the user's changes can be told."""
        names = (*(f"handlers/{name}.py" for name in FUNCTIONS), _BUILD_SCRIPT, _TEMPLATE)
        record = parse_json((self._folder / OLD_PROJECTS_RECORD).read_bytes(), OLD_PROJECTS_RECORD)
        try:
            return {name: "\n".join(record["files"][name]) for name in names}
        except (LookupError, TypeError):
            raise ConfigError(f"{OLD_PROJECTS_RECORD} is damaged. Restore it from version control.") from None

    def _is_edited(self, name: str) -> bool:
        return (self._folder / name).exists() and read_text(self._folder / name) != self._given[name]

    def _crux_yaml(self, template: str) -> str:
        if _version(template) != _version(self._given[_TEMPLATE]):
            raise ConfigError(f"{OLD_PROJECTS_RECORD} isn't of this {_TEMPLATE}. Restore both from version control.")
        texts = (self._given[_TEMPLATE], template, library_template())
        changes = Changes(*(parse_yaml(text, _TEMPLATE) for text in texts))
        own, self._lost = changes.own, changes.lost
        self._keep_edited_handlers(own)
        text = as_users_text(own, template, self._given[_TEMPLATE])
        if (self._folder / FILE_NAME).exists() and read_text(self._folder / FILE_NAME) != text:
            raise ConfigError(f"There is a {FILE_NAME} here already. Move it away, and run this again.")
        return text

    def _keep_edited_handlers(self, own: Json) -> None:
        for name, id in FUNCTIONS.items():
            if f"handlers/{name}.py" in self._edited:
                properties = own.setdefault("Resources", {}).setdefault(id, {}).setdefault("Properties", {})
                properties.setdefault("Handler", f"handlers.{name}.handler")


def _version(template: str) -> str:
    try:
        return str(parse_yaml(template, _TEMPLATE)["Outputs"]["StackVersion"]["Value"])
    except (LookupError, TypeError):
        raise ConfigError(f"{_TEMPLATE} has no output StackVersion. Was this project made by `crux init`?") from None


def _replace(path: Path, content: bytes) -> None:
    """Write it whole or not at all, with the permissions that it had."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name}.upgrading")
    try:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

"""The developer's code: loading it afresh, and noticing when it is saved."""

import importlib
import linecache
import sys
import sysconfig
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

import watchfiles

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import ConfigError, quote
from crux_cloud._project import APP_REFERENCE, FILE_NAME, has_a_project, read_stack, source_folders
from crux_cloud.lambdas import load_app

_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


class Project:
    def __init__(self, folders: list[Path], reference: str) -> None:
        """Its modules are imported from `folders`, of which the last holds the others."""
        if not APP_REFERENCE.fullmatch(reference):
            raise ConfigError(f"{quote(reference)} doesn't name an app. Write module:attribute, such as shop:app.")
        self.reference = reference
        self._folders = [str(folder.resolve()) for folder in folders]
        self.root = folders[-1].resolve()

    def load(self) -> App:
        """Import all of the project's modules anew. If that raises, the ones from before are back in place."""
        # A cached file is judged by its source's size and whole second, so it can hide a quick edit.
        sys.dont_write_bytecode = True
        sys.path[:0] = [folder for folder in self._folders if folder not in sys.path]
        before = self._unload_modules()
        importlib.invalidate_caches()
        linecache.checkcache()
        try:
            return load_app(self.reference)
        except BaseException:
            self._unload_modules()
            sys.modules.update(before)
            raise

    def other_apps(self, app: App) -> list[str]:
        """Return the project's variables that hold an app with work of its own, which nothing would run."""
        modules = {name: module for name, module in sys.modules.copy().items() if self._owns(name, module)}
        return [
            f"{name}.{variable}"
            for name, module in modules.items()
            for variable, value in _attributes(module).items()
            if type(value) is App and value is not app and runtime_of(value).has_users_consumers
        ]

    def saves(self) -> Iterator[set[Path]]:
        """Start watching, and return an iterator over the files of each save."""
        watch = watchfiles.watch(
            self.root,
            watch_filter=watchfiles.PythonFilter(extra_extensions=(FILE_NAME,)),
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        # It watches only once it has been asked for something, and a save during the first load must count.
        batches = chain([next(watch)], watch)
        return ({Path(path) for _, path in batch} for batch in batches if batch)

    def _unload_modules(self) -> dict[str, ModuleType]:
        names = [name for name, module in sys.modules.copy().items() if self._owns(name, module)]
        return {name: sys.modules.pop(name) for name in names}

    def _owns(self, name: str, module: object) -> bool:
        # Anything may be in sys.modules, and `isinstance` believes an object that only claims to be a module.
        if name.partition(".")[0] in ("__main__", "crux_cloud") or not issubclass(type(module), ModuleType):
            return False
        return any(
            path.is_relative_to(self.root)
            and _INSTALLED.isdisjoint(path.parts)
            and not path.is_relative_to(_STANDARD_LIBRARY)
            for path in _sources(module)
        )


def project_here(reference: str | None, command: str) -> Project:
    """Return the project in the working folder, with the app that `reference` or else its crux.yaml names."""
    folder = Path() if has_a_project(Path()) else None
    reference = reference or read_stack(folder).app
    if not reference:
        raise ConfigError(
            f"There is no crux.yaml with an App parameter here. Name the app, as in `crux {command} shop:app`, "
            "or start a project with `crux init`."
        )
    return Project(source_folders(folder) if folder else [Path.cwd()], reference)


def _sources(module: object) -> list[Path]:
    """Return the file of a module that can be loaded again, or the folders of a package that has none."""
    attributes = _attributes(module)
    file = attributes.get("__file__")
    if isinstance(file, str):
        return [Path(file)] if file.endswith(".py") else []  # An extension module can't be loaded twice.
    try:
        return list(map(Path, attributes.get("__path__") or ()))
    except (KeyError, TypeError):  # A package whose parent has gone, or an attribute that is no list of paths.
        return []


def _attributes(module: object) -> dict[str, Any]:
    return dict(object.__getattribute__(module, "__dict__"))  # Any other way in would wake a lazy module.

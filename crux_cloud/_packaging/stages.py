"""A build's stages, in order: install, gather, check the size and the binaries, zip, and import from the result."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from crux_cloud._errors import ConfigError
from crux_cloud._project import (
    FILE_NAME,
    OLD_PROJECTS_RECORD,
    SAM_TEMPLATES,
    Json,
    Stack,
    code_root,
    has_a_project,
    library_template,
    read_stack,
    source_folders,
    to_yaml,
    with_globals,
)

from .archive import check_size, megabytes, move_into_place, stage, write_archive
from .binaries import check_binaries, is_binary, unloadable
from .contents import Contents, gather
from .distributions import Distribution
from .import_check import Package, Start, check_imports, starts_of
from .refusals import refusal
from .requirements import Installer, find_requirements
from .target import SYSTEM_LIBRARIES, Target, target_of
from .template import (
    deployable,
    functions_of_the_package,
    move_paths,
    publish_each_change,
    refuse_code_that_needs_building,
    resolve_parameters_first,
)
from .uv import find_python

ARCHIVE = "crux-functions.zip"

Report = Callable[[str], None]
"""It is given a sentence for each stage, and for whatever the user should know."""


def build(folder: Path, report: Report, *, check_import: bool = True) -> None:
    """Write the package and the template to `.aws-sam/build/`, where `sam deploy` looks for them."""
    if not has_a_project(folder):
        raise ConfigError(f"There is no {FILE_NAME} here. Run this in its folder, or write one with `crux init .`.")
    _refuse_another_sam_application(folder)
    output = folder / ".aws-sam" / "build"
    (output / "template.yaml").unlink(missing_ok=True)  # After a refusal, `sam deploy` mustn't find an earlier build.
    stack = read_stack(folder)
    document = pack(stack, output / ARCHIVE, report, check_import=check_import)
    publish_each_change(document)
    resolve_parameters_first(document)
    move_paths(document, stack, output.absolute())
    (draft := output / "template.draft").write_text(to_yaml(document), encoding="utf-8", newline="\n")
    draft.replace(output / "template.yaml")


def pack(
    stack: Stack,
    archive: Path,
    report: Report,
    *,
    check_import: bool = True,
    parameters: Mapping[str, str] | None = None,
    variables: Mapping[str, str | None] | None = None,
) -> Json:
    """Write the package, and return the template, whose functions have `ARCHIVE` as their `CodeUri`.

    `parameters` and `variables` are what the deploy will add, for the check of the import.
    """
    parameters = dict(parameters or {})
    app = parameters.get("App") or stack.app
    if app is None:
        raise refusal("crux.yaml doesn't name the app. Under Parameters, add `App: {Default: MODULE:ATTRIBUTE}`.")
    for part in stack.overrides():
        report(f"crux.yaml overrides the library's {part}")
    refuse_code_that_needs_building(stack)

    with TemporaryDirectory(prefix="crux-build-") as scratch:
        packing = _Packing(stack, app, Path(scratch).resolve(), report)
        contents = packing.checked_contents()
        packing.write(contents)
        document = deployable(stack, contents.handlers, ARCHIVE)
        if check_import:
            shared = {id: with_globals(document, document["Resources"][id]) for id in packing.functions}
            starts = starts_of(document, shared, parameters)
            added = dict(variables or {})
            packing.check_import(contents, [replace(each, variables={**each.variables, **added}) for each in starts])
        move_into_place(packing.archive, archive)
    return document


class _Packing:
    def __init__(self, stack: Stack, app: str, scratch: Path, report: Report) -> None:
        self._app = app
        self._scratch = scratch
        self._report = report
        self.archive = scratch / ARCHIVE
        self.functions = functions_of_the_package(stack.document)
        self._target = target_of(self.functions)
        self._root = code_root(stack.folder) or stack.folder.resolve()
        self._requirements = find_requirements(self._root)
        self._python = find_python(self._target.python, scratch)
        self._unloadable: dict[str, str] = {}
        self._cache = _made_cache(stack.folder)

    def checked_contents(self) -> Contents:
        self._report(f"Installing {self._requirements} for {self._target}")
        if lock := self._requirements.unread_lock:
            self._report(f"{lock} isn't read. To deploy its versions, export them to requirements.txt")
        distributions, contents = self._gathered("for-lambda", self._target)
        if any(each.name == "moto" for each in distributions):
            self._report("The requirements bring moto, which only tests need. Keep crux-cloud[local] for development")
        check_size({path: file.stat().st_size for path, file in contents.files.items()})
        has_layers = all(properties.get("Layers") for properties in self.functions.values())
        check_binaries(contents, distributions, self._target, has_layers)
        self._unloadable = unloadable(contents)
        examples = {library: path for path, library in self._unloadable.items() if not has_layers}
        for library, path in examples.items():
            self._report(f"{path} needs {library}, which Lambda may lack. If the app loads it, ship that in lib/")
        return contents

    def write(self, contents: Contents) -> None:
        write_archive(contents, self._python, self.archive, self._scratch, self._cache)
        with ZipFile(self.archive) as archive:
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        check_size(sizes)  # Again, now that it has bytecode.
        tops = sorted({path.partition("/")[0] for path in contents.own if ".dist-info/" not in path})
        size = megabytes(sum(sizes.values()))
        self._report(f"Packed the requirements, with {', '.join(tops) or 'no other code'}: {size} unzipped")

    def check_import(self, contents: Contents, starts: list[Start]) -> None:
        package = self._scratch / "package"
        if self._target.is_like_this_machine:
            with ZipFile(self.archive) as archive:
                for entry in archive.infolist():
                    Path(archive.extract(entry, package)).chmod(entry.external_attr >> 16)
            libraries, done = SYSTEM_LIBRARIES, f"Imported {self._app} from the package"
        elif stand_in := self._contents_for_this_machine(contents):
            stage(stand_in.files, package)
            libraries, done = ".*", f"Imported {self._app} from the same files, with this machine's wheels for Lambda's"
        else:
            self._report(f"{self._app} wasn't imported, since its binaries or requirements don't suit this machine")
            return
        in_the_project = (path.stem for folder in source_folders(self._root) for path in folder.iterdir())
        own_modules = {self._app.partition(":")[0].partition(".")[0], *in_the_project}
        unpacked = Package(package, self._python, libraries, self._unloadable, own_modules)
        for sentence in check_imports(unpacked, starts) or [done]:
            self._report(sentence)

    def _contents_for_this_machine(self, contents: Contents) -> Contents | None:
        if any(file.is_relative_to(self._root) and is_binary(file) for file in contents.own.values()):
            return None
        try:
            return self._gathered("for-this-machine", None)[1]
        except ConfigError:  # A requirement may exist only for Linux.
            return None

    def _gathered(self, name: str, target: Target | None) -> tuple[list[Distribution], Contents]:
        began = time.time_ns()
        distributions = Installer(self._requirements, self._python, self._scratch / name, target).install()
        return distributions, gather(self._root, self._app, distributions, began)


def _made_cache(folder: Path) -> Path:
    cache = folder / ".aws-sam" / "crux"
    cache.mkdir(parents=True, exist_ok=True)
    (cache.parent / ".gitignore").write_text("*\n")
    return cache


def _refuse_another_sam_application(folder: Path) -> None:
    """Both would be built to one place, and `sam deploy` would put whichever came last in place of the other."""
    for path in (folder / name for name in SAM_TEMPLATES):
        is_unconverted = (folder / OLD_PROJECTS_RECORD).exists()  # Reading its stack says what to do.
        if path.exists() and not is_unconverted and path.read_text("utf-8", "replace") != library_template():
            raise refusal(
                f"{path.name} is here too, and SAM could deploy either stack in place of the other. "
                f"Move {FILE_NAME} and its samconfig.toml to a folder of their own."
            )

"""Checking that compiled code will load on Lambda. This machine may have libraries that Lambda lacks."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from .contents import Contents, Files
from .distributions import Distribution
from .refusals import refusal
from .target import SYSTEM_LIBRARIES, Target, as_version

_ELF = b"\x7fELF"
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_MACHINES = {"EM_AARCH64": "arm64", "EM_X86_64": "x86_64"}
# Lambda puts these folders of the package on the loader's path.
_LIBRARY_FOLDERS = ("", "lib")


def check_binaries(contents: Contents, distributions: list[Distribution], target: Target, has_layers: bool) -> None:
    files = contents.files
    for each in distributions:
        binaries = {path: file for path, file in each.files.items() if files.get(path) == file and is_binary(file)}
        owner = f"{each.name} {each.version}"
        if each.is_portable:
            _check_published(owner, binaries, target)
            continue
        for path, file in binaries.items():
            if fault := next(_faults(path, file, files, target, has_layers), None):
                raise refusal(
                    f"{owner} has no wheel that was made for Lambda, and its {path} {fault}. "
                    f"Use a version or a package that has a manylinux wheel for {target}."
                )
    installed = {file for each in distributions for file in each.files.values()}
    for path, file in contents.own.items():
        if file in installed or not is_binary(file):
            continue
        if fault := next(_faults(path, file, files, target, has_layers), None):
            raise refusal(f"{os.path.relpath(file)} {fault}. Build it for {target}, or list it in .cruxignore.")


def unloadable(contents: Contents) -> dict[str, str]:
    """Return each binary that needs a library which is neither on Lambda nor in the package, with that library.

    A published wheel may have such a binary that it never loads, or can do without. Only an import can tell.
    """
    files = contents.files
    needs = {}
    for path, file in files.items():
        if ".so" in posixpath.basename(path) and is_binary(file):
            with file.open("rb") as opened, suppress(ELFError):
                needs[path] = _needed(_dynamic_tags(ELFFile(opened)))
    by_name = {posixpath.basename(path): path for path in needs}

    def missing_for(path: str, seen: set[str]) -> Iterator[str]:
        for name in (name for name in needs[path] if name not in seen):
            seen.add(name)
            yield from missing_for(by_name[name], seen) if name in by_name else [name]

    return {path: library for path in needs if (library := next(missing_for(path, set()), None))}


def is_binary(file: Path) -> bool:
    if file.suffix in (".py", ".class", ".o"):  # Java's classes begin as macOS's programs do.
        return False
    with file.open("rb") as opened:
        return opened.read(4) in (_ELF, *_MACH_O) or file.suffix == ".pyd"


def _check_published(owner: str, binaries: Files, target: Target) -> None:
    """It may carry code for other systems too, but not only for those."""
    systems = {path: _system(file) for path, file in binaries.items() if path.endswith(".so")}
    if systems and target.architecture not in systems.values():
        path, system = next(iter(systems.items()))
        raise refusal(
            f"The wheel of {owner} claims to suit {target}, but its {path} is built for {system}. "
            "Choose another version of it, or other Architectures in crux.yaml."
        )


def _faults(path: str, file: Path, files: Files, target: Target, has_layers: bool) -> Iterator[str]:
    if (system := _system(file)) != target.architecture:
        yield f"is built for {system}"
        return
    if (python := re.search(r"\.cpython-3(\d+)", path)) and f"3.{python[1]}" != target.python:
        yield f"is built for Python 3.{python[1]}"
    with file.open("rb") as opened:
        elf = ELFFile(opened)
        for library in _libraries_not_found(elf, path, files):
            if not has_layers:  # A layer may bring it.
                yield f"needs {library}, which is neither on Lambda nor among the files that ship in lib/"
        for name in _symbol_versions(elf):
            family, _, version = name.partition("_")
            if family in target.symbol_versions and as_version(version) > target.symbol_versions[family]:
                yield f"needs {name}, which is newer than that runtime's"


def _system(file: Path) -> str:
    with file.open("rb") as opened:
        try:
            machine = ELFFile(opened)["e_machine"]
        except ELFError:
            return "a system other than Linux"
    return _MACHINES.get(machine, "another processor")


def _libraries_not_found(elf: ELFFile, path: str, files: Files) -> list[str]:
    tags = _dynamic_tags(elf)
    own_paths = ":".join(getattr(tag, name, "") for tag in tags for name in ("rpath", "runpath")).split(":")
    origin = posixpath.dirname(path) or "."
    folders = [*_LIBRARY_FOLDERS, *(re.sub(r"\$\{?ORIGIN\}?", origin, each) for each in own_paths)]
    return [
        name
        for name in _needed(tags)
        if not any(posixpath.normpath(posixpath.join(folder, name)) in files for folder in folders)
    ]


def _dynamic_tags(elf: ELFFile) -> list[Any]:
    return [tag for each in elf.iter_segments() if isinstance(each, DynamicSegment) for tag in each.iter_tags()]


def _needed(tags: list[Any]) -> list[str]:
    """Name the shared libraries that a binary links to, other than those of every runtime."""
    return [tag.needed for tag in tags if hasattr(tag, "needed") and not re.fullmatch(SYSTEM_LIBRARIES, tag.needed)]


def _symbol_versions(elf: ELFFile) -> list[str]:
    sections = (each for each in elf.iter_sections() if isinstance(each, GNUVerNeedSection))
    return [needed.name for section in sections for _, versions in section.iter_versions() for needed in versions]

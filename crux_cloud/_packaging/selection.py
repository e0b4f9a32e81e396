"""Which of a project's own files ship: those that it would commit, as .cruxignore amends that."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

from crux_cloud._project import FILE_NAME, read_text

from .git import committable, is_ignored
from .refusals import refusal

# Nothing reads these on Lambda. The stack's own files may hold settings that its code shouldn't see.
_TOOLS_FILES = ("__pycache__", "*.egg-info", "*.whl", "cdk.out", FILE_NAME, "samconfig.*", "uv.lock")


class Selection:
    """A pattern is a path from `root`, in which `*` matches across folders too. It covers all that is below it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        ignore_file = root / ".cruxignore"
        lines = [line.strip() for line in read_text(ignore_file).splitlines()] if ignore_file.exists() else []
        self._ignored = [_as_pattern(line) for line in lines if line and line[0] not in "#!"]
        self._named = [_as_pattern(line[1:]) for line in lines if line.startswith("!")]
        self._names_found: set[str] = set()

    def files_in(self, folder: Path) -> list[Path]:
        """List the files that ship from the project's folder, or from that of a local requirement."""
        return sorted({*self._committed(folder, committable(folder), ()), *self._named_in(folder)})

    def check_that_named_files_exist(self) -> None:
        for pattern in self._named:
            if pattern not in self._names_found:
                raise refusal(f".cruxignore names !{pattern}, and there is no such file. Make it, or delete that line.")

    def would_ship_if_committed(self, folder: Path) -> list[Path]:
        return [path for path in every_file(folder) if not self._stays_behind(path, folder)]

    def _committed(self, folder: Path, entries: Iterable[Path], outer: tuple[Path, ...]) -> Iterator[Path]:
        """`outer` has the folders that links have led through, so that a loop of them ends."""
        for path in entries:
            if self._stays_behind(path, folder) or self._leads_to_what_is_ignored(path):
                continue
            if path.is_dir():
                if path.resolve() not in outer and not folder.resolve().is_relative_to(path.resolve()):
                    yield from self._committed(path, committable(path), (*outer, folder.resolve()))
            elif path.is_file():
                yield path

    def _leads_to_what_is_ignored(self, path: Path) -> bool:
        if not (path.is_symlink() and path.exists()):
            return False
        target = path.resolve()
        if not target.is_relative_to(self._root):
            return is_ignored(target)
        return not any(each.is_relative_to(target) or target.is_relative_to(each) for each in self._entries_of_root)

    @cached_property
    def _entries_of_root(self) -> list[Path]:
        return committable(self._root)

    def _stays_behind(self, path: Path, folder: Path) -> bool:
        parts = path.relative_to(folder).parts
        return any(map(_is_hidden, parts)) or _is_for_tools(path, folder) or any(self._matches(path, self._ignored))

    def _named_in(self, folder: Path) -> Iterator[Path]:
        for path in every_file(folder) if self._named else ():
            # To name a folder isn't to name the `.env` in it.
            is_hidden = any(map(_is_hidden, path.relative_to(folder).parts))
            for pattern in self._matches(path, self._named):
                if not is_hidden or any(map(_is_hidden, pattern.split("/"))):
                    self._names_found.add(pattern)
                    yield path

    def _matches(self, path: Path, patterns: list[str]) -> Iterator[str]:
        relative = Path(os.path.relpath(path, self._root)).as_posix()
        return (each for each in patterns if fnmatchcase(relative, each) or fnmatchcase(relative, f"{each}/*"))


def every_file(folder: Path) -> Iterator[Path]:
    """Yield the folder's files, ignored or not, except in the folders of tools, such as a virtual environment."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git" and not _is_for_tools(Path(parent, name), folder)]
        yield from filter(Path.is_file, (Path(parent, name) for name in files))


def left_out_by_git(root: Path) -> list[Path]:
    """List the files that stay behind only because git ignores them."""
    selection = Selection(root)
    return sorted(set(selection.would_ship_if_committed(root)) - set(selection.files_in(root)))


def _as_pattern(line: str) -> str:
    return PurePosixPath(line.strip().strip("/")).as_posix()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") and name != ".."


def _is_for_tools(path: Path, folder: Path) -> bool:
    relative = path.relative_to(folder)
    if any(fnmatchcase(part, pattern) for part in relative.parts for pattern in _TOOLS_FILES):
        return True
    # Path.exists raises if it may not look.
    return any(os.path.exists(folder / each / "pyvenv.cfg") for each in (relative, *relative.parents[:-1]))  # noqa: PTH110

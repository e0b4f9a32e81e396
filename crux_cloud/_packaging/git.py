"""Asking git which of a folder's files would be committed."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .refusals import refusal


def committable(folder: Path) -> list[Path]:
    """List what is tracked or not ignored. A submodule, or a link to a folder, is one entry.

    The folder is one that the user has named, so it is listed even if its repository ignores it whole, or it has none.
    """
    asked = _git(folder, "check-ignore", "--verbose", str(folder.resolve()))
    pattern = os.fsdecode(asked.stdout).partition("\t")[0].split(":", 2)[-1]
    if (folder / ".git").exists() or asked.returncode == 1 or pattern.startswith("!"):
        return _listing(folder, [])
    if asked.returncode != 0 and b"not a git repository" not in asked.stderr:
        raise _cannot_tell(folder, asked)
    outer = _outer_patterns(folder.resolve(), except_for=pattern) if pattern else []
    with _empty_repository() as options:
        return _listing(folder, options, *(f"--exclude={each}" for each in outer))


def is_ignored(path: Path) -> bool:
    """Tell whether git ignores a file or a folder, or any folder that it is in."""
    asked = _git(path.parent, "check-ignore", "--quiet", str(path))
    if asked.returncode in (0, 1):
        return asked.returncode == 0
    if b"not a git repository" not in asked.stderr:
        raise _cannot_tell(path.parent, asked)
    top = next((each for each in reversed(path.parents) if (each / ".gitignore").is_file()), None)
    with _empty_repository() as options:
        return top is not None and _git(top, *options, "check-ignore", "--quiet", str(path)).returncode == 0


def _listing(folder: Path, options: list[str], *more: str) -> list[Path]:
    result = _git(folder, *options, "ls-files", "-z", "--cached", "--others", "--exclude-standard", *more)
    if result.returncode != 0:
        raise _cannot_tell(folder, result)
    return sorted({folder / os.fsdecode(name) for name in result.stdout.split(b"\0") if name})


@contextmanager
def _empty_repository() -> Iterator[list[str]]:
    """Give the options with which git judges a folder by its own .gitignore files."""
    with TemporaryDirectory() as empty:
        _git(Path(empty), "init", "--quiet", "--bare", "--template=", ".")
        yield ["--git-dir", empty, "--work-tree", "."]


def _outer_patterns(folder: Path, except_for: str) -> list[str]:
    """Return the patterns of the .gitignore files above a folder, as far as its repository's top."""
    top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel").stdout.removesuffix(b"\n")))
    files = [each / ".gitignore" for each in reversed(folder.parents) if each.is_relative_to(top)]
    lines = (
        line.strip().removeprefix("\ufeff")
        for file in files
        if file.is_file()
        for line in os.fsdecode(file.read_bytes()).splitlines()
    )
    return [line for line in lines if line and line != except_for and not line.startswith(("#", "!"))]


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    # In a git hook, these name the hook's repository, whichever folder is asked about.
    ignored = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    environment = {name: value for name, value in os.environ.items() if name not in ignored} | {"LC_ALL": "C"}
    try:
        return subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True)
    except FileNotFoundError:
        raise refusal("git is needed to tell which files are ignored, and must not ship. Install it.") from None


def _cannot_tell(folder: Path, result: subprocess.CompletedProcess[bytes]) -> Exception:
    message = f"git couldn't tell which files in {folder} are ignored. Mend what it reports above."
    return refusal(message, result.stderr.decode(errors="replace"))

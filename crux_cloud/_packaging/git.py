"""Asking git which of a folder's files would be committed."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .refusals import refusal


def committable(folder: Path, only: str = ".") -> list[Path]:
    """List what is tracked or not ignored. A submodule, or a link to a folder, is one entry."""
    with _repository_of(folder) as options:
        listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", only]
        result = _git(folder, *options, "--literal-pathspecs", *listing)
    if result.returncode != 0:
        raise _cannot_tell(folder, result)
    return sorted({folder / os.fsdecode(name) for name in result.stdout.split(b"\0") if name})


@contextmanager
def _repository_of(folder: Path) -> Iterator[list[str]]:
    """Give git's options. A folder in no repository, or in one that ignores it whole, gets an empty one of its own."""
    asked = _git(folder, "check-ignore", "--quiet", str(folder.resolve()))
    if (folder / ".git").exists() or asked.returncode == 1:
        yield []
    elif asked.returncode == 0 or b"not a git repository" in asked.stderr:
        with TemporaryDirectory() as empty:
            _git(folder, "init", "--quiet", "--bare", "--template=", empty)
            yield ["--git-dir", empty, "--work-tree", "."]
    else:
        raise _cannot_tell(folder, asked)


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

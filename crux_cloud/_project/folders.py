"""Where a project's files are."""

from __future__ import annotations

import re
from pathlib import Path

FILE_NAME = "crux.yaml"
APP_REFERENCE = re.compile(r"(\w+\.)*\w+:\w+")
"""How an app is named: module:attribute."""
SAM_TEMPLATES = ("template.yaml", "template.yml", "template.json")
"""The files that SAM builds or deploys when it isn't told which."""
OLD_PROJECTS_RECORD = ".crux-baseline.json"
"""A project of release 0.2 has this in place of a crux.yaml, until `crux upgrade` converts it."""


def has_a_project(folder: Path) -> bool:
    return (folder / FILE_NAME).exists() or (folder / OLD_PROJECTS_RECORD).exists()


def code_root(folder: Path) -> Path | None:
    """Return the nearest folder, from this one up to its repository's top, that has the project's requirements."""
    folder = folder.resolve()
    for each in (folder, *folder.parents):
        if (each / "pyproject.toml").is_file() or (each / "requirements.txt").is_file():
            return each
        if (each / ".git").exists():
            break
    return None


def source_folders(folder: Path) -> list[Path]:
    """Return the folders from which the modules of the project in this folder are imported."""
    root = code_root(folder) or folder.resolve()
    return [each for each in (root / "src", root) if each.is_dir()]

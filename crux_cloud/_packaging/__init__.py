"""`crux build`: one checked package for all of a project's functions, and the template that deploys it."""

from .git import committable
from .selection import every_file, left_out_by_git
from .stages import ARCHIVE, build, pack
from .target import DEFAULT_RUNTIME, RUNTIMES
from .template import publish_each_change, resources_with_local_files

__all__ = [
    "ARCHIVE",
    "DEFAULT_RUNTIME",
    "RUNTIMES",
    "build",
    "committable",
    "every_file",
    "left_out_by_git",
    "pack",
    "publish_each_change",
    "resources_with_local_files",
]

"""`crux build`: one checked package for all of a project's functions, and the template that deploys it."""

from .git import committable
from .selection import left_out_by_git
from .stages import ARCHIVE, Built, build, pack
from .target import DEFAULT_RUNTIME, RUNTIMES
from .template import local_paths

__all__ = [
    "ARCHIVE",
    "DEFAULT_RUNTIME",
    "RUNTIMES",
    "Built",
    "build",
    "committable",
    "left_out_by_git",
    "local_paths",
    "pack",
]

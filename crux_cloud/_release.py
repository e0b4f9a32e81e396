"""What this copy of the library is, and where its template and handlers are."""

from __future__ import annotations

from pathlib import Path

STACK_VERSION = "3"
"""The `StackVersion` output of the template that this library needs."""
WORKER_ALIAS = "deployed"
"""The template's `AutoPublishAlias`, which names the worker's deployed build."""


def library_version() -> str:
    from importlib.metadata import version  # It is slow to import, and only the sweeper and the tools ask.

    return version("crux-cloud")


def stack_root() -> Path:
    """The folder with template.yaml and handlers/: inside an installed package, or above a checkout's."""
    package = Path(__file__).parent
    return package / "_stack" if (package / "_stack").is_dir() else package.parent

"""Which build this process runs. A build is the code of one deploy."""

from __future__ import annotations

import secrets
from pathlib import Path

_BUILD_FILE = Path(__file__).parents[1] / "build.txt"
"""`crux build` writes a digest of the project's files here."""


def this_build() -> str:
    """Read the deployed build's name. Code that wasn't built gets a new name, since it may be any."""
    return _BUILD_FILE.read_text() if _BUILD_FILE.exists() else new_build()


def new_build() -> str:
    return secrets.token_hex(4)

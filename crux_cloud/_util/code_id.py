"""A short name for the code that this process runs. Two builds have the same one if their code is the same."""

from __future__ import annotations

import secrets
from pathlib import Path

_CODE_ID_FILE = Path(__file__).parents[1] / "build.txt"
"""`crux build` writes a digest of the project's files here."""


def this_code_id() -> str:
    """Read the deployed code's id. Code that wasn't built gets a new one, since it may be any."""
    return _CODE_ID_FILE.read_text() if _CODE_ID_FILE.exists() else new_code_id()


def new_code_id() -> str:
    return secrets.token_hex(4)

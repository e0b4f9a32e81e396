"""Running uv. It does the installing, because pip judges a requirement's markers by this machine, not by the target."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin

from .refusals import refusal


def run_uv(
    *arguments: str | Path, folder: Path, variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    # These would make uv leave out or misplace something that the functions need.
    ignored = ("VIRTUAL_ENV", "UV_COMPILE_BYTECODE", "UV_FROZEN", "UV_LINK_MODE", "UV_PROJECT", "UV_PYTHON")
    environment = {name: value for name, value in os.environ.items() if name not in ignored} | dict(variables or {})
    return subprocess.run(
        [find_uv_bin(), "--color", "never", "--no-progress", *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )


def find_python(version: str, folder: Path) -> str:
    """Only the runtime's own version writes bytecode that it will read. uv fetches it if this machine has none."""
    command = ["run", "--no-project", "--python", f"cpython@{version}", "python", "-I", "-c"]
    # With pyenv, the shim of a version that is installed works only while that version is selected.
    for selection in ({"PYENV_VERSION": version}, {}):
        found = run_uv(*command, "import sys; print(sys._base_executable)", folder=folder, variables=selection)
        if found.returncode == 0:
            return found.stdout.strip()
    raise refusal(
        f"Python {version} is needed to compile for Lambda, and uv could neither find nor fetch it. "
        f"Put python{version} on PATH, or change Runtime in crux.yaml.",
        found.stderr,
    )

"""The lines of a project's other files that were there for its template and its build script."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

from crux_cloud._packaging import committable

# Each is as `crux init` or the manual wrote it. A line that the user has changed is theirs to change again.
_REPLACEMENTS = {
    "Makefile": {
        rb"(\r?\n)?# For `sam build`.*\nbuild-%:\r?\n.*build_function\.py .* -r requirements\.txt\r?\n(?!\t)": b"",
    },
    "samconfig.toml": {
        rb"\[default\.build\.parameters\]\r?\n# Otherwise SAM.*\nbuild_in_source = true\s*(?=\[)": b"",
    },
    ".cruxignore": {
        rb"(?m)^template\.yaml\r?\n": b"",
        rb"`sam build` ships every file here but dot-files, virtual environments and": (
            b"`crux build` ships the files that git would commit, without dot-files and"
        ),
    },
    "README.md": {
        rb"sam build && sam deploy  ": b"crux build && sam deploy ",
        rb"`template\.yaml` \| The stack\. (.*) go under \"YOUR CODE'S SETTINGS\"": rb"`crux.yaml` | \1 go here",
        rb"\| `handlers/`, `infra/` \|.*\n\| `\.crux-baseline\.json` \|.*\n": b"",
    },
    "*.py": {
        rb"""\b((?:LocalCloud|LiveCloud|local_cloud)\([^()]*\btemplate=["'])template\.yaml""": rb"\1crux.yaml",
        rb"""(?m)^(TEMPLATE = Path\(__file__\)\.parents\[1\] / ")template\.yaml""": rb"\1crux.yaml",
    },
}
_OUTDATED = re.compile(rb"(?<![\w/-])template\.yaml|sam build|build_function\.py")
_LARGEST_TEXT = 1_000_000


def updated_files(folder: Path, removed: Collection[Path]) -> tuple[dict[Path, bytes], list[Path]]:
    """Return the new content of each file that changes, and the files that will still mention what has gone."""
    files = [
        path for path in {*committable(folder), folder / "samconfig.toml"} if path.is_file() and path not in removed
    ]
    updated, outdated = {}, []
    for path in sorted(path for path in files if path.stat().st_size < _LARGEST_TEXT):
        content = before = path.read_bytes()
        kind = "*.py" if path.suffix == ".py" else path.relative_to(folder).as_posix()
        for pattern, replacement in _REPLACEMENTS.get(kind, {}).items():
            content = re.sub(pattern, replacement, content)
        if path == folder / ".cruxignore":
            content = re.sub(rb"(?m)^infra(\r?\n)", partial(_in_place_of_infra, files, folder), content)
        if content != before:
            updated[path] = content
        if _OUTDATED.search(content):
            outdated.append(path)
    return updated, outdated


def _in_place_of_infra(files: list[Path], folder: Path, line: re.Match[bytes]) -> bytes:
    """That folder was ignored for the build script's sake. The user's modules there now ship, and nothing else does."""
    left = [path for path in files if path.is_relative_to(folder / "infra") and path.name != "build_function.py"]
    others = [path for path in left if path.suffix != ".py"]
    if left and others == left:
        return line[0]
    patterns = {f"infra/*{path.suffix}" if path.suffix else path.relative_to(folder).as_posix() for path in others}
    return b"".join(pattern.encode() + line[1] for pattern in sorted(patterns))

"""Writing the package as a zip file with bytecode, whose bytes depend only on its contents.

Lambda can't save bytecode, and would otherwise compile everything at each cold start.
"""

from __future__ import annotations

import csv
import hashlib
import io
import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from crux_cloud._util import in_parallel

from .contents import Contents, Files
from .refusals import refusal

LAMBDAS_LIMIT = 250 * 1024 * 1024
"""The most that a function's code may take up, unzipped."""

# Bytecode can differ with what its process has compiled before, so this number mustn't follow the machine's cores.
_COMPILERS = 4


def check_size(sizes: Mapping[str, int]) -> None:
    total = sum(sizes.values())
    if total <= LAMBDAS_LIMIT:
        return
    by_top: Counter[str] = Counter()
    for path, size in sizes.items():
        top, slash, _ = path.partition("/")
        by_top[top + slash] += size
    largest = (Counter(sizes) | by_top).most_common(10)
    raise refusal(
        f"The package would be {megabytes(total)} unzipped, and Lambda's limit is {megabytes(LAMBDAS_LIMIT)}. "
        "Its largest parts are above. List files in .cruxignore, keep data in S3, or drop a requirement.",
        "\n".join(f"{megabytes(size):>10}  {path}" for path, size in largest),
    )


def megabytes(size: int) -> str:
    return f"{size / 1024**2:,.1f} MB".replace(".0 ", " ")


def write_archive(contents: Contents, python: str, archive: Path, scratch: Path, cache: Path) -> None:
    """The requirements' part is kept in `cache` for the next build."""
    shutil.copyfile(_requirements_part(contents.required, python, scratch, cache), archive)
    folder = stage(contents.own, scratch / "own")
    if errors := _compile(python, folder):
        message = "The files above aren't valid in the runtime's Python. Mend them, or list them in .cruxignore."
        raise refusal(message, errors.replace(f"{folder}{os.sep}", "").replace("/var/task/", ""))
    # By this name, the engine can tell when the code under a run has changed.
    name = _digest({path: file for path, file in contents.own.items() if ".dist-info/" not in path})[:8]
    (folder / "crux_cloud").mkdir(exist_ok=True)
    (folder / "crux_cloud/build.txt").write_text(name)
    _append(archive, folder)


def stage(files: Files, folder: Path) -> Path:
    """Copy the files to their places under a new folder."""
    folder.mkdir()
    for path, file in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(_content(path, file, files))
        (folder / path).chmod(_mode(file))
    return folder


def _requirements_part(files: Files, python: str, scratch: Path, cache: Path) -> Path:
    release = subprocess.check_output([python, "-V"], text=True).split()[1]
    part = cache / f"requirements-{release}-{_digest(files)[:16]}.zip"
    if not part.exists():
        folder = stage(files, scratch / "required")
        _compile(python, folder)  # What fails is a template or a sample that is named *.py, and ships as it is.
        for earlier in cache.glob("requirements-*.zip"):
            earlier.unlink(missing_ok=True)
        _append(draft := scratch / part.name, folder)
        move_into_place(draft, part)
    return part


def move_into_place(draft: Path, path: Path) -> None:
    """No reader sees half a file, although the draft may be on another disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.move(draft, path.with_name(f".{os.getpid()}.{path.name}"))).replace(path)


def _compile(python: str, folder: Path) -> str:
    """Compile every module in the folder, and return the errors."""
    # By default bytecode is tied to its source's modification time, which zipping changes.
    options = ["-q", "-f", "--invalidation-mode", "unchecked-hash", "-s", str(folder), "-p", "/var/task", "-i", "-"]
    modules = sorted(str(path) for path in folder.rglob("*.py") if path.is_file())

    def compile_share(number: int) -> str:
        # -I, so that neither PYTHONPYCACHEPREFIX nor a module of the project's has a say.
        command = [python, "-I", "-X", "utf8", "-W", "ignore", "-m", "compileall", *options]
        share = "\n".join(modules[number::_COMPILERS])
        result = subprocess.run(command, input=share, capture_output=True, encoding="utf-8", errors="replace")
        if result.returncode == 0:
            return ""
        return result.stdout + result.stderr or f"The compiler ended with status {result.returncode}.\n"

    return "".join(in_parallel(compile_share, range(min(_COMPILERS, len(modules))), _COMPILERS))


def _append(archive: Path, folder: Path) -> None:
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    with ZipFile(archive, "a") as opened:
        for path in sorted(files):
            entry = ZipInfo(path)  # Its date is the first that the format has.
            entry.create_system, entry.external_attr = 3, (0o100000 | _mode(files[path])) << 16
            opened.writestr(entry, files[path].read_bytes(), ZIP_DEFLATED)


def _content(path: str, file: Path, files: Files) -> bytes:
    if not path.endswith(".dist-info/RECORD"):
        return file.read_bytes()
    # An installer's list has the hashes of its notes and scripts, which differ from machine to machine.
    rows = csv.reader(file.read_text(encoding="utf-8").splitlines())
    text = io.StringIO()
    csv.writer(text).writerows(sorted((row[0], "", "") for row in rows if row and row[0] in files))
    return text.getvalue().encode()


def _mode(file: Path) -> int:
    """Lambda runs as another user, who must be able to read everything."""
    return 0o755 if file.stat().st_mode & 0o100 else 0o644


def _digest(files: Files) -> str:
    digest = hashlib.sha256()
    for path, file in sorted(files.items()):
        digest.update(f"{path} {_mode(file)}".encode() + hashlib.sha256(_content(path, file, files)).digest())
    return digest.hexdigest()

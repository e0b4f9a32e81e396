"""Finding a project's requirements, and installing them for Lambda."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crux_cloud._project import Json, read_text

from .distributions import Distribution, installed_in
from .refusals import refusal
from .target import Target
from .uv import run_uv

_OTHER_LOCKS = ("poetry.lock", "pdm.lock", "Pipfile.lock")
# uv can't be told of every glibc. These are the ones that it knows on either side of a runtime's.
_GLIBC_MINORS_IN_UV = (17, 28, 34)


@dataclass(frozen=True)
class Requirements:
    root: Path
    file: Path
    """The uv.lock, requirements.txt or pyproject.toml that they are taken from."""

    def __str__(self) -> str:
        return os.path.relpath(self.file)

    @property
    def unread_lock(self) -> str | None:
        """Another tool's lock file, if the versions are chosen without it."""
        locks = (name for name in _OTHER_LOCKS if (self.root / name).exists())
        return next(locks, None) if self.file.name == "pyproject.toml" else None


def find_requirements(root: Path) -> Requirements:
    """Of the files that could list them, take the most exact one that names this library."""
    pyproject = _pyproject(root)
    files = [root / "requirements.txt"]
    if "project" in pyproject or "workspace" in _tool(pyproject, "uv") or _tool(pyproject, "poetry"):
        workspace = run_uv("workspace", "dir", folder=root).stdout.strip()
        files = [Path(workspace or root, "uv.lock"), *files, root / "pyproject.toml"]
    files = [file for file in files if file.is_file()]
    if not files:
        raise refusal(f"{root} has no requirements. Give its pyproject.toml a [project], or add a requirements.txt.")
    deployed = [pyproject.get("project", {}).get("dependencies"), _tool(pyproject, "poetry").get("dependencies")]

    def names_the_library(file: Path) -> bool:
        text = file.read_bytes() if file.name == "requirements.txt" else str(deployed).encode()
        return re.search(rb"(?i)crux[-_]cloud", text) is not None

    return Requirements(root, next(filter(names_the_library, files), files[0]))


class Installer:
    """Installs into a new environment under `scratch`: for the target, or without one for this machine."""

    def __init__(self, requirements: Requirements, python: str, scratch: Path, target: Target | None) -> None:
        self._requirements = requirements
        self._python = python
        self._scratch = scratch
        self._environment = scratch / "environment"
        self._target = target

    def install(self) -> list[Distribution]:
        self._scratch.mkdir()
        # setuptools would otherwise build in a project's `build` folder, and ship modules that were deleted since. The
        # path is relative, so that each project has its own, and is in a folder that git ignores.
        workplace = f"__pycache__/crux-build-{secrets.token_hex(4)}"
        (self._scratch / "setuptools.cfg").write_text(f"[build]\nbuild_base = {workplace}\n")
        self._run("venv", "--no-project", "--python", self._python, self._environment)
        self._install(self._platform(above=True))

        # uv reuses its last build of a folder whose code has changed, and only an install shows which those are.
        if local := {each.name: each.folder for each in installed_in(self._environment) if each.folder}:
            self._install([*self._platform(above=True), *_each("--reinstall-package", list(local))])
        self._replace_wheels_that_are_too_new()
        for folder in local.values():
            shutil.rmtree(folder / workplace, ignore_errors=True)
        return installed_in(self._environment)

    def _replace_wheels_that_are_too_new(self) -> None:
        """uv may have taken a wheel for a glibc a little newer than the runtime's. Take an older one, or the source."""
        installed = installed_in(self._environment)
        too_new = [each for each in installed if self._target and (each.glibc_needed or ()) > self._target.glibc]
        if not too_new:
            return
        others = [each.name for each in installed if each not in too_new]
        options = [*self._platform(above=False), *_each("--reinstall-package", [each.name for each in too_new])]
        if self._is_locked:
            self._install([*options, "--inexact", *_each("--no-install-package", others)])
        else:
            (excluded := self._scratch / "others.txt").write_text("\n".join(others))
            self._install(
                [*options, "--excludes", str(excluded), *(f"{each.name}=={each.version}" for each in too_new)]
            )

    @property
    def _is_locked(self) -> bool:
        return self._requirements.file.name == "uv.lock"

    def _platform(self, *, above: bool) -> list[str]:
        if self._target is None:
            return []
        minor = self._target.glibc[1]
        if above:
            known = min(each for each in _GLIBC_MINORS_IN_UV if each >= minor)
        else:
            known = max(each for each in _GLIBC_MINORS_IN_UV if each <= minor)
        return ["--python-platform", f"{self._target.processor}-manylinux_2_{known}"]

    def _install(self, options: Sequence[str]) -> None:
        file = self._requirements.file
        if self._is_locked:
            command = ["sync", "--locked", "--no-default-groups", "--python", self._python]
        else:
            is_package = file.name == "pyproject.toml" and _is_package(_pyproject(file.parent))
            command = [
                "pip",
                "install",
                "--python",
                str(self._environment),
                *(["."] if is_package else ["-r", file.name]),
            ]
        self._run(*command, "--no-editable", *options)

    def _run(self, *arguments: str | Path) -> None:
        variables = {
            "DIST_EXTRA_CONFIG": str(self._scratch / "setuptools.cfg"),
            "UV_PROJECT_ENVIRONMENT": str(self._environment),
        }
        result = run_uv(*arguments, folder=self._requirements.root, variables=variables)
        if result.returncode != 0:
            raise refusal(self._why_not(result.stderr), result.stderr)

    def _why_not(self, said: str) -> str:
        if "--locked" in said:
            return f"{self._requirements} doesn't match pyproject.toml. Run `uv lock`, and commit the result."
        return (
            f"uv couldn't install {self._requirements} for {self._target or 'this machine'}, for the reason above. "
            "If a requirement has no wheel for that, choose another version of it, or another Runtime or "
            "Architectures in crux.yaml."
        )


def _each(option: str, values: Sequence[str]) -> list[str]:
    return [f"{option}={value}" for value in values]


def _is_package(pyproject: Json) -> bool:
    has_a_build = "build-system" in pyproject and _tool(pyproject, "poetry").get("package-mode", True)
    return bool(_tool(pyproject, "uv").get("package", has_a_build))


def _tool(pyproject: Json, name: str) -> Json:
    settings: Json = pyproject.get("tool", {}).get(name, {})
    return settings


def _pyproject(root: Path) -> Json:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(read_text(path)) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise refusal(f"{os.path.relpath(path)} isn't valid TOML: {error}") from None

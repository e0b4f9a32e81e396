"""What a check finds, and the checks of versions, which both the doctor and a verification make."""

from __future__ import annotations

from typing import NamedTuple

from crux_cloud._release import STACK_VERSION, library_version
from crux_cloud.operations._target import Target


class Check(NamedTuple):
    name: str
    ok: bool | None
    """It is None if the check couldn't be made."""
    detail: str
    millis: int | None = None
    """How long the hop took, for a check that times one."""


def check_template_version(target: Target) -> Check:
    version = target.outputs.get("StackVersion", "none")
    fits = version == STACK_VERSION
    remedy = "" if fits else f", and this library needs {STACK_VERSION}. Run `crux build` with it, and deploy"
    return Check("template", fits, f"The stack's template is version {version}{remedy}.")


def check_functions_version(target: Target) -> Check:
    manifest = target.manifest()
    if manifest is None:
        return Check("functions", False, "The sweeper has never run. After a deploy, wait a minute; then see its log.")
    is_the_same = manifest["library"] == library_version()
    remedy = "" if is_the_same else f", and this is {library_version()}. Use the same version for both"
    return Check("functions", is_the_same, f"The functions run crux-cloud {manifest['library']}{remedy}.")

"""Starting each function from the package alone, as far as its imports."""

from __future__ import annotations

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crux_cloud._project import REGION, Json, Place, Resolver, Unreadable, as_text, is_mapping

from . import import_probe
from .refusals import refusal

_SECONDS = 120
_AS_ON_LAMBDA = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_REGION": REGION,
    "AWS_MAX_ATTEMPTS": "1",
    "AWS_LAMBDA_FUNCTION_NAME": "crux-build",
    "LANG": "C.UTF-8",
    "PATH": os.defpath,
}


@dataclass(frozen=True)
class Start:
    """What one function starts with."""

    id: str
    handler: str
    variables: Mapping[str, str | None]
    """A variable is None if only a deploy can tell its value."""
    has_layers: bool


def starts_of(document: Json, functions: Mapping[str, Json], parameters: Mapping[str, str]) -> list[Start]:
    """`functions` has the properties of each. A name of one of the stack's resources is made up."""
    resolver = Resolver(document, dict(parameters), Place())
    starts = []
    for id, properties in functions.items():
        environment = properties.get("Environment")
        declared = environment.get("Variables") if is_mapping(environment) else None
        variables: dict[str, str | None] = {}
        for name, value in declared.items() if is_mapping(declared) else ():
            variables[name] = None
            with suppress(Unreadable):
                variables[name] = as_text(resolver.resolve(value)) or None
        starts.append(Start(id, str(properties.get("Handler")), variables, bool(properties.get("Layers"))))
    return starts


def check_imports(package: Path, python: str, starts: list[Start], libraries: str) -> list[str]:
    """Refuse a package from which a function can't start. Return a sentence for each check that couldn't finish."""
    alike: dict[object, list[Start]] = defaultdict(list)
    for start in starts:  # Functions that differ only in the library's own variables share a process.
        own = frozenset(item for item in start.variables.items() if not item[0].startswith("CRUX_"))
        alike[own, start.has_layers].append(start)
    doubts = (_check_together(package.resolve(), python, group, libraries) for group in alike.values())
    return list(dict.fromkeys(filter(None, doubts)))


def _check_together(package: Path, python: str, starts: list[Start], libraries: str) -> str | None:
    declared = {name: value for start in starts for name, value in start.variables.items()}
    variables = {name: os.environ.get(name, "") if value is None else value for name, value in declared.items()}
    paths = {"LAMBDA_TASK_ROOT": str(package), "LD_LIBRARY_PATH": f"{package}:{package}/lib", "HOME": str(package)}
    command = [python, "-I", "-S", "-B", import_probe.__file__, str(package), libraries]
    try:
        result = subprocess.run(
            [*command, *(start.handler for start in starts)],
            cwd=package,
            env=variables | _AS_ON_LAMBDA | paths,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise refusal(f"Importing the app took over {_SECONDS} s. Move slow work into its steps.") from None
    if result.returncode == 0:
        return None

    said = _without_machinery(result.stderr.replace(f"{package}{os.sep}", ""))
    failed = next((start for start in starts if said.endswith(f"\n{start.handler}\n")), starts[0])
    said = said.removesuffix(f"{failed.handler}\n")
    if result.returncode == import_probe.NEEDS_THE_NETWORK:
        return "The app uses the network as it is imported, so the import was checked only that far."
    if result.returncode == import_probe.LACKS_A_MODULE and failed.has_layers:
        return f"The import was checked only as far as a module that a layer must bring: {said.splitlines()[-1]}"
    unknown = [name for name, value in declared.items() if value is None and name not in os.environ]
    raise refusal(f"{failed.id} couldn't start from the package. {_remedy(result.returncode, unknown)}", said)


def _remedy(status: int, unknown_variables: list[str]) -> str:
    if status == import_probe.LACKS_A_MODULE:
        return (
            "The module or package above isn't in it. Add it to the requirements that are deployed. If it is your own, "
            "take it out of .cruxignore, or if git ignores it, name it there as !PATH."
        )
    remedy = "Mend the error above. The app gets only the files that ship, and the variables that crux.yaml sets."
    if unknown_variables:
        remedy += (
            f" Only a deploy can tell {', '.join(unknown_variables)}, so give the build a value in its environment."
        )
    return f"{remedy} If the import can work only on Lambda, turn this check off with --no-import-check."


def _without_machinery(traceback: str) -> str:
    machinery = r'(<frozen |[^"]*(import_probe\.py|importlib.__init__\.py)|crux_cloud.lambdas)'
    return re.sub(rf'(?m)^  File "{machinery}.*\n(    .*\n)*', "", traceback)

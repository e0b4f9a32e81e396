"""Starting each function from the package alone, as far as its imports."""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from crux_cloud._project import REGION, Json, Place, Resolver, Unreadable, as_text, is_mapping, names_used

from . import import_probe
from .refusals import refusal

_SECONDS = 120
_TO_SHIP_IT = (
    "The module or package above isn't in it. Add it to the requirements that are deployed. If it is your own, "
    "take it out of .cruxignore, or if git ignores it, name it there as !PATH."
)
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


@dataclass(frozen=True)
class Package:
    """An unpacked package, and how far this machine stands in for Lambda."""

    folder: Path
    python: str
    libraries: str
    """A pattern for the shared libraries that may be loaded by name."""
    unloadable: Mapping[str, str]
    """The library that each binary lacks on Lambda, if it lacks one."""
    own_modules: Collection[str]
    """The names at the top of the project, whether or not they ship. No layer is expected to bring these."""


def starts_of(document: Json, functions: Mapping[str, Json], parameters: Mapping[str, str]) -> list[Start]:
    """`functions` has the properties of each. A name of one of the stack's resources is made up."""
    resolver = Resolver(document, dict(parameters), Place())
    unset = {name for name, each in document["Parameters"].items() if "Default" not in each and name not in parameters}
    starts = []
    for id, properties in functions.items():
        environment = properties.get("Environment")
        declared = environment.get("Variables") if is_mapping(environment) else None
        variables: dict[str, str | None] = {}
        for name, value in declared.items() if is_mapping(declared) else ():
            try:
                if not unset.isdisjoint(names_used(value)):
                    raise Unreadable
                if (resolved := resolver.resolve(value)) is not None:  # That is AWS::NoValue.
                    variables[name] = as_text(resolved)
            except Unreadable:
                variables[name] = None
        starts.append(Start(id, str(properties.get("Handler")), variables, bool(properties.get("Layers"))))
    return starts


def check_imports(package: Package, starts: list[Start]) -> list[str]:
    """Refuse a package from which a function can't start. Return a sentence for each check that couldn't finish."""
    alike: dict[object, list[Start]] = defaultdict(list)
    for start in starts:  # Functions that differ only in the library's own variables share a process.
        own = frozenset(item for item in start.variables.items() if not item[0].startswith("CRUX_"))
        alike[own, start.has_layers].append(start)
    return list(dict.fromkeys(filter(None, (_check_together(package, group) for group in alike.values()))))


def _check_together(package: Package, starts: list[Start]) -> str | None:
    declared = {name: value for start in starts for name, value in start.variables.items()}
    result = _probe(
        package, starts, {name: os.environ.get(name, "") if v is None else v for name, v in declared.items()}
    )
    if result.returncode == 0:
        return None

    said = _without_machinery(result.stderr.replace(f"{package.folder}{os.sep}", ""))
    failure: Json = {}  # A process that crashes reports none.
    if found := re.search(r'(?m)^\{"handler": .*\n', said):
        failure, said = json.loads(found[0]), said[: found.start()]
    failed = next((start for start in starts if start.handler == failure.get("handler")), starts[0])
    missing, error = failure.get("missing"), said.strip().rpartition("\n")[2]
    if failure.get("needs_network"):
        return f"The app uses the network as it is imported, so the import was checked only that far: {error}"
    if missing and failed.has_layers and missing.partition(".")[0] not in package.own_modules:
        return f"The import was checked only as far as a module that a layer must bring: {error}"
    unknown = [name for name, value in declared.items() if value is None and name not in os.environ]
    raise refusal(f"{failed.id} couldn't start from the package. {_TO_SHIP_IT if missing else _remedy(unknown)}", said)


def _probe(package: Package, starts: list[Start], variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
    folder, has_layers = str(package.folder), starts[0].has_layers
    # Without suffixes, a path also names the binary that stands in for it on this machine.
    unloadable = {re.sub(r"\.[^/]*$", "", path): library for path, library in package.unloadable.items()}
    arguments = {
        "package": folder,
        "handlers": [start.handler for start in starts],
        "libraries": ".*" if has_layers else package.libraries,
        "unloadable": {} if has_layers else unloadable,
    }
    paths = {"LAMBDA_TASK_ROOT": folder, "LD_LIBRARY_PATH": f"{folder}:{folder}/lib", "HOME": folder}
    try:
        return subprocess.run(
            [package.python, "-I", "-S", "-B", import_probe.__file__],
            cwd=folder,
            env=variables | _AS_ON_LAMBDA | paths,
            input=json.dumps(arguments),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise refusal(f"Importing the app took over {_SECONDS} s. Move slow work into its steps.") from None


def _remedy(unknown_variables: list[str]) -> str:
    remedy = (
        "Mend the error above. The app gets only the variables that crux.yaml sets, and no file that git ignores "
        "unless .cruxignore names it as !PATH."
    )
    if unknown_variables:
        names = ", ".join(unknown_variables)
        remedy += f" Only a deploy can tell {names}, so give the build a value in its environment."
    return f"{remedy} If the import can work only on Lambda, turn this check off with --no-import-check."


def _without_machinery(traceback: str) -> str:
    machinery = r'(<frozen |[^"]*(import_probe\.py|importlib.__init__\.py)|crux_cloud.lambdas)'
    return re.sub(rf'(?m)^  File "{machinery}.*\n(    .*\n)*', "", traceback)

"""Where the code of each resource is: in the package that was built, or in files of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from crux_cloud._packaging.refusals import refusal
from crux_cloud._project import FUNCTIONS, Json, Stack, is_mapping, with_globals

_PATH_PROPERTIES = {
    *("BodyS3Location", "Code", "CodeS3Location", "CodeUri", "Content", "ContentUri", "DefinitionS3Location"),
    *("DefinitionUri", "Location", "RequestMappingTemplateS3Location", "ResponseMappingTemplateS3Location"),
    *("SchemaUri", "SourceBundle", "TemplateURL"),
}
"""The properties for which `sam deploy` uploads a local file or folder."""
_MANIFESTS = (
    "Cargo.toml",
    "Gemfile",
    "build.gradle",
    "go.mod",
    "package.json",
    "pom.xml",
    "pyproject.toml",
    "requirements.txt",
)


def functions_of_the_package(document: Json) -> dict[str, Json]:
    """Return the properties of the engine's functions, and of those of the user's that have no code of their own."""
    functions = {
        id: with_globals(document, resource)
        for id, resource in document["Resources"].items()
        if is_mapping(resource) and resource.get("Type") == "AWS::Serverless::Function"
    }
    return {
        id: properties
        for id, properties in functions.items()
        if properties.get("CodeUri") in (".", "./") and not _has_other_code(properties)
    }


def deployable(stack: Stack, handlers: Mapping[str, str], archive: str) -> Json:
    """`handlers` says where in the archive the library's handlers are."""
    document = deepcopy(stack.document)
    for id in functions_of_the_package(document):
        resource = document["Resources"][id]
        resource.setdefault("Properties", {})["CodeUri"] = archive
        resource.get("Metadata", {}).pop("BuildMethod", None)
        if not resource.get("Metadata"):
            resource.pop("Metadata", None)
    document["Globals"]["Function"].pop("CodeUri", None)
    for name, id in FUNCTIONS.items():
        if id in document["Resources"] and not stack.has_own_handler(id):
            document["Resources"][id]["Properties"]["Handler"] = handlers[name]
    return document


def refuse_code_that_needs_building(stack: Stack) -> None:
    """`sam build` never runs, so such a resource would be deployed without its requirements."""
    for id, resource in _other_resources(stack.document, stack).items():
        if id in FUNCTIONS.values():
            raise refusal(f"crux.yaml gives {id} other code than the project's. Leave out its CodeUri.")
        paths = [stack.folder / mapping[key] for mapping, key in _paths_of(resource, stack.folder)]
        if any(map(_needs_building, paths)) or {"BuildMethod", "Dockerfile"} & set(resource.get("Metadata") or ()):
            raise refusal(
                f"{id} has code of its own to be built, and `crux build` makes only the project's package. "
                "Build it yourself, and name the zip file. A function that has no CodeUri needs neither."
            )


def move_paths(document: Json, stack: Stack, destination: Path) -> None:
    """Make the paths of the stack's built template, which start from crux.yaml, start from another folder."""
    for resource in _other_resources(document, stack).values():
        for mapping, key in _paths_of(resource, stack.folder):
            mapping[key] = Path(os.path.relpath(stack.folder / mapping[key], destination)).as_posix()


def resources_with_local_files(stack: Stack) -> list[str]:
    return [id for id, each in _other_resources(stack.document, stack).items() if any(_paths_of(each, stack.folder))]


def _has_other_code(properties: Json) -> bool:
    return "InlineCode" in properties or "ImageUri" in properties or properties.get("PackageType") == "Image"


def _other_resources(document: Json, stack: Stack) -> dict[str, Json]:
    """Return those that don't run from the package."""
    shared = functions_of_the_package(stack.document)
    return {id: each for id, each in document["Resources"].items() if id not in shared and is_mapping(each)}


def _needs_building(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).exists() for name in _MANIFESTS)
    is_template = path.suffix in (".json", ".template", ".yaml", ".yml")
    return is_template and re.search(rb"CodeUri|ContentUri|BuildMethod", path.read_bytes()) is not None


def _paths_of(resource: Json, folder: Path) -> Iterator[tuple[Json, str]]:
    """Find each property that names a local file or folder, as its mapping and its key."""
    properties = resource.get("Properties") if str(resource.get("Type")).startswith("AWS::") else None
    places = [(properties, key) for key in _PATH_PROPERTIES] if is_mapping(properties) else []
    places += [(parameters, "Location") for parameters in _includes(resource)]
    for mapping, key in places:
        if isinstance(path := mapping.get(key), str) and path and os.path.exists(folder / path):  # noqa: PTH110
            yield mapping, key


def _includes(part: Any) -> Iterator[Json]:
    """Find the parameters of each AWS::Include."""
    match part:
        case {"Name": "AWS::Include", "Parameters": dict(parameters)}:
            yield parameters
        case dict():
            yield from _includes(list(part.values()))
        case list():
            for item in part:
                yield from _includes(item)

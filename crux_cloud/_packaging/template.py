"""The template that is deployed: a project's stack, pointed at the package that was built."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from crux_cloud._project import FUNCTIONS, Json, Stack, is_mapping, with_globals

from .refusals import refusal

_PATH_PROPERTIES = {
    *("BodyS3Location", "Code", "CodeS3Location", "CodeUri", "Content", "ContentUri", "DefinitionS3Location"),
    *("DefinitionUri", "Location", "RequestMappingTemplateS3Location", "ResponseMappingTemplateS3Location"),
    *("SchemaUri", "ScriptLocation", "SourceBundle", "TemplateURL"),
}
"""The properties for which `sam deploy` uploads a local file or folder."""
_MANIFESTS = ("Cargo.toml", "Gemfile", "build.gradle", "go.mod", "package.json", "pom.xml", "requirements.txt")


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
        if properties.get("CodeUri") in (".", "./") and not {"ImageUri", "InlineCode", "PackageType"} & set(properties)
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
    shared = functions_of_the_package(stack.document)
    for id, resource in stack.document["Resources"].items():
        if id in shared or not is_mapping(resource):
            continue
        code = with_globals(stack.document, resource).get("CodeUri")
        has_manifest = isinstance(code, str) and any((stack.folder / code / name).exists() for name in _MANIFESTS)
        if id in FUNCTIONS.values():
            raise refusal(f"crux.yaml gives {id} other code than the project's. Leave out its CodeUri.")
        if has_manifest or {"BuildMethod", "Dockerfile"} & set(resource.get("Metadata") or ()):
            raise refusal(
                f"{id} has code of its own to be built, and `crux build` makes only the project's package. "
                "To run it from that package, leave out its CodeUri. Or build it yourself, and name the zip file."
            )


def move_paths(document: Json, origin: Path, destination: Path) -> None:
    """Make the paths that are relative to one folder relative to another."""
    for mapping, key in local_paths(document["Resources"], origin):
        mapping[key] = Path(os.path.relpath(origin / mapping[key], destination)).as_posix()


def local_paths(part: Any, folder: Path) -> Iterator[tuple[Json, str]]:
    """Find each property that names a file or a folder, as its mapping and its key."""
    for key, value in part.items() if isinstance(part, dict) else enumerate(part) if isinstance(part, list) else ():
        if key in _PATH_PROPERTIES and isinstance(value, str) and value and os.path.exists(folder / value):  # noqa: PTH110
            yield part, key
        yield from local_paths(value, folder)

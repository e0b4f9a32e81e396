"""Read template.yaml as CloudFormation would, leaving out what only CloudFormation could tell."""

import re
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from crux_cloud._errors import ConfigError

from .intrinsics import Json, Place, Resolver, Unreadable, as_text

# A function with any other handler is the user's own, with its own code and runtime, and isn't run.
_HANDLER = re.compile(r"(?:.*[./])?handlers[./](api|ingest|relay|subscribers|sweeper|worker)\.\w+")
_NEEDED_SETTING = re.compile(r".*\.Variables\.CRUX_(?!APP$)\w+|Globals\.Function\.Environment(\.Variables)?")
_NEEDED_EVENTS = {"api": (), "relay": ("DynamoDB",), "worker": ("SQS",), "sweeper": ("Schedule", "ScheduleV2")}
_QUEUE_SETTINGS = (
    "ContentBasedDeduplication",
    "DelaySeconds",
    "FifoQueue",
    "MessageRetentionPeriod",
    "VisibilityTimeout",
)
_KEY_TYPES = {"String": "S", "Number": "N", "Binary": "B"}


@dataclass(frozen=True)
class Resource:
    id: str
    type: str
    ref: str
    name: str
    arn: str
    properties: Json
    metadata: Json

    @property
    def is_fifo(self) -> bool:
        return self.name.endswith(".fifo")

    @property
    def queue_attributes(self) -> dict[str, str]:
        return {key: as_text(self.properties[key]) for key in _QUEUE_SETTINGS if key in self.properties}


@dataclass(frozen=True)
class Template:
    """Shared by every cloud in the process, so it must not be changed."""

    root: Path
    resources: list[Resource]
    function_defaults: Json
    outputs: dict[str, str]
    skipped: dict[str, str]

    def of_type(self, kind: str) -> list[Resource]:
        return [resource for resource in self.resources if resource.type == f"AWS::{kind}"]

    def find(self, arn: object) -> Resource | None:
        """The resource with this ARN, or the table with this stream."""
        return next((each for each in self.resources if each.arn == str(arn).partition("/stream/")[0]), None)

    def functions(self) -> dict[str, Resource]:
        """The engine's own, by the name of the handler."""
        functions = self.of_type("Serverless::Function")
        return {
            found[1]: each for each in functions if (found := _HANDLER.fullmatch(each.properties.get("Handler", "")))
        }

    @property
    def api_url(self) -> str | None:
        """What the worker begins a question's URL with."""
        return _worker_variables(self).get("CRUX_API_URL")

    def with_api_url(self, url: str) -> "Template":
        """A template that doesn't tell the worker of its API stays so, as it would when deployed."""
        changed = deepcopy(self)
        if self.api_url is not None:
            _worker_variables(changed)["CRUX_API_URL"] = url
        return changed

    def triggers(self, function: Resource, *types: str) -> list[Json]:
        """A function's events of these types, without those whose queue or stream is outside the stack."""
        found = []
        for event in function.properties.get("Events", {}).values():
            properties, key = event.get("Properties", {}), {"SQS": "Queue", "DynamoDB": "Stream"}.get(event.get("Type"))
            if event.get("Type") in types and (key is None or self.find(properties.get(key))):
                found.append(properties)
        return found

    def dead_letter_queues(self) -> list[Resource]:
        arns = [
            each.properties.get(setting, {}).get(key)
            for each in self.resources
            for setting, key in (("RedrivePolicy", "deadLetterTargetArn"), ("DeadLetterQueue", "TargetArn"))
            if isinstance(each.properties.get(setting), dict)
        ]
        return [queue for queue in self.of_type("SQS::Queue") if queue.arn in arns]


def _worker_variables(template: Template) -> dict[str, str]:
    found: dict[str, str] = template.functions()["worker"].properties.get("Environment", {}).get("Variables", {})
    return found


def load_template(path: Path, parameters: tuple[tuple[str, str], ...] = (), place: Place | None = None) -> Template:
    """`path` is a template, or a folder with a template.yaml."""
    return _load(*_read(path), parameters, place or Place())


def parameter_defaults(path: Path) -> dict[str, str]:
    declared = _parse(*_read(path)).get("Parameters") or {}
    return {name: str(entry.get("Default", "")) for name, entry in declared.items()}


def _read(path: Path) -> tuple[Path, str]:
    path = (path / "template.yaml" if path.is_dir() else path).absolute()
    try:
        return path, path.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"The template can't be read: {error}", code="invalid_template") from None


@lru_cache(maxsize=16)
def _parse(path: Path, text: str) -> Json:
    try:
        document = yaml.load(text, _loader())
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} isn't valid YAML: {error}", code="invalid_template") from None
    if not isinstance(document, dict) or not isinstance(document.get("Resources"), dict):
        raise ConfigError(f"{path} isn't a template: it has no Resources.", code="invalid_template")
    return document


@lru_cache(maxsize=16)
def _load(path: Path, text: str, parameters: tuple[tuple[str, str], ...], place: Place) -> Template:
    document = _parse(path, text)
    resolver = Resolver(document, dict(parameters), place)
    resources = []
    for id, entry in document["Resources"].items():
        try:
            if "Condition" not in entry or resolver.condition(entry["Condition"]):
                resources.append(_resource(resolver, id, entry))
        except Unreadable as reason:
            resolver.skipped[f"Resources.{id}"] = str(reason)
    outputs = resolver.resolve(document.get("Outputs") or {}, "Outputs")
    template = Template(
        path.parent,
        resources,
        resolver.resolve(document.get("Globals") or {}, "Globals").get("Function", {}),
        {name: output["Value"] for name, output in outputs.items() if "Value" in output},
        resolver.skipped,
    )
    if missing := _missing(template):
        reasons = "".join(f"\n  It can't read {reason} at {where}" for where, reason in template.skipped.items())
        raise ConfigError(f"LocalCloud needs {missing}, and can't find it in {path}{reasons}", code="invalid_template")
    return template


def _resource(resolver: Resolver, id: str, entry: Json) -> Resource:
    name, path = resolver.name(id), f"Resources.{id}.Properties"
    kind, properties = entry["Type"], resolver.resolve(entry.get("Properties") or {}, path)
    if kind == "AWS::Serverless::SimpleTable":
        key = {"Name": "id", "Type": "String"} | properties.get("PrimaryKey", {})
        kind = "AWS::DynamoDB::Table"
        properties = {
            "KeySchema": [{"AttributeName": key["Name"], "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": key["Name"], "AttributeType": _KEY_TYPES[key["Type"]]}],
        }
    if kind == "AWS::DynamoDB::Table":
        for where, reason in resolver.skipped.items():
            if re.match(rf"{re.escape(path)}\.(KeySchema|AttributeDefinitions|\w+Indexes)", where):
                raise Unreadable(reason)
        if not {"KeySchema", "AttributeDefinitions"} <= properties.keys():
            raise Unreadable("a table without keys")
    return Resource(
        id, kind, resolver.ref(id), name, resolver.attribute(id, "Arn"), properties, entry.get("Metadata", {})
    )


def _missing(template: Template) -> str | None:
    """Something that the engine can't run without."""
    for where in template.skipped:
        if _NEEDED_SETTING.fullmatch(where):
            return where
    for output, kind in (("TableName", "DynamoDB::Table"), ("BucketName", "S3::Bucket")):
        if template.outputs.get(output) not in [each.name for each in template.of_type(kind)]:
            return f"the AWS::{kind} that the output {output} names"
    functions = template.functions()
    for name, types in _NEEDED_EVENTS.items():
        if name not in functions:
            return f"a function whose Handler is handlers.{name}.handler"
        if types and not template.triggers(functions[name], *types):
            return f"the {types[0]} event of {functions[name].id}"
    return None


def _loader() -> Any:
    def long_form(loader: Any, tag: str, node: Any) -> Json:
        if isinstance(node, yaml.ScalarNode):
            value = node.value
        elif isinstance(node, yaml.SequenceNode):
            value = loader.construct_sequence(node, deep=True)
        else:
            value = loader.construct_mapping(node, deep=True)
        return {tag if tag in ("Ref", "Condition") else f"Fn::{tag}": value}

    loader: Any = type("TemplateLoader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
    loader.add_multi_constructor("!", long_form)
    return loader

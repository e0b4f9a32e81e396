"""CloudFormation's references and functions, for a stack in a made-up account."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from crux_cloud._errors import ConfigError

from .yaml_files import Json

ACCOUNT = "123456789012"
REGION = "us-east-1"
STACK = "crux-local"

_NAMED_BY = ("TableName", "BucketName", "QueueName", "TopicName")


@dataclass(frozen=True)
class Place:
    """Where a stack is. In an account that is `shared`, even a resource that names itself gets the stack's prefix."""

    stack: str = STACK
    account: str = ACCOUNT
    queue_host: str = f"https://sqs.{REGION}.amazonaws.com"
    shared: bool = False


class Unreadable(Exception):
    """Only CloudFormation could tell this value."""


class Resolver:
    def __init__(self, document: Json, parameters: dict[str, str], place: Place) -> None:
        declared = document.get("Parameters") or {}
        if unknown := parameters.keys() - declared.keys():
            raise ConfigError(f"The stack has no parameter {min(unknown)!r}, only {', '.join(declared)}")
        self.skipped: dict[str, str] = {}
        """Why each value was left out, by its path."""
        self._document = document
        self._place = place
        self._parameters: Json = {
            "AWS::AccountId": place.account,
            "AWS::NoValue": None,
            "AWS::Partition": "aws",
            "AWS::Region": REGION,
            "AWS::StackId": f"arn:aws:cloudformation:{REGION}:{place.account}:stack/{place.stack}/local",
            "AWS::StackName": place.stack,
            "AWS::URLSuffix": "amazonaws.com",
        }
        for name, entry in declared.items():
            kind, value = entry.get("Type", ""), parameters.get(name, entry.get("Default", ""))
            if name in parameters or not kind.startswith("AWS::SSM::Parameter::Value"):
                self._parameters[name] = as_text(value).split(",") if "List" in kind else value

    def name(self, id: str) -> str:
        properties = self._resource(id).get("Properties") or {}
        name = f"{self._place.stack}-{id.lower()}"
        for key in () if self._place.shared else _NAMED_BY:
            # On a resource of another type, such as a policy, the same key names something else.
            if key in properties and self._resource(id)["Type"].endswith(key.removesuffix("Name")):
                with suppress(Unreadable):
                    return str(self.resolve(properties[key]) or name)
        return f"{name}.fifo" if as_text(properties.get("FifoQueue")) == "true" else name

    def ref(self, id: str) -> Any:
        if id in self._parameters:
            return self._parameters[id]
        match self._resource(id)["Type"]:
            case "AWS::SQS::Queue":
                return f"{self._place.queue_host}/{self._place.account}/{self.name(id)}"
            case "AWS::SNS::Topic":
                return self.attribute(id, "Arn")
        return self.name(id)

    def attribute(self, id: str, attribute: str) -> Any:
        kind, where = self._resource(id)["Type"], f"{REGION}:{self._place.account}"
        service = "dynamodb" if kind.endswith("SimpleTable") else kind.partition("::")[2].partition("::")[0].lower()
        arn = {
            "dynamodb": f"arn:aws:dynamodb:{where}:table/",
            "s3": "arn:aws:s3:::",
            "serverless": f"arn:aws:lambda:{where}:function:",
        }.get(service, f"arn:aws:{service}:{where}:") + self.name(id)
        if attribute == "QueueUrl":
            return self.ref(id)
        if attribute in _NAMED_BY:
            return self.name(id)
        if known := {"Arn": arn, "TopicArn": arn, "StreamArn": f"{arn}/stream/local"}.get(attribute):
            return known
        raise Unreadable(f"{id}.{attribute}")

    def condition(self, name: str) -> bool:
        if name not in (conditions := self._document.get("Conditions") or {}):
            raise Unreadable(f"the condition {name}")
        return bool(self.resolve(conditions[name]))

    def resolve(self, node: Any, path: str | None = None) -> Any:
        """Given the node's `path`, an entry that can't be read is left out of its mapping, and noted."""
        if isinstance(node, str) and "{{resolve:" in node:
            raise Unreadable("a dynamic reference")
        if isinstance(node, list):
            return [value for each in node if (value := self.resolve(each, path)) is not None]
        if not isinstance(node, dict):
            return node
        match list(node.items()):
            case [("Ref", str(id))]:
                return self.ref(id)
            case [("Condition", str(name))]:
                return self.condition(name)
            case [("Fn::If", [name, yes, no])]:
                return self.resolve(yes if self.condition(name) else no, path)
            case [(str(function), arguments)] if function.startswith("Fn::"):
                try:
                    return self._call(function, self.resolve(arguments))
                except (LookupError, TypeError, ValueError):
                    raise Unreadable(function) from None
        resolved = {}
        for key, value in node.items():
            try:
                resolved[key] = self.resolve(value, path and f"{path}.{key}")
            except Unreadable as reason:
                if path is None:
                    raise
                self.skipped[f"{path}.{key}"] = str(reason)
        return {key: value for key, value in resolved.items() if value is not None}

    def _resource(self, id: str) -> Json:
        if not isinstance(entry := self._document["Resources"].get(id), dict) or "Type" not in entry:
            raise Unreadable(f"a reference to {id}")
        return entry

    def _call(self, function: str, arguments: Any) -> Any:
        match function, arguments:
            case "Fn::GetAtt", [id, attribute]:
                return self.attribute(id, attribute)
            case "Fn::GetAtt", str(text):
                return self.attribute(*text.split(".", 1))
            case "Fn::Sub", str(text):
                return self._substitute(text, {})
            case "Fn::Sub", [str(text), dict(values)]:
                return self._substitute(text, values)
            case "Fn::Join", [str(separator), parts]:
                return separator.join(map(as_text, parts))
            case "Fn::Split", [separator, str(text)]:
                return text.split(separator)
            case "Fn::Select", [index, values]:
                return values[int(index)]
            case "Fn::FindInMap", [name, first, second]:
                return self._document["Mappings"][name][first][second]
            case "Fn::Base64", str(text):
                return base64.b64encode(text.encode()).decode()
            case "Fn::Equals", [left, right]:
                return as_text(left) == as_text(right)
            case "Fn::Not", [value]:
                return not value
            case "Fn::And", values:
                return all(values)
            case "Fn::Or", values:
                return any(values)
        raise Unreadable(function)

    def _substitute(self, text: str, values: Json) -> str:
        def value_of(found: re.Match[str]) -> str:
            id, _, attribute = found[1].partition(".")
            if id.startswith("!"):
                return f"${{{found[1][1:]}}}"
            if found[1] in values:
                return as_text(values[found[1]])
            return as_text(self.attribute(id, attribute) if attribute else self.ref(id))

        return re.sub(r"\$\{([^}]+)\}", value_of, text)


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

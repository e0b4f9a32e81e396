"""Making a built template fit to share a stack with other constructs, and with another app."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from crux_cloud._project import Json, Place, Resolver, is_mapping, names_used, with_globals

_NO_VALUE = {"Ref": "AWS::NoValue"}


def as_part_of_a_stack(
    document: Json, library: Json, app_name: str, parameters: Mapping[str, str], tokens: Collection[str]
) -> Json:
    """`library` is the library's own template. Of the `parameters`, those named in `tokens` have made-up values."""
    resolver = Resolver(document, dict(parameters), Place())
    decidable = [name for name, each in document["Conditions"].items() if _is_decidable(each, parameters, tokens)]
    truths = {name: resolver.condition(name) for name in decidable}
    document = _with_conditions_decided(_with_own_name(document, library, app_name), truths)
    # A stack has one Globals, which would reach every other function in it.
    resources = {
        id: resource | {"Properties": properties} if (properties := with_globals(document, resource)) else resource
        for id, resource in document["Resources"].items()
    }
    kept = {name: section for name, section in document.items() if section and name not in ("Description", "Globals")}
    return kept | {"Resources": resources}


def _with_own_name(document: Json, library: Json, app_name: str) -> Json:
    """Two apps mustn't share their metrics and alarms, which go by the stack's name."""

    def renamed(call: Json) -> Any:
        return {"Fn::Sub": f"${{AWS::StackName}}/{app_name}"} if call == {"Ref": "AWS::StackName"} else call

    resources = document["Resources"]
    librarys = {id: _rewritten(resources[id], renamed) for id in library["Resources"] if id in resources}
    return document | {"Globals": _rewritten(document["Globals"], renamed), "Resources": resources | librarys}


def _is_decidable(condition: Any, parameters: Collection[str], tokens: Collection[str]) -> bool:
    """All that is known of a token is that it isn't empty. That much must be decided here, since CloudFormation can't
    test a value such as `key.key_arn`."""
    used = set(names_used(condition))
    return used <= {*parameters} and (used.isdisjoint(tokens) or (len(used) == 1 and _literals(condition) <= {""}))


def _literals(part: Any) -> set[Any]:
    if isinstance(part, dict):
        return _literals([value for key, value in part.items() if key != "Ref"])
    return set().union(*map(_literals, part)) if isinstance(part, list) else {part}


def _with_conditions_decided(document: Json, truths: Mapping[str, bool]) -> Json:
    def decided(call: Json) -> Any:
        match call:
            case {"Fn::If": [str(name), yes, no]} if name in truths:
                return yes if truths[name] else no
            case {"Fn::FindInMap": ["CruxSettings", str(group), str(name)]}:
                return document["Mappings"]["CruxSettings"][group][name]
        return call

    result = document | {
        section: _rewritten(document[section], decided) for section in ("Globals", "Outputs", "Resources")
    }
    for section in ("Outputs", "Resources"):
        result[section] = {
            id: {key: value for key, value in entry.items() if key != "Condition" or value not in truths}
            for id, entry in result[section].items()
            if truths.get(entry.get("Condition"), True)
        }
    undecided = {name: condition for name, condition in document["Conditions"].items() if name not in truths}
    used = set(names_used([undecided, result["Globals"], result["Outputs"], result["Resources"]]))
    # One of the user's that only CloudFormation can decide may refer to one that is decided.
    result["Conditions"] = undecided | {name: {"Fn::Equals": [truths[name], True]} for name in truths if name in used}
    result["Mappings"] = {name: each for name, each in document["Mappings"].items() if name in used}
    return result


def _rewritten(part: Any, rewrite: Callable[[Json], Any]) -> Any:
    """Pass each call of a function through `rewrite`, innermost first, and drop what then has no value."""
    if isinstance(part, list):
        return [new for item in part if (new := _rewritten(item, rewrite)) != _NO_VALUE]
    if is_mapping(part):
        return {key: new for key, value in part.items() if (new := _rewritten(value, rewrite)) != _NO_VALUE}
    if not isinstance(part, dict):
        return part
    ((function, arguments),) = part.items()
    if isinstance(arguments, list):  # An argument keeps its place, also if it has no value.
        return rewrite({function: [_rewritten(each, rewrite) for each in arguments]})
    return rewrite({function: _rewritten(arguments, rewrite)})

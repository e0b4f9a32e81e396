"""Having every deploy that changes the worker publish a version of it, which the run queue's messages then go to.

SAM publishes one when a hash of the function's properties changes. That hash has no parameter's value and nothing of
the rest of the template, so the queue would stay with a version whose settings are out of date. So the worker gets a
variable with a digest of the template and the parameters that it depends on, and these are resolved before SAM hashes.

It has to be a variable, since Lambda refuses to publish a function whose configuration and code haven't changed.
"""

from __future__ import annotations

import hashlib
import json
import re
import secrets
from copy import deepcopy
from typing import Any, NamedTuple

from crux_cloud._project import FUNCTIONS, Json, is_mapping, names_used, with_globals

_SAM = "AWS::Serverless-2016-10-31"
_LANGUAGE_EXTENSIONS = "AWS::LanguageExtensions"
_VARIABLE = "CRUX_BUILT_FROM"
_DIGEST_LENGTH = 16
_FROM_OUTSIDE = re.compile(
    r'"Fn::(ImportValue|Transform)"|\{\{resolve:|"Custom::|"AWS::CloudFormation::|::(Application|LayerVersion)"'
)
"""With any of these, a value may change although the template doesn't. A layer's does with its file."""
_NOT_IN_A_VERSION = ("Events", "Role")  # The role's name is fixed, and its permissions apply to every version.


def publish_each_change(document: Json, *, has_unknown_values: bool = False) -> None:
    """Give the worker its variable. `has_unknown_values` says that the deploy will put some into the template."""
    worker = _inputs_of_the_worker(document)
    # What no hash can follow gets a new version with each build.
    is_unknown = has_unknown_values or worker.has_values_from_outside
    digest = secrets.token_hex() if is_unknown else hashlib.sha256(_text(document).encode()).hexdigest()

    # A function's variables may have only 4 KB together, so no value is repeated.
    others = [value for value in worker.parameters if value not in worker.variables.values()]
    variables = deepcopy(worker.variables) | {_VARIABLE: {"Fn::Join": [" ", [digest[:_DIGEST_LENGTH], *others]]}}
    # Those of `Globals` are written out here, since the transform resolves only `Resources`.
    document["Resources"][FUNCTIONS["worker"]]["Properties"]["Environment"] = {"Variables": variables}


def resolve_parameters_first(document: Json) -> None:
    """Have CloudFormation put the parameters' values into the worker's properties before SAM reads those."""
    variables = document["Resources"][FUNCTIONS["worker"]]["Properties"]["Environment"]["Variables"]
    # An emulator's transform may leave a plain `Ref` as it is, but must resolve this. Only SAM's hash gets to see it.
    for_the_hash = {"Fn::ToJsonString": _inputs_of_the_worker(document).parameters}
    variables[_VARIABLE] = {"Fn::Select": [0, [variables[_VARIABLE], for_the_hash]]}

    transforms = document["Transform"] if isinstance(document["Transform"], list) else [document["Transform"]]
    if _LANGUAGE_EXTENSIONS not in transforms:
        at = transforms.index(_SAM)
        document["Transform"] = [*transforms[:at], _LANGUAGE_EXTENSIONS, *transforms[at:]]
    # That transform is reported to refuse the newer policy. The older also keeps what a failed first deploy has made.
    for resource in filter(is_mapping, document["Resources"].values()):
        if resource.get("DeletionPolicy") == "RetainExceptOnCreate":
            resource["DeletionPolicy"] = "Retain"


class _Inputs(NamedTuple):
    variables: Json
    parameters: list[Json]
    """Each is an expression for a parameter's value as text."""
    has_values_from_outside: bool


def _inputs_of_the_worker(document: Json) -> _Inputs:
    settings = with_globals(document, document["Resources"][FUNCTIONS["worker"]])
    used = _all_that_it_uses(document, {name: each for name, each in settings.items() if name not in _NOT_IN_A_VERSION})
    parameters = {name: each for name, each in document["Parameters"].items() if name in used}
    values = [_as_text(name, each) for name, each in parameters.items() if _is_resolved_early(each)]
    has_values_from_outside = len(values) < len(parameters) or bool(_FROM_OUTSIDE.search(_text([settings, used])))
    return _Inputs(settings["Environment"]["Variables"], values, has_values_from_outside)


def _all_that_it_uses(document: Json, part: Any) -> Json:
    """Return, by name, the parameters, conditions and resources on which a part depends, however indirectly."""
    declared = {
        name: each for section in ("Parameters", "Conditions", "Resources") for name, each in document[section].items()
    }
    used: Json = {}
    names = list(names_used(part))
    while names:
        name = names.pop()
        if name in declared and name not in used:
            used[name] = declared[name]
            names += names_used(declared[name])
    return used


def _is_resolved_early(parameter: Any) -> bool:
    """Say whether SAM can be counted on to see the value. It can't for a secret, or for one that is looked up."""
    if not is_mapping(parameter) or str(parameter.get("NoEcho")).lower() == "true":
        return False
    return not str(parameter.get("Type")).startswith("AWS::SSM::Parameter::Value")


def _as_text(name: str, parameter: Json) -> Json:
    return {"Fn::Join": [",", {"Ref": name}]} if "List" in parameter["Type"] else {"Ref": name}


def _text(part: Any) -> str:
    return json.dumps(part, default=str)

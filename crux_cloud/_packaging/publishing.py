"""Having every deploy that changes the worker publish a version of it, which the run queue's messages then go to.

SAM publishes one when a hash of the function's properties changes. That hash has no parameter's value and nothing of
the rest of the template, so the queue would stay with a version whose settings are out of date. Two things mend that:

- `AutoPublishCodeSha256` has a digest of the template. SAM adds it to the description.
- With that set, SAM also resolves the parameters in the description before it hashes.

Lambda refuses to publish a function that hasn't changed, so each of those parameters is in its environment too.
"""

from __future__ import annotations

import hashlib
import json
import re
import secrets
from typing import Any

from crux_cloud._project import FUNCTIONS, Json, Stack, is_mapping, names_used, with_globals

_DIGEST_LENGTH = 16
_FROM_OUTSIDE = re.compile(r'"Fn::ImportValue"|\{\{resolve:|"Custom::|"AWS::CloudFormation::')
_NOT_IN_A_VERSION = ("Events", "Role")  # The role's name is fixed, and its permissions apply to every version.


def publish_each_change(document: Json, stack: Stack, *, has_unknown_variables: bool) -> None:
    """Change the worker in a built template. `has_unknown_variables` says that the deploy will add some to it."""
    resource = document["Resources"][FUNCTIONS["worker"]]
    settings = with_globals(document, resource)
    if "AutoPublishAlias" not in settings:
        return
    used = _all_that_it_uses(document, {name: each for name, each in settings.items() if name not in _NOT_IN_A_VERSION})
    parameters = {
        name: each for name, each in document["Parameters"].items() if name in used or name in stack.base["Parameters"]
    }
    values = {name: _as_text(name, each) for name, each in parameters.items() if _may_be_shown(each)}

    # What no hash can follow gets a new version with each build.
    is_unknown = has_unknown_variables or len(values) < len(parameters) or _FROM_OUTSIDE.search(_text([settings, used]))
    digest = secrets.token_hex() if is_unknown else hashlib.sha256(_text(document).encode()).hexdigest()

    properties = resource["Properties"]
    description = settings.get("Description", "crux-cloud worker")
    properties["AutoPublishCodeSha256"] = digest[:_DIGEST_LENGTH]
    properties["Description"] = {"Fn::Select": [0, [description, {"Fn::Join": [" ", list(values.values())]}]]}
    in_variables = list(settings["Environment"]["Variables"].values())
    others = [_as_text(name, parameters[name]) for name in values if values[name] not in in_variables]
    properties.setdefault("Environment", {}).setdefault("Variables", {})["CRUX_PARAMETERS"] = {
        "Fn::Join": [" ", others]
    }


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


def _may_be_shown(parameter: Any) -> bool:
    """SAM would copy the value into the stack's template."""
    if not is_mapping(parameter) or str(parameter.get("NoEcho")).lower() == "true":
        return False
    return not str(parameter.get("Type")).startswith("AWS::SSM::Parameter::Value")


def _as_text(name: str, parameter: Json) -> Json:
    return {"Fn::Join": [",", {"Ref": name}]} if "List" in parameter["Type"] else {"Ref": name}


def _text(part: Any) -> str:
    return json.dumps(part, default=str)

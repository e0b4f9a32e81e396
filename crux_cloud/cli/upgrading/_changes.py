"""What a user has changed in a template, in the form that crux.yaml has.

`given` is the template that the library gave the project, `mine` is the project's, and `new` is the library's today.
"""

from typing import Any

from crux_cloud._errors import ConfigError
from crux_cloud._project import COLLECTIONS, Json, Removal, is_mapping, item_name, names_used

_NAMED_SECTIONS = ("Conditions", "Mappings", "Outputs", "Parameters", "Resources")
# A later default mustn't move a project to another Python or processor.
_ALWAYS_STATED = (
    ("Parameters", "App", "Default"),
    ("Globals", "Function", "Runtime"),
    ("Globals", "Function", "Architectures"),
)


def own_part(given: Json, mine: Json, new: Json) -> Json:
    _refuse_clashes(given, mine, new)
    own: Json = _changes(given, mine, new, ())
    used = set(names_used(own))
    for section in _NAMED_SECTIONS:
        for name in given.get(section, {}):
            if name in used and name not in new[section] and name in mine.get(section, {}):
                own.setdefault(section, {})[name] = mine[section][name]  # The library no longer has it.
    return own


def _changes(given: Any, mine: Any, new: Any, where: tuple[str, ...]) -> Any:
    if all(map(is_mapping, (given, mine, new))):
        return _changes_in_mapping(given, mine, new, where)
    if all(isinstance(each, list) for each in (given, mine, new)) and where[-1] in COLLECTIONS:
        return _changes_in_collection(given, mine, new, where)
    return mine


def _changes_in_mapping(given: Json, mine: Json, new: Json, where: tuple[str, ...]) -> Json:
    changes = {}
    for key, value in mine.items():
        inner = (*where, key)
        is_stated = any(path[: len(inner)] == inner for path in _ALWAYS_STATED)
        if is_stated or value not in (given.get(key), new.get(key)):
            change = _changes(given.get(key), value, new.get(key), inner)
            if change == value or change not in ({}, []):
                changes[key] = change
    return changes | {key: Removal() for key in given if key not in mine and key in new}


def _changes_in_collection(given: list[Any], mine: list[Any], new: list[Any], where: tuple[str, ...]) -> list[Any]:
    def named(items: list[Any], name: Any) -> Any:
        return next((item for item in items if name and item_name(item) == name), None)

    changes = []
    for item in (item for item in mine if item not in given and item not in new):
        name = item_name(item)
        change = _changes(named(given, name), item, named(new, name), (*where, name))
        changes.append({key: name for key in item if item[key] == name} | change if name else change)
    removed = [item for item in given if item not in mine and not named(mine, item_name(item))]
    still_there = [named(new, item_name(item)) or item for item in removed]
    return changes + [Removal(item) for item in still_there if item in new]


def _refuse_clashes(given: Json, mine: Json, new: Json) -> None:
    for section in _NAMED_SECTIONS:
        for name, value in (mine.get(section) or {}).items():
            if name not in given.get(section, {}) and new[section].get(name, value) != value:
                raise ConfigError(
                    f"The library now has a {section}.{name}, and so has your template.yaml. Delete yours if the "
                    "library's will serve, or else rename it. CloudFormation replaces a resource that is renamed."
                )

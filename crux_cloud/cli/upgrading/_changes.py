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


class Changes:
    def __init__(self, given: Json, mine: Json, new: Json) -> None:
        _refuse_clashes(given, mine, new)
        self.lost: list[tuple[str, Any]] = []
        """Each item that both the user and the library have removed or changed, with its list's path."""
        self.own: Json = self._in_mapping(given, mine, new, ())
        used = set(names_used(self.own))
        for section in _NAMED_SECTIONS:
            for name in given.get(section, {}):
                if name in used and name not in new[section] and name in mine.get(section, {}):
                    self.own.setdefault(section, {})[name] = mine[section][name]  # The library no longer has it.

    def _in(self, given: Any, mine: Any, new: Any, where: tuple[str, ...]) -> Any:
        """Return what must be merged over `new`, or None if nothing must."""
        if all(map(is_mapping, (given, mine, new))):
            return self._in_mapping(given, mine, new, where) or None
        if all(isinstance(each, list) for each in (given, mine, new)) and where[-1] in COLLECTIONS:
            return self._in_collection(given, mine, new, where) or None
        return mine

    def _in_mapping(self, given: Json, mine: Json, new: Json, where: tuple[str, ...]) -> Json:
        changes = {}
        for key, value in mine.items():
            inner = (*where, key)
            is_stated = any(path[: len(inner)] == inner for path in _ALWAYS_STATED)
            if is_stated or value not in (given.get(key), new.get(key)):
                changes[key] = self._in(given.get(key), value, new.get(key), inner)
        removals = {key: Removal() for key in given if key not in mine and key in new}
        return {key: change for key, change in changes.items() if change is not None} | removals

    def _in_collection(self, given: list[Any], mine: list[Any], new: list[Any], where: tuple[str, ...]) -> list[Any]:
        changes = []
        for item in (item for item in mine if item not in given and item not in new):
            if (name := item_name(item)) is None:
                changes.append(item)
            elif change := self._in(_named(given, name), item, _named(new, name), (*where, name)):
                naming_entry = {key: value for key, value in item.items() if value == name}
                changes.append(naming_entry | change)
        for item in (item for item in given if item not in mine and not _named(mine, item_name(item))):
            if (todays := _named(new, item_name(item)) or item) in new:
                changes.append(Removal(todays))
            else:
                self.lost.append((".".join(where), item))
        return changes


def _named(items: list[Any], name: Any) -> Any:
    return next((item for item in items if name and item_name(item) == name), None)


def _refuse_clashes(given: Json, mine: Json, new: Json) -> None:
    for section in ("Parameters", "Resources"):
        for name, entry in given[section].items():
            if (mine.get(section) or {}).get(name, entry).get("Type") != entry["Type"]:
                raise ConfigError(
                    f"crux.yaml can't change the Type of {section}.{name}. Make it {entry['Type']} again."
                )
    for section in _NAMED_SECTIONS:
        for name, value in (mine.get(section) or {}).items():
            if name not in given.get(section, {}) and new[section].get(name, value) != value:
                raise ConfigError(
                    f"The library now has a {section}.{name}, and so has your template.yaml. Delete yours if the "
                    "library's will serve, and then give that any Default that yours had. Or else rename yours. "
                    "CloudFormation replaces a resource that is renamed."
                )

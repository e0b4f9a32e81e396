"""Merging three versions of a part of the template. A part that a version lacks is None."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ._outline import Part
from ._ownership import MOVED_SETTINGS, Path, is_setting, may_be_added

Maybe = Part | None


def merged(base: Maybe, mine: Maybe, new: Maybe) -> Maybe:
    """With the changes of both sides. Where both changed one value, it is the user's."""
    if _text(mine) == _text(base):
        return new
    if _text(new) == _text(base) or _text(new) == _text(mine):
        return mine
    if mine and new and _needs_merging_inside(base, mine, new):
        base, mine, new = base and base.opened(), mine.opened(), new.opened()
        children = _children(mine, new, lambda key: merged(_child(base, key), _child(mine, key), _child(new, key)))
        lead = _merged_lines(base.lead if base else [], mine.lead, new.moved_to(mine.column).lead)
        return replace(mine.with_children(children), lead=lead) if children else None
    return _with_my_comments(new, base, mine) if value_of(mine) == value_of(base) else mine


def without_edits(base: Maybe, mine: Maybe, new: Maybe, path: Path) -> Maybe:
    """The user's part with their settings and additions, but without their edits to what the library owns."""
    if is_setting(path) or value_of(mine) == value_of(base) or (new and value_of(mine) == new.value):
        return mine
    if base is None and new is None:
        return mine if may_be_added(path) else None
    if not (mine and mine.opened().children and (model := base or new) and model.opened().children):
        return _with_my_comments(base, base, mine)
    base, mine, new = base and base.opened(), mine.opened(), new and new.opened()
    changed_items = _changed_items(base, mine) if base else set()

    def child(key: str) -> Maybe:
        if key in changed_items:
            return None
        return without_edits(_child(base, key), _child(mine, key), _child(new, key), (*path, key))

    children = _children(mine, base, child)
    return mine.with_children(children) if children else None


def with_settings_moved(base: Part, mine: Part, new: Part) -> tuple[Part, Part]:
    """The user's and the new template, with each number that the user has set in the place where it is now kept."""
    for old_path, new_path in MOVED_SETTINGS.items():
        given, changed, setting = base.at(*old_path), mine.at(*old_path), new.at(*new_path)
        if given and changed and setting and _number_in(given) and (number := _number_in(changed)):
            comments = [" " * setting.column + comment for comment in changed.comments()]
            own = [setting.own[0].replace(setting.value, number)]
            new = new.with_part(new_path, replace(setting, value=number, lead=setting.lead + comments, own=own))
            mine = mine.with_part(old_path, replace(given.moved_to(changed.column), lead=changed.lead))
    return mine, new


def value_of(part: Maybe) -> Any:
    return part and part.value


def _changed_items(base: Part, mine: Part) -> set[str]:
    """An item that was changed looks like one removed and a similar one added."""
    removed = [key for key, child in base.children.items() if child.is_item and key not in mine.children]
    added = [key for key in mine.children if key not in base.children]
    return {similar for key in removed for similar in difflib.get_close_matches(key, added, 1)}


def _number_in(part: Part) -> str | None:
    number = part.value.get("MaximumConcurrency") if isinstance(part.value, dict) else part.value
    return number if isinstance(number, str) and number.isdecimal() else None


def _needs_merging_inside(base: Maybe, mine: Part, new: Part) -> bool:
    """A part in brackets is rewritten line by line only if both sides have changed its value."""
    if mine.children and new.children:
        return True
    both_changed = value_of(base) not in (mine.value, new.value) and mine.value != new.value
    return both_changed and bool(mine.opened().children and new.opened().children)


def _children(mine: Part, other: Maybe, make: Callable[[str], Maybe]) -> dict[str, Part]:
    made = ((key, make(key)) for key in _interleaved(mine.children, other.children if other else ()))
    return {key: child for key, child in made if child}


def _interleaved(mine: Iterable[str], others: Iterable[str]) -> list[str]:
    """In the user's order, with each of the others before the one that follows it in theirs."""
    keys = list(mine)
    place = len(keys)
    for key in reversed(list(others)):
        if key in keys:
            place = keys.index(key)
        else:
            keys.insert(place, key)
    return keys


def _merged_lines(base: list[str], mine: list[str], new: list[str]) -> list[str]:
    before, now = ([line.strip() for line in lines] for lines in (base, new))
    if before == now:
        return mine
    return new + [line for line in mine if line.strip() not in (*before, *now)]


def _with_my_comments(part: Maybe, base: Maybe, mine: Maybe) -> Maybe:
    if part is None or mine is None:
        return part
    part, known = part.moved_to(mine.column), "".join(_text(each) or "" for each in (base, part))
    added = [" " * mine.column + comment for comment in mine.comments() if comment not in known]
    return replace(part, lead=_merged_lines(base.lead if base else [], mine.lead, part.lead) + added)


def _child(part: Maybe, key: str) -> Maybe:
    return part.children.get(key) if part else None


def _text(part: Maybe) -> str | None:
    return part.text() if part else None
